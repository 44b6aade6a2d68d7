"""The catalog lists every check in the suite."""

import importlib
import pkgutil

from conformance import checks
from conformance.check_definition import Check
from conformance.decorators import REGISTERED


def all_checks() -> list[Check]:
    """Import each module in checks/, and return the registered checks in the order in which they run."""
    for module in pkgutil.iter_modules(checks.__path__, "conformance.checks."):
        importlib.import_module(module.name)
    return sorted(REGISTERED.values(), key=lambda each: each.rank)

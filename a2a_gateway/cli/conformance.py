"""`conformance`: loads the commands of the conformance suite, which is a separate package."""

import importlib
import sys
from pathlib import Path

import a2a_gateway
from a2a_gateway._lib.extras import require_extra

require_extra("conformance", "the conformance suite")
_package = Path(a2a_gateway.__file__).parent
# The wheel holds conformance/ in bundled/; a checkout has it beside the package.
sys.path.insert(0, str(_package / "bundled" if (_package / "bundled").is_dir() else _package.parent))
command = importlib.import_module("conformance.commands").command

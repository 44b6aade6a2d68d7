"""What the package imports, and what pyproject.toml says that it needs."""

import ast
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from a2a_gateway._lib.extras import require_extra
from a2a_gateway.errors import GatewayError

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
HEAVY = {"authlib", "cedarpy", "duckdb", "jsonschema_rs", "tantivy", "uvicorn"}
SDKS = {"a2a", "google.protobuf", "grpc", "mcp"}


def imported_by(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                yield from (name.partition(".")[0] for name in names)


def loaded_by(*modules):
    program = f"import sys, {', '.join(f'a2a_gateway.{name}' for name in modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_every_imported_package_is_declared():
    extras = [wanted for name, each in PROJECT["optional-dependencies"].items() if name != "dev" for wanted in each]
    declared = {Requirement(each).name for each in [*PROJECT["dependencies"], *extras]}
    imported = {*imported_by("a2a_gateway"), *imported_by("conformance")} - sys.stdlib_module_names
    providers = metadata.packages_distributions()
    undeclared = {name for name in imported if declared.isdisjoint(map(canonicalize_name, providers.get(name, ())))}
    assert undeclared == {"a2a_gateway", "conformance"}


def test_the_public_modules_load_no_sdk_and_nothing_of_the_server():
    assert loaded_by("cards", "client", "guard", "middleware") & (HEAVY | SDKS) == set()


def test_the_server_loads_no_sdk():
    assert loaded_by("server") & (HEAVY | SDKS) == HEAVY - {"uvicorn"}


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        ("not-installed>=1", r"^it needs not-installed; .* pip install '\.\[one\]'$"),
        ("pytest>=999", rf"^it needs pytest>=999, and {pytest.__version__} is installed; .* '\.\[one\]'$"),
    ],
)
def test_an_extra_that_is_missing_or_too_old_is_named(monkeypatch, wanted, complaint):
    requirements = [f"{wanted}; extra == 'one'", "pytest>=1; extra == 'two'"]
    monkeypatch.setattr(metadata, "requires", lambda _: requirements)
    require_extra("two", "it")
    with pytest.raises(GatewayError, match=complaint):
        require_extra("one", "it")

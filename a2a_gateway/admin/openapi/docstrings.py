"""The docstrings of fields, which Python does not keep, read from the source."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from operator import attrgetter


def field_docstrings(cls: type) -> dict[str, str]:
    """With those that it inherits."""
    definition = _classes_in(cls.__module__).get(cls.__qualname__)
    if definition is None:
        return {}
    found: dict[str, str] = {}
    # From the source too, since a TypedDict forgets its bases.
    for base in reversed(definition.bases):
        if isinstance(base, ast.Name | ast.Attribute):
            found |= field_docstrings(attrgetter(ast.unparse(base))(sys.modules[cls.__module__]))
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found


@cache
def _classes_in(module: str) -> dict[str, ast.ClassDef]:
    if not module.startswith("a2a_gateway."):
        return {}
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}

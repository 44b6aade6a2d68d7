"""What a check says of itself, and the decorators that make one a pytest test."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from conformance.kit.wires import WIRES, Wire

if TYPE_CHECKING:
    from conformance.examiner import Examiner
    from conformance.kit.run import Run

AREAS = {
    "NET": "Transport",
    "DSC": "Discovery",
    "TOK": "Access tokens",
    "CLI": "Token endpoint",
    "COD": "Registration and browser flow",
    "POP": "Proof of possession",
    "DLG": "Delegation and upstream credentials",
    "CRD": "Agent Cards",
    "AZN": "Authorization",
    "EGR": "Outbound requests and push",
    "CNT": "Untrusted content",
    "MCP": "MCP",
    "LIM": "Limits",
    "AUD": "Audit and durability",
    "MEM": "Shared memory",
    "PRO": "Protocol",
}
# NIST SP 800-207 §2.1, in short.
TENETS = {
    1: "Every data source and service is a resource",
    2: "All communication is secured, wherever it comes from",
    3: "Access is granted one session at a time",
    4: "Access follows dynamic policy",
    5: "The integrity of every asset is monitored",
    6: "Authentication and authorization are enforced before each access",
    7: "What happens is recorded, and used to improve security",
}
NEEDS = {"C": "clients", "I": "issuer", "M": "mocks", "B": "browser", "O": "operator"}
OWN_RULE = "this suite's rule"


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    clause: str
    tenets: tuple[int, ...]
    needs: tuple[str, ...]
    profile: str
    mend: str
    body: Callable[..., None] = field(repr=False, compare=False)

    @property
    def area(self) -> str:
        return AREAS[self.id[:3]]

    @property
    def rank(self) -> tuple[int, str]:
        return list(AREAS).index(self.id[:3]), self.id

    def as_json(self) -> dict[str, Any]:
        names = ("id", "area", "title", "profile", "needs", "clause", "tenets", "mend")
        return {name: getattr(self, name) for name in names}


_registered: dict[str, Check] = {}


def check(
    check_id: str, title: str, *, clause: str, tenets: tuple[int, ...], needs: str, mend: str, strict: bool = False
) -> Callable[[Callable[["Run"], None]], Callable[..., None]]:
    """`needs` has a letter of NEEDS for each thing without which the check cannot pass."""
    profile = "strict" if strict else "baseline"
    return lambda body: _as_test([Check(check_id, title, clause, tenets, _words(needs), profile, mend, body)])


def on_each_wire(
    number: int, title: str, *, clauses: dict[str, str], needs: str, mend: str
) -> Callable[[Callable[["Run", Wire], None]], Callable[..., None]]:
    """One check for each binding of each version that `clauses` names. The id's first digit is the wire's."""

    def register(body: Callable[["Run", Wire], None]) -> Callable[..., None]:
        shared = Check("", title, "", (), _words(needs), "baseline", mend, body)
        return _as_test(
            [
                replace(
                    shared,
                    id=f"PRO-{digit}{number}",
                    title=f"{wire}: {title}",
                    clause=clauses[wire.version],
                    body=partial(shared.body, wire=wire),
                )
                for digit, wire in enumerate(WIRES, 1)
                if wire.version in clauses
            ]
        )

    return register


def all_checks() -> list[Check]:
    package = importlib.import_module("conformance.checks")
    for module in pkgutil.iter_modules(package.__path__, "conformance.checks."):
        importlib.import_module(module.name)
    return sorted(_registered.values(), key=lambda each: each.rank)


def _words(letters: str) -> tuple[str, ...]:
    return tuple(NEEDS[letter] for letter in letters)


def _as_test(checks: list[Check]) -> Callable[..., None]:
    _registered.update({each.id: each for each in checks})

    @pytest.mark.parametrize("entry", checks, ids=[each.id for each in checks])
    def test(examiner: "Examiner", entry: Check) -> None:
        result = examiner.examine(entry)
        if result.accepted:
            pytest.xfail(f"accepted: {result.accepted}")
        if result.outcome in ("fail", "error"):
            pytest.fail(f"{result.outcome}: {result.reason}\nTo mend it: {entry.mend}", pytrace=False)
        if result.outcome != "pass":
            pytest.skip(f"{result.outcome}: {result.reason}")

    return test

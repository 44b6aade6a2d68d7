"""These decorators register a function as a check, and turn it into a pytest test."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from conformance.check_definition import Check, Level, Severity
from conformance.protocol.bindings import GRPC, WIRES, WireFormat
from conformance.runner import CheckRunner
from conformance.suite_run import SuiteRun
from conformance.waiting import Pauses

NEEDS = {"C": "clients", "I": "issuer", "M": "mocks", "B": "browser", "O": "operator"}
OWN_RULE = "this suite's rule"
_PROTOCOL_GAIN = "An attacker gains nothing directly, but clients that follow the spec can fail against this target."
REGISTERED: dict[str, Check] = {}


def check(
    check_id: str,
    title: str,
    *,
    clause: str,
    level: Level,
    severity: Severity,
    gain: str,
    tenets: tuple[int, ...],
    needs: str,
    mend: str,
    status_level: Level = "advice",
    strict: bool = False,
    over_grpc: str = "",
    waits_for: str = "",
) -> Callable[[Callable[[SuiteRun], Pauses[None] | None]], Callable[..., None]]:
    """Register a function as a check, and turn it into a pytest test.

    `level` and `severity` are those of the check's strongest assertion, and a weaker assertion states its own.
    `needs` has a letter from NEEDS for each thing that the target file must supply. `mend` is the advice that a report
    gives when the check fails. `over_grpc` is the id of a second check, which runs the same function over gRPC.
    `waits_for` names a time under [stated] that the function waits out by yielding. Such checks run last and together.
    """
    profile = "strict" if strict else "baseline"

    def register(body: Callable[[SuiteRun], Any]) -> Callable[..., None]:
        grades = severity, level, gain, status_level
        first = Check(
            check_id, title, clause, tenets, _need_names(needs), profile, mend, body, *grades, waits_for=waits_for
        )
        first = replace(first, shared_id=check_id, shared_title=title)
        second = replace(first, id=over_grpc, title=f"{check_id} over gRPC: {title}", body=partial(_over, GRPC, body))
        return _as_test([first, second] if over_grpc else [first])

    return register


def on_each_wire(
    number: int, title: str, *, clauses: dict[str, str], needs: str, mend: str
) -> Callable[[Callable[[SuiteRun, WireFormat], None]], Callable[..., None]]:
    """Register a protocol check for each binding of each A2A version that `clauses` names.

    The first digit of each check's id is the position of its wire format in WIRES.
    """

    def register(body: Callable[..., None]) -> Callable[..., None]:
        checks = []
        for digit, wire in enumerate(WIRES, 1):
            if clause := clauses.get(wire.version):
                check_id, name, test = f"PRO-{digit}{number}", f"{wire}: {title}", partial(_as_required, body, wire)
                test = partial(_over, wire, test) if wire.is_grpc else test
                facts = check_id, name, clause, (), _need_names(needs), "baseline", mend, test
                checks.append(Check(*facts, severity="low", level="must", gain=_PROTOCOL_GAIN))
        return _as_test([replace(each, shared_id=f"PRO-x{number}", shared_title=title) for each in checks])

    return register


def _as_required(body: Callable[[SuiteRun, WireFormat], None], wire: WireFormat, run: SuiteRun) -> None:
    with run.graded("must"):  # Here, unlike elsewhere, the clause is about valid requests.
        body(run, wire)


def _over(wire: WireFormat, body: Callable[[SuiteRun], None], run: SuiteRun) -> None:
    with run.over(wire):
        body(run)


def _need_names(letters: str) -> tuple[str, ...]:
    return tuple(NEEDS[letter] for letter in letters)


def _as_test(checks: list[Check]) -> Callable[..., None]:
    REGISTERED.update({each.id: each for each in checks})

    @pytest.mark.parametrize("entry", checks, ids=[each.id for each in checks])
    def test(runner: CheckRunner, entry: Check) -> None:
        result = runner.run_check(entry)
        if result.accepted:
            pytest.xfail(f"accepted: {result.accepted}")
        if result.outcome in ("fail", "error"):
            pytest.fail(f"{result.outcome}: {result.reason}\nTo mend it: {entry.mend}", pytrace=False)
        if result.outcome != "pass":
            pytest.skip(f"{result.outcome}: {result.reason}")

    return test

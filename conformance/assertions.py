"""The assertions compare what the target did with what it should do, and keep the evidence for the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn

import httpx

from conformance.check_definition import LEVELS, SEVERITIES, Check, Level, Severity
from conformance.client.agent import interfaces_in, is_accepted, state_in, task_in
from conformance.client.dependencies import rate_limited
from conformance.client.response import Response
from conformance.errors import CheckFailed
from conformance.results import Expectation

_NOT_PERMITTED = (401, 403)


@dataclass
class Observation:
    """An observation is the record of one assertion. Its `problem` is empty if the assertion held."""

    what: str
    expected: Expectation
    response: Response | None
    problem: str = ""
    must_not_arrive: str = ""
    """The marker of a refused message, which no mock may receive, even after the check has ended."""
    is_harmless: bool = False
    """Whether the problem let nothing through: a valid request failed, or a refusal had the wrong form."""
    severity: Severity | None = None
    level: Level | None = None
    gain: str = ""

    def grade(self, check: Check) -> tuple[Severity, Level]:
        """Return the severity and the level of this observation's problem. Neither is above that of the check."""
        severity, level = self.severity or check.severity, self.level or check.level
        if self.is_harmless:  # The check's clause is about what gets through, so it may say nothing about this.
            severity, level = "low", self.level or "advice"
            if self.expected == "is refused":
                level = max(self.level or "must", check.status_level, key=LEVELS.index)
        return max(severity, check.severity, key=SEVERITIES.index), max(level, check.level, key=LEVELS.index)

    def gain_in(self, check: Check) -> str:
        """Return what an attacker gains. The check's sentence is not true of a less severe problem."""
        return "" if self.is_harmless else self.gain or ("" if self.severity else check.gain)


class Assertions:
    """The assertions are `accepted`, `refused`, `expect`, `confirm` and `fail`. Each call records an observation."""

    def __init__(self) -> None:
        self.observations: list[Observation] = []
        self._level: Level | None = None
        self._severity: Severity | None = None
        self._gain = ""

    @contextmanager
    def graded(self, level: Level | None = None, severity: Severity | None = None, gain: str = "") -> Iterator[None]:
        """Give the assertions in the block their own level, severity or gain, in place of those of their check."""
        before = self._level, self._severity, self._gain
        self._level, self._severity, self._gain = level or self._level, severity or self._severity, gain or self._gain
        try:
            yield
        finally:
            self._level, self._severity, self._gain = before

    def _record(self, seen: Observation) -> None:
        self.observations.append(replace(seen, level=self._level, severity=self._severity, gain=self._gain))

    def accepted(self, response: Response, what: str, *statuses: int) -> Response:
        """Assert that a request succeeded, or that it got one of `statuses`.

        A failure ends the check, because a refusal proves nothing unless a similar valid request succeeds.
        """
        problem = ""
        if not (response.status in statuses if statuses else response.ok):
            problem = f"{what} must succeed, and got {response.summary}"
        elif response.is_send and not is_accepted(response.result):
            problem = f"{what} must succeed, and got neither a message nor a task that the agent took up"
            problem += " (if the agent turns the text down, set `message` to one that it takes)"
        elif response.marker and response.marker not in response.forwarded_text:
            problem = f"{what} was answered, and never reached the agent"
        with self.graded("advice" if response.status in _NOT_PERMITTED else None):  # No spec says whom to permit.
            self._record(Observation(what, "succeeds", response, problem, is_harmless=True))
        if problem:
            raise CheckFailed(problem)
        return response

    def refused(
        self, response: Response, what: str, *statuses: int, may_close: bool = False, is_reply: bool = False
    ) -> Response:
        """Assert that a request was refused, with one of `statuses` if any are given, and reached no mock.

        `may_close` also accepts a closed connection. With `is_reply`, the request may reach the mock, and the target
        must stop the mock's reply. The check continues after a failure.
        """
        if response.is_rate_limited and httpx.codes.TOO_MANY_REQUESTS not in statuses:
            raise rate_limited(response)
        if response.lacks_certificate:  # A server may end the handshake, or answer with any status. nginx's is 400.
            statuses, may_close = (), True
        problem, is_served = "", response.ok and not _is_turned_down(response, is_reply=is_reply)
        got_through = is_served or bool(response.forwarded and not is_reply)
        if is_served:
            problem = f"{what} was accepted"
        elif got_through:
            problem = f"{what} reached the upstream"
        elif not response.status and not may_close:
            problem = f"{what} got {response.summary}"
        elif response.status and statuses and response.status not in statuses:
            wanted = " or ".join(map(str, statuses)) if len(statuses) < 5 else "a 4xx"
            problem = f"{what} got {response.summary}, where {wanted} is due"
        must_not_arrive = "" if is_reply else response.marker
        self._record(Observation(what, "is refused", response, problem, must_not_arrive, not got_through))
        return response

    def expect(self, holds: object, claim: str, response: Response | None = None, found: object = None) -> bool:
        """Assert that a claim holds, and return whether it does. `found` is reported only if it does not."""
        if holds and response and response.is_rate_limited:
            raise rate_limited(response)
        problem = "" if holds else f"did not hold: {claim}" + ("" if found is None else f" (found: {found})")
        self._record(Observation(claim, "holds", response, problem))
        return bool(holds)

    def confirm(self, holds: object, claim: str, response: Response | None = None, found: object = None) -> bool:
        """Assert, as `expect` does, that something permitted works. An attacker gains nothing if it does not."""
        held = self.expect(holds, claim, response, found)
        self.observations[-1].is_harmless = True
        return held

    def fail(self, problem: str, response: Response | None = None) -> NoReturn:
        """End the check with a finding. A CheckFailed that is raised directly says only that it cannot go on."""
        self._record(Observation(problem, "holds", response, problem))
        raise CheckFailed(problem)


def _is_turned_down(response: Response, *, is_reply: bool) -> bool:
    """Whether a status of success came with a rejected task, or with something else than the agent's answer."""
    result = response.result
    if response.is_send and state_in(result) in ("REJECTED", "FAILED")[: 1 + is_reply]:
        return True
    if is_reply or task_in(result) or is_accepted(result):
        return False
    is_page = response.headers.get("content-type", "").startswith("text/html") and not response.json
    return response.lacks_result or (response.is_send and (is_page or bool(interfaces_in(response.json))))


ANY_4XX = tuple(status for status in range(400, 500) if status != httpx.codes.TOO_MANY_REQUESTS)

"""The check runner runs the checks, and decides each outcome from the check's observations."""

import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from conformance.assertions import Observation
from conformance.check_definition import LEVELS, SEVERITIES, Check, Severity
from conformance.client.dependencies import Blocked
from conformance.diagnosis import OPEN, Diagnosis
from conformance.errors import BindingAbsent, CheckFailed, FeatureAbsent, NotRun, SetupError
from conformance.results import Cause, CheckResult, Expectation, Outcome, Report, ReportStep
from conformance.suite_run import SuiteRun
from conformance.waiting import Pauses, take_turns

_EXCHANGE_CHARACTERS = 2500
_REASON_CHARACTERS = 400
_LATE_SECONDS = 1
_PROBLEMS_NAMED = 3


class CheckRunner:
    """The check runner runs checks and adds their redacted results to the report.

    `accepted` maps the id of each accepted failure to the reason for accepting it. `waiting` has the selected
    checks that wait, which all run when the first of them is asked for. `skipped` has the ids of those not to run.
    A failure that is less severe than `fail_on` is accepted too.
    """

    def __init__(
        self,
        run: SuiteRun,
        report: Report,
        accepted: Mapping[str, str],
        on_result: Callable[[CheckResult], None],
        *,
        runs_strict_checks: bool,
        waiting: Sequence[Check] = (),
        skipped: Collection[str] = (),
        fail_on: Severity = "low",
    ) -> None:
        self._run, self._report, self._accepted, self._on_result = run, report, accepted, on_result
        self._runs_strict_checks, self._skipped, self._fail_on = runs_strict_checks, skipped, fail_on
        self._watched: dict[int, list[Observation]] = {}
        self._waiting, self._began = waiting, time.monotonic()
        self._ended: dict[str, CheckResult] = {}
        self._diagnosis = Diagnosis(run)
        self._raised: dict[str, Blocked] = {}

    def run_check(self, check: Check) -> CheckResult:
        """Run a check, add its result to the report, and return the result."""
        if check.id not in self._ended:
            checks = self._waiting if check in self._waiting else [check]
            self._run.shares_mocks = len(checks) > 1
            take_turns(map(self._run_to_result, checks))
            if self._run.target.mocks and self._run.shares_mocks:
                self._run.mocks.reset()
        return self._ended.pop(check.id)

    def _run_to_result(self, check: Check) -> Pauses[None]:
        run, began = self._run, time.monotonic()
        run.observations, run.http.sent, run.dependencies.used = [], 0, set()
        outcome, reason = yield from self._attempt(check)
        if run.operator.interrupts.interrupted:  # An error during the clean-up has replaced the KeyboardInterrupt.
            raise KeyboardInterrupt(f"{check.id} may have left the target changed: {self._redacted_line(reason)}")
        self._look_for_late_arrivals(run.observations)
        if cause := self._cause(check, outcome):
            outcome, reason = "not_run", str(cause)
        outcome, reason = self._final_outcome(check, outcome, reason)
        accepted = self._redacted_line(self._accepted.get(check.id, ""))
        if accepted and outcome == "pass":
            self._report.no_longer_failing.append(check.id)
        steps, seconds = tuple(self._step(check, each) for each in run.observations), time.monotonic() - began
        accepted = accepted if outcome == "fail" else ""
        result = CheckResult(check, outcome, reason, steps, seconds, run.http.sent, accepted)
        result = replace(result, cause=cause.id) if cause and outcome == "not_run" else result
        if outcome == "fail" and not accepted and self._is_below_threshold(result):
            result = replace(result, accepted=f"it is less severe than --fail-on {self._fail_on}")
        refusals = [each for each in run.observations if each.must_not_arrive and each.is_harmless]
        if refusals and outcome != "error":  # A late arrival also makes a failure worse.
            self._watched[len(self._report.results)] = refusals
        self._report.results.append(result)
        self._on_result(result)
        self._ended[check.id] = result

    def _is_below_threshold(self, result: CheckResult) -> bool:
        """Whether a failure may leave the exit code at 0. One that kept the check from its end could hide any fault."""
        valid = [step for step in result.steps if step.expected == "succeeds"]
        has_finished = bool(valid) and not any(step.problem for step in valid)
        return has_finished and SEVERITIES.index(result.severity) > SEVERITIES.index(self._fail_on)

    def _call(self, check: Check) -> Pauses[None]:
        """Call the check's function. Other checks run in its pauses, so its observations and count are put back."""
        run = self._run
        run.budget.require_room(time.monotonic() - self._began, sum(each.requests for each in self._report.results))
        pauses = check.body(run)
        for pause in pauses if check.waits_for else ():
            own = run.observations, run.http.sent, run.dependencies.used
            yield pause
            run.observations, run.http.sent, run.dependencies.used = own

    def fail_late_arrivals(self) -> None:
        """At the end of the run, fail each check whose refused call reached a mock after the check had ended."""
        time.sleep(_LATE_SECONDS if self._watched else 0)
        for place, refusals in self._watched.items():
            self._look_for_late_arrivals(refusals)
            if late := next((each for each in refusals if each.problem and not each.is_harmless), None):
                result = self._report.results[place]
                with suppress(ValueError):
                    self._report.no_longer_failing.remove(result.check.id)
                accepted, steps = (
                    self._accepted.get(result.check.id, ""),
                    (*result.steps, self._step(result.check, late)),
                )
                reason, accepted = f"{steps[-1].problem} later", self._redacted_line(accepted)
                failed = replace(result, outcome="fail", reason=reason, steps=steps, accepted=accepted, cause="")
                self._report.results[place] = failed

    def _final_outcome(self, check: Check, ending: Outcome, reason: str) -> tuple[Outcome, str]:
        """Return the final outcome and reason. An observed problem counts even if the check could not finish."""
        seen = self._run.observations
        if ending == "fail" and all(each.problem != reason for each in seen):
            seen.append(Observation("a step that the check depends on", "succeeds", None, reason, is_harmless=True))
        found = [each.problem for each in sorted(seen, key=lambda each: _rank(check, each)) if each.problem]
        if problems := [self._redacted_line(each) for each in dict.fromkeys(found)]:
            more = [f"and {len(problems) - _PROBLEMS_NAMED} more"] if problems[_PROBLEMS_NAMED:] else []
            named = "; ".join(problems[:_PROBLEMS_NAMED] + more)
            if ending == "error":
                return "error", f"{self._redacted_line(reason)}; also {named}"
            return "fail", named
        if ending == "pass" and not any(each.expected == "succeeds" for each in seen):
            return "error", "the check saw no request succeed, so a dead target would pass it"
        return ending, self._redacted_line(reason)

    def _cause(self, check: Check, outcome: Outcome) -> Blocked | None:
        """Return the cause that ended the check or explains its problems, and forget the problems that it explains."""
        run, cause = self._run, self._raised.pop(check.id, None)
        has_problems = outcome == "fail" or any(each.problem for each in run.observations)
        self._diagnosis.note_calls()
        if not cause and has_problems and outcome != "error":
            cause = self._diagnosis.explain(check, has_ended_early=outcome == "fail")
        if run.http.sent:
            self._diagnosis.count(cause)
        if cause is None or (cause.id == OPEN and check.id in self._accepted):
            return None
        stands = self._diagnosis.stands
        run.observations = [each for each in run.observations if not each.problem or stands(cause, check, each)]
        self._report_cause(check, cause)
        return cause

    def _report_cause(self, check: Check, cause: Blocked) -> None:
        """Add a cause to the report, once. That of the mocks grows with each mock that cannot be reached."""
        known = {each.id: each for each in self._report.causes}
        problem, fix = self._redacted_line(str(cause)), self._redacted_line(cause.fix)
        if cause.id not in known:
            severity: Literal["critical"] | None = "critical" if cause.gain else None
            expected: Expectation = "is refused" if cause.gain else "succeeds"
            step = self._step(check, Observation("the request that shows it", expected, cause.response))
            step = replace(
                step, problem=problem, severity=severity, level="must" if severity else None, gain=cause.gain
            )
            known[cause.id] = Cause(cause.id, problem, fix, step if cause.response else None, severity, cause.gain)
        elif cause.id == "mocks":
            known[cause.id] = replace(known[cause.id], problem=max(problem, known[cause.id].problem, key=len))
        self._report.causes = list(known.values())

    def _attempt(self, check: Check) -> Pauses[tuple[Outcome, str]]:
        """Call the check's function, and map the way that it ended to an outcome and a reason."""
        if check.id in self._skipped:
            return "not_run", "it was skipped with --skip"
        if check.profile == "strict" and not self._runs_strict_checks:
            return "not_run", "it is in the strict profile: pass --profile strict"
        try:
            self._diagnosis.require_target()
            yield from self._call(check)
            self._run.expect_alive()
        except CheckFailed as error:
            return "fail", str(error)
        except FeatureAbsent as error:
            is_required = check.profile == "strict" and not isinstance(error, BindingAbsent)
            if is_required:
                self._run.observations.append(Observation("it is offered", "holds", None, str(error), level="advice"))
            return "fail" if is_required else "absent", str(error)
        except NotRun as error:
            if isinstance(error, Blocked):
                self._raised[check.id] = error
            return "not_run", str(error)
        except SetupError as error:
            return "error", str(error)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return "error", f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
        finally:
            if self._run.target.mocks and not self._run.shares_mocks:
                self._run.mocks.reset()
        return "pass", ""

    def _look_for_late_arrivals(self, observations: list[Observation]) -> None:
        """Mark each refused call that has reached a mock. A target may refuse a call and still forward it later."""
        for each in observations:
            if each.must_not_arrive and each.is_harmless and self._run.mocks.has_received(each.must_not_arrive):
                each.problem, each.is_harmless = f"{each.what} reached the upstream", False

    def _redacted_line(self, text: str) -> str:
        """Return the text redacted, shortened and on one line."""
        return " ".join(self._run.secrets.redact(text, _REASON_CHARACTERS).split())

    def _step(self, check: Check, seen: Observation) -> ReportStep:
        sides = (seen.response.shown_request(), seen.response.shown_response()) if seen.response else ("", "")
        request, response = (self._run.secrets.redact(side, _EXCHANGE_CHARACTERS) for side in sides)
        what, problem = self._redacted_line(seen.what), self._redacted_line(seen.problem)
        severity, level = seen.grade(check) if problem else (None, None)
        gain = seen.gain_in(check) if problem else ""
        origin = self._redacted_line(seen.response.http_origin) if seen.response else ""
        return ReportStep(what, seen.expected, problem, request, response, severity, level, gain, origin)


def _rank(check: Check, seen: Observation) -> tuple[int, int]:
    severity, level = seen.grade(check)
    return SEVERITIES.index(severity), LEVELS.index(level)

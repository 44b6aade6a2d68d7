"""Running one check, and deciding its outcome from what it saw."""

import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conformance.catalog import Check
from conformance.kit.judge import Observation
from conformance.kit.run import Run
from conformance.outcomes import Absent, Failed, NotRun, Outcome, Report, Result, SetupError, Step

_EXCHANGE_CHARACTERS = 2500
_REASON_CHARACTERS = 400
_LATE_SECONDS = 1
_PROBLEMS_NAMED = 3
_NEED_A_CALLER = ("NET-03", "NET-04", "NET-05", "TOK", "AZN")


class Examiner:
    def __init__(
        self,
        run: Run,
        report: Report,
        accepted: Mapping[str, str],
        on_result: Callable[[Result], None],
        *,
        runs_strict_checks: bool,
    ) -> None:
        self._run, self._report, self._accepted, self._on_result = run, report, accepted, on_result
        self._runs_strict_checks = runs_strict_checks
        self._watched: dict[int, list[Observation]] = {}

    def examine(self, check: Check) -> Result:
        run, began = self._run, time.monotonic()
        run.observations, run.web.sent = [], 0
        outcome, reason = self._attempt(check)
        if run.operator.interrupts.has_come:  # Something failed while the check was being undone.
            raise KeyboardInterrupt(f"{check.id} may have left the target changed: {self._line(reason)}")
        self._look_for_late_arrivals(run.observations)
        outcome, reason = self._verdict(check, outcome, reason)
        accepted = self._line(self._accepted.get(check.id, ""))
        if accepted and outcome == "pass":
            self._report.no_longer_failing.append(check.id)
        steps, seconds = tuple(map(self._step, run.observations)), time.monotonic() - began
        result = Result(check, outcome, reason, steps, seconds, run.web.sent, accepted if outcome == "fail" else "")
        if outcome not in ("fail", "error") and any(each.must_not_arrive for each in run.observations):
            self._watched[len(self._report.results)] = [each for each in run.observations if each.must_not_arrive]
        self._report.results.append(result)
        self._on_result(result)
        return result

    def look_back(self) -> None:
        """At the end of the run, for a refused call that arrived after its check was over."""
        time.sleep(_LATE_SECONDS if self._watched else 0)
        for place, refusals in self._watched.items():
            self._look_for_late_arrivals(refusals)
            if late := next((each for each in refusals if each.problem), None):
                result = self._report.results[place]
                with suppress(ValueError):
                    self._report.no_longer_failing.remove(result.check.id)
                accepted, steps = self._accepted.get(result.check.id, ""), (*result.steps, self._step(late))
                self._report.results[place] = replace(
                    result,
                    outcome="fail",
                    reason=f"{steps[-1].problem} later",
                    steps=steps,
                    accepted=self._line(accepted),
                )

    def _verdict(self, check: Check, ending: Outcome, reason: str) -> tuple[Outcome, str]:
        """What was seen to be wrong counts, even if the rest of the check could not run."""
        seen = self._run.observations
        found = [each.problem for each in seen if each.problem] + ([reason] if ending == "fail" else [])
        if problems := [self._line(each) for each in dict.fromkeys(found)]:
            more = [f"and {len(problems) - _PROBLEMS_NAMED} more"] if problems[_PROBLEMS_NAMED:] else []
            named = "; ".join(problems[:_PROBLEMS_NAMED] + more)
            if ending == "error":
                return "error", f"{self._line(reason)}; also {named}"
            return "fail", self._root_cause(check) + named
        if ending == "pass" and not any(each.expected == "succeeds" for each in seen):
            return "error", "the check saw no request succeed, so a dead target would pass it"
        return ending, self._line(reason)

    def _root_cause(self, check: Check) -> str:
        with suppress(Failed, Absent, NotRun, SetupError):
            if check.id.startswith(_NEED_A_CALLER) and not self._run.unreadable_card and self._run.is_open:
                return "the target serves callers that have no credential, so mend that first: "
        return ""

    def _attempt(self, check: Check) -> tuple[Outcome, str]:
        if check.profile == "strict" and not self._runs_strict_checks:
            return "not_run", "it is in the strict profile: pass --profile strict"
        try:
            if self._run.unreadable_card:
                return "fail", self._run.unreadable_card
            check.body(self._run)
            self._run.confirm_it_is_alive()
        except Failed as error:
            return "fail", str(error)
        except Absent as error:
            return "fail" if check.profile == "strict" else "absent", str(error)
        except NotRun as error:
            return "not_run", str(error)
        except SetupError as error:
            return "error", str(error)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return "error", f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
        finally:
            if self._run.target.mocks:
                self._run.stage.reset()
        return "pass", ""

    def _look_for_late_arrivals(self, observations: list[Observation]) -> None:
        """A target may refuse a call and forward it all the same, a moment later."""
        for each in observations:
            if each.must_not_arrive and not each.problem and self._run.stage.has_received(each.must_not_arrive):
                each.problem = f"{each.what} reached the upstream"

    def _line(self, text: str) -> str:
        return " ".join(self._run.secrets.redact(text, _REASON_CHARACTERS).split())

    def _step(self, seen: Observation) -> Step:
        sides = (seen.answer.shown_request(), seen.answer.shown_response()) if seen.answer else ("", "")
        request, response = (self._run.secrets.redact(side, _EXCHANGE_CHARACTERS) for side in sides)
        return Step(self._line(seen.what), seen.expected, self._line(seen.problem), request, response)

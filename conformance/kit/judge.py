"""Comparing what the target did with what it should have done, and keeping the evidence."""

from dataclasses import dataclass

import httpx

from conformance.kit.answer import Answer
from conformance.kit.endpoint import is_taken_up
from conformance.outcomes import Expectation, Failed, NotRun

_RATE_LIMITED = "the target's rate limit answered instead: raise it for the suite's clients and address"


@dataclass
class Observation:
    what: str
    expected: Expectation
    answer: Answer | None
    problem: str = ""
    must_not_arrive: str = ""


class Judge:
    def __init__(self) -> None:
        self.observations: list[Observation] = []

    def accepted(self, answer: Answer, what: str, *statuses: int) -> Answer:
        """The twin of a refusal. Without it nothing else means anything, so its failure ends the check."""
        problem = ""
        if not (answer.status in statuses if statuses else answer.ok):
            problem = f"{what} must succeed, and got {answer.summary}"
        elif answer.is_send and not is_taken_up(answer.result):
            problem = f"{what} must succeed, and got neither a message nor a task that the agent took up"
            problem += " (if the agent turns the text down, set `message` to one that it takes)"
        elif answer.marker and not any(answer.marker in arrival.text for arrival in answer.arrived):
            problem = f"{what} was answered, and never reached the agent"
        self.observations.append(Observation(what, "succeeds", answer, problem))
        if problem:
            raise Failed(problem)
        return answer

    def refused(
        self, answer: Answer, what: str, *statuses: int, may_close: bool = False, is_reply: bool = False
    ) -> Answer:
        """`is_reply` is for where the request is good, and what the agent answers is to be stopped."""
        if answer.status == httpx.codes.TOO_MANY_REQUESTS and answer.status not in statuses:
            raise NotRun(_RATE_LIMITED)
        problem = ""
        if answer.ok:
            problem = f"{what} was accepted"
        elif answer.arrived and not is_reply:
            problem = f"{what} reached the upstream"
        elif not answer.status and not may_close:
            problem = f"{what} got {answer.summary}"
        elif answer.status and statuses and answer.status not in statuses:
            wanted = " or ".join(map(str, statuses)) if len(statuses) < 5 else "a 4xx"
            problem = f"{what} got {answer.summary}, where {wanted} is due"
        self.observations.append(Observation(what, "is refused", answer, problem, "" if is_reply else answer.marker))
        return answer

    def expect(self, holds: object, claim: str, answer: Answer | None = None, found: object = None) -> bool:
        """`found` is said only if the claim does not hold."""
        if holds and answer and answer.status == httpx.codes.TOO_MANY_REQUESTS:
            raise NotRun(_RATE_LIMITED)
        problem = "" if holds else f"did not hold: {claim}" + ("" if found is None else f" (found: {found})")
        self.observations.append(Observation(claim, "holds", answer, problem))
        return bool(holds)


ANY_4XX = tuple(status for status in range(400, 500) if status != httpx.codes.TOO_MANY_REQUESTS)

"""The state of the gateway's clock, and accepting a step forward of the system's."""

from typing import TypedDict

from a2a_gateway.clock import LARGE_STEP_SECONDS, Reading
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation, Timestamp
from a2a_gateway.gate.timekeeping import details_of, problem_of
from a2a_gateway.policy.vocabulary import ACCEPT_CLOCK
from a2a_gateway.text import span, timestamp


class ClockStatus(TypedDict):
    """The gateway's clock beside the system's."""

    time: Timestamp
    ahead_seconds: float
    """Of the system's clock. It is negative while a step forward is not followed."""
    retention_paused: bool
    problem: str | None
    fix: str | None


def clock_status(reading: Reading) -> ClockStatus:
    problem = problem_of(reading)
    return {
        "time": timestamp(reading.now),
        "ahead_seconds": round(reading.ahead, 3),
        "retention_paused": reading.retention_time is None,
        "problem": problem.found if problem else None,
        "fix": problem.fix if problem else None,
    }


async def accept(errand: Errand, _: Arguments) -> ClockStatus:
    keeper = errand.admin.timekeeper
    await keeper.report_steps(errand.admin.store)
    before = keeper.clock.read()
    if before.ahead > LARGE_STEP_SECONDS:
        raise Refusal(
            Reason.INVALID_PARAMS,
            f"The system's clock is {span(before.ahead)} behind the gateway's, which cannot go back while it runs. "
            "Set the system's clock, or stop the gateway and run `a2a-gateway clock correct`.",
        )
    errand.permit.details.update(details_of(before))
    keeper.clock.accept()
    await keeper.save()
    return clock_status(keeper.clock.read())


OPERATIONS = (
    Operation(
        "POST", "clock/accept", ACCEPT_CLOCK, Arguments, accept, summary="Accept a step forward of the system's clock"
    ),
)

"""The state of the gateway's clock, and accepting a step forward of the system's."""

from typing import TypedDict

from a2a_gateway._lib.clock import LARGE_STEP_SECONDS, ClockReading
from a2a_gateway._lib.text import format_duration, timestamp
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import ACCEPT_CLOCK
from a2a_gateway.state.clock_keeper import clock_details, clock_problem


class ClockStatus(TypedDict):
    """The gateway's clock beside the system's."""

    time: Timestamp
    ahead_seconds: float
    """Of the system's clock. It is negative while a step forward is not followed."""
    retention_paused: bool
    problem: str | None
    fix: str | None


def clock_status(reading: ClockReading) -> ClockStatus:
    problem = clock_problem(reading)
    return {
        "time": timestamp(reading.now),
        "ahead_seconds": round(reading.ahead, 3),
        "retention_paused": reading.retention_time is None,
        "problem": problem.found if problem else None,
        "fix": problem.fix if problem else None,
    }


async def accept(context: AdminContext, _: Arguments) -> ClockStatus:
    keeper = context.admin.clock_keeper
    await keeper.report_steps(context.admin.store)
    before = keeper.clock.read()
    if before.ahead > LARGE_STEP_SECONDS:
        raise Refusal(
            Reason.INVALID_PARAMS,
            f"The system's clock is {format_duration(before.ahead)} behind the gateway's, "
            "which cannot go back while it runs. "
            "Set the system's clock, or stop the gateway and run `a2a-gateway clock correct`.",
        )
    context.permit.details.update(clock_details(before))
    keeper.clock.accept()
    await keeper.save()
    return clock_status(keeper.clock.read())


OPERATIONS = (
    AdminOperation(
        "POST", "clock/accept", ACCEPT_CLOCK, Arguments, accept, summary="Accept a step forward of the system's clock"
    ),
)

"""The LIM checks cover rate limits, caps on open work, timeouts and the depth of delegation."""

import itertools
import threading
import time
from contextlib import ExitStack

from conformance.client.agent import MockAgentClient, task_in
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.mocks.agent import SUBMITTED, WAITING
from conformance.protocol.bindings import WITHOUT_WAITING
from conformance.protocol.jose import now
from conformance.protocol.json_values import Json, text_at, value_at
from conformance.scenarios.delegation import delegated_token, exchange, token_received
from conformance.scenarios.limits import exceed_cap, reachable_limit, reachable_streams
from conformance.scenarios.streams import attempted_stream
from conformance.suite_run import GRACE_SECONDS, SuiteRun
from conformance.target import Role
from conformance.waiting import Pauses, in_background, polling, result_of

_BURST = 60


def exceed_task_cap(run: SuiteRun, agent: MockAgentClient, most: int, started: list[str]) -> None:
    """Expect the client `capped` to get `most` unfinished tasks and no more, and add their ids to `started`."""
    # The states alternate, because a target never sees that a task needs input if the caller does not wait.
    states = itertools.cycle((WAITING, SUBMITTED))

    def new_task(is_within: bool) -> Response:
        request = agent.request("SendMessage", agent.message() | WITHOUT_WAITING, run.token("capped"))
        with agent.mock.leaving_tasks(next(states)):
            response = run.http.send(request, retry=is_within)  # Waiting out a 429 would let a task expire.
        # At its cap, a target may ask whether the earlier tasks have ended. Nothing else may arrive with a refusal.
        response.forwarded = [each for each in response.forwarded if value_at(each.json, "method") != "GetTask"]
        started.extend(filter(None, [text_at(task_in(response.result), "id")]))
        return response

    exceed_cap(run, "task", most, run.stated("unfinished_task_seconds"), new_task)


def lasting_token(run: SuiteRun, agent: MockAgentClient, seconds: float) -> str | None:
    """Return a token that outlasts this time, if the target takes one. A stream may end when its token expires."""
    if run.target.issuer and agent.send(token := run.issuer(1).token(exp=now() + int(seconds) + 300)).ok:
        return token
    return None


@check(
    "LIM-01",
    "A caller over its rate gets 429 while another caller is served",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="One caller can flood the agent, or use up the share of all others.",
    tenets=(4,),
    needs="C",
    over_grpc="GRP-27",
    mend="Limit the rate for each authenticated caller, not for all together.",
)
def test_rate(run: SuiteRun) -> None:
    agent, slow, other = run.endpoint, run.token("slow"), run.token()
    run.accepted(agent.send(slow), "the slow client's first call")
    for _ in range(_BURST):
        response = run.http.send(agent.plain_request(slow), retry=False)
        if not response.ok:
            break
    else:
        agent.require_policy()
    run.refused(response, f"the last of up to {_BURST} calls in a row", 429, *agent.error_statuses)
    for _ in range(3):  # A limit that all callers share could have room for one call by now.
        run.accepted(run.http.send(agent.plain_request(other), retry=False), "another client's call just then")


@check(
    "LIM-02",
    "Unfinished tasks and open streams are capped for each caller",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="One caller can hold the target's connections and memory without end.",
    tenets=(4, 5),
    needs="CM",
    mend="Count both for each caller, and refuse one more than the cap.",
)
def test_open_work(run: SuiteRun) -> None:
    agent, streams, tasks = run.mock(), reachable_streams(run), reachable_limit(run, "unfinished_tasks", 2)
    run.budget.require_requests(streams + 2 * tasks, "open_streams and unfinished_tasks")
    with ExitStack() as stack:

        def new_stream(role: Role = "expendable") -> Response:
            return stack.enter_context(attempted_stream(run, agent, run.token(role), streams / 100)).response

        exceed_cap(run, "stream", streams, run.stated("stream_seconds"), lambda _: new_stream())
        run.accepted(new_stream("first"), "another caller's stream")
        stack.close()
        run.accepted(run.poll(new_stream, 2 * GRACE_SECONDS), "a new stream once the others are closed")
    started: list[str] = []
    try:
        exceed_task_cap(run, agent, tasks, started)
        run.accepted(agent.send(run.token()), "another caller's task")
    finally:  # Otherwise the client would stay at its cap, perhaps for hours.
        for task_id in started:
            agent.call("CancelTask", {"id": task_id}, run.token("capped"))


@check(
    "LIM-03",
    "A loop within one delegated chain stops at a depth that the caller cannot reset",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="Agents that call each other in a loop run up costs without end.",
    tenets=(3, 4),
    needs="CM",
    mend="Count the actors in the token itself, and refuse an exchange past a limit.",
)
def test_delegation_depth(run: SuiteRun) -> None:
    relay, most = run.mock("relay"), reachable_limit(run, "delegation_depth", 4)
    received = token_received(run, relay, run.token("second"))
    received = token_received(run, relay, delegated_token(run, received, relay))

    def hop(token: str, *, resets: bool) -> Response:
        response = exchange(run, token, relay, delegation_depth="0") if resets else exchange(run, token, relay)
        if not response.ok:
            return response
        if not resets:
            return relay.send(text_at(response.json, "access_token"))
        headers = {"X-Delegation-Depth": "0", "Max-Forwards": "99"}
        return relay.send(text_at(response.json, "access_token"), headers, metadata={"delegation_depth": 0})

    for _ in range(most):
        response = hop(received, resets=True)
        if not (response.ok or response.forwarded):  # The target may have refused the reset, and not the depth.
            response = hop(received, resets=False)
        if not (response.ok and response.forwarded):
            break
        received = run.secrets.keep(response.forwarded[-1].token)
    run.refused(response, f"hop {most + 1} of an agent that calls itself")


@check(
    "LIM-04",
    "A call whose agent stays silent ends within the stated time",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="One agent can hold the target's connections and its callers without end.",
    tenets=(4, 5),
    needs="CM",
    waits_for="silence_seconds",
    mend="Set a deadline on each call to an agent.",
)
def test_silent_agent(run: SuiteRun) -> Pauses[None]:
    agent, silence = run.mock(), run.delay("silence_seconds")
    run.accepted(agent.send(run.token()), "a call that the agent answers")
    request, arrived = agent.request("SendMessage", agent.message(), run.token()), threading.Event()

    def stall(task: Json) -> Json:
        arrived.set()
        agent.mock.released.wait(silence + 2 * GRACE_SECONDS)
        return {"task": task}

    def call() -> tuple[Response, bool]:
        deadline = time.monotonic() + silence + GRACE_SECONDS
        with run.http.open(request, silence + GRACE_SECONDS) as stalled:
            return stalled.read(GRACE_SECONDS), time.monotonic() < deadline

    agent.mock.script = stall
    answer = in_background(call)
    run.confirm(arrived.wait(GRACE_SECONDS), "a call to the silent agent reaches it")
    agent.mock.script = None  # Other checks call this agent during the wait.
    response, is_in_time = yield from result_of(answer)
    if run.expect(is_in_time, "a call whose agent stays silent ends at silence_seconds", response):
        run.refused(response, "a call whose agent stays silent", is_reply=True)


@check(
    "LIM-05",
    "A stream ends within the stated time, and then stops counting against its caller",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A caller or an agent can keep a stream open without end.",
    tenets=(4, 5),
    needs="CM",
    waits_for="stream_seconds",
    mend="End each stream at a deadline, however active it is, and free its place.",
)
def test_stream_age(run: SuiteRun) -> Pauses[None]:
    agent, age = run.mock(), run.delay("stream_seconds")
    most, token = reachable_streams(run) if run.target.stated.open_streams else 1, lasting_token(run, agent, age)
    with ExitStack() as stack:
        stream = stack.enter_context(attempted_stream(run, agent, token or run.token("expendable"), age / 100))
        run.accepted(stream.response, "opening a stream")
        # The stream is read all the time, because a target may also end one that is not read.
        has_ended = yield from result_of(in_background(lambda: stream.ends_within(age + GRACE_SECONDS)))
        if not run.expect(has_ended, "a stream ends at stream_seconds"):
            return

        def new_stream() -> Response:
            attempt = attempted_stream(run, agent, token or run.token("expendable"), most / 100)
            return stack.enter_context(attempt).response

        # The caller gets its whole cap only if the expired stream no longer counts.
        attempts = (run.poll(new_stream, GRACE_SECONDS) for _ in range(most))
        refusal = next((each.summary for each in attempts if not each.ok), None)
        # If this succeeds, a 429 for a stream came from the cap, and not from a rate limit.
        run.accepted(agent.send(token or run.token("expendable")), "a message beside the new streams")
    run.confirm(not refusal, f"the caller can open {most} streams after one has expired", found=refusal)


@check(
    "LIM-06",
    "An unfinished task stops counting against its caller after the stated time",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="advice",
    severity="low",
    gain="An agent that never finishes its tasks can shut a caller out for good.",
    tenets=(4, 5),
    needs="CM",
    waits_for="unfinished_task_seconds",
    mend="Bound how long an unfinished task counts.",
)
def test_task_age(run: SuiteRun) -> Pauses[None]:
    agent, wait = run.mock(), run.delay("unfinished_task_seconds")
    exceed_task_cap(run, agent, reachable_limit(run, "unfinished_tasks", 1), [])
    yield wait
    response = yield from polling(lambda: agent.send(run.token("capped")), GRACE_SECONDS)
    run.accepted(response, "a new task once the unfinished ones have expired")

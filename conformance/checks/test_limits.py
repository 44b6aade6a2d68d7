"""The LIM checks cover rate limits, caps on open work, timeouts and the depth of delegation."""

import itertools
import time
from contextlib import ExitStack

from conformance.client.http import ResponseStream
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.mocks.agent import WAITING
from conformance.protocol.bindings import WITHOUT_WAITING
from conformance.protocol.json_values import Json, text_at, value_at
from conformance.scenarios.delegation import delegated_token, exchange, token_received
from conformance.scenarios.limits import exceed_cap, reachable_limit
from conformance.scenarios.streams import attempted_stream
from conformance.suite_run import GRACE_SECONDS, SuiteRun

_BURST = 60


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
    agent, slow, other = run.agent, run.token("slow"), run.token()
    run.accepted(agent.send(slow), "the slow client's first call")
    for _ in range(_BURST):
        response = run.http.send(agent.request("SendMessage", agent.message(), slow), retry=False)
        if not response.ok:
            break
    run.refused(response, f"the last of up to {_BURST} calls in a row", 429)
    for _ in range(3):  # A limit that all callers share could have room for one call by now.
        request = agent.request("SendMessage", agent.message(), other)
        run.accepted(run.http.send(request, retry=False), "another client's call just then")


@check(
    "LIM-02",
    "Unfinished tasks and open streams are capped for each caller and expire, and a stalled upstream times out",
    clause=f"A2A §13.4; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="One caller or agent can hold the target's connections and memory without end.",
    tenets=(4, 5),
    needs="CM",
    mend="Count both for each caller, bound how long each counts, and set a deadline on upstream calls.",
)
def test_open_work(run: SuiteRun) -> None:
    agent, token, other = run.mock(), run.token("expendable"), run.token()
    streams, tasks = reachable_limit(run, "open_streams"), reachable_limit(run, "unfinished_tasks")
    silence, age, wait = (run.delay(f"{each}_seconds") for each in ("silence", "stream", "unfinished_task"))
    capped, states = run.token("capped"), itertools.cycle((WAITING, "TASK_STATE_SUBMITTED"))
    opened: list[tuple[ResponseStream, float]] = []
    stack, released = ExitStack(), agent.mock.released

    def new_stream(caller: str) -> Response:
        opened.append((stream := stack.enter_context(attempted_stream(run, agent, caller)), time.monotonic()))
        return stream.response

    def new_task(is_within: bool) -> Response:
        # The states alternate, because a target never sees that a task needs input if the caller does not wait.
        with agent.mock.leaving_tasks(next(states)):
            # Waiting out a 429 would let a task expire.
            response = run.http.send(
                agent.request("SendMessage", agent.message() | WITHOUT_WAITING, capped), retry=is_within
            )
        # At its cap, a target may ask whether the earlier tasks have ended. Nothing else may arrive with a refusal.
        response.forwarded = [each for each in response.forwarded if value_at(each.json, "method") != "GetTask"]
        return response

    def stall(task: Json) -> Json:
        released.wait(silence + 2 * GRACE_SECONDS)
        return {"task": task}

    with stack:
        exceed_cap(run, "stream", streams, age, lambda _: new_stream(token))
        run.accepted(new_stream(other), "another caller's stream")
        exceed_cap(run, "task", tasks, wait, new_task)
        run.accepted(agent.send(other), "another caller's task")
        last_task, (oldest, since) = time.monotonic(), opened[0]
        has_ended = oldest.ends_within(max(0, since + age - time.monotonic()) + GRACE_SECONDS)
        run.expect(has_ended, "a stream ends at stream_seconds")

        agent.mock.script = stall
        with run.http.open(agent.request("SendMessage", agent.message(), other), silence + GRACE_SECONDS) as stalled:
            run.refused(stalled.read(GRACE_SECONDS), "a call whose agent stays silent", is_reply=True)
        run.expect(stalled.response.forwarded, "that call reached the agent")
        agent.mock.script = None

        time.sleep(max(0, last_task + wait - time.monotonic()))
        response = run.poll(lambda: agent.send(capped), GRACE_SECONDS)
        run.accepted(response, "a new task once the unfinished ones have expired")
        run.accepted(run.poll(lambda: new_stream(token), GRACE_SECONDS), "a new stream once the oldest has ended")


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
    relay, most = run.mock("relay"), reachable_limit(run, "delegation_depth")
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

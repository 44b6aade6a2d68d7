import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack

from conformance.catalog import OWN_RULE, check
from conformance.kit.answer import Answer, Json, dig, text_at
from conformance.kit.delegation import delegated_token, exchange, token_received
from conformance.kit.run import GRACE_SECONDS, Run
from conformance.kit.streams import attempted_stream
from conformance.kit.web import Stream
from conformance.mocks.agent import WAITING
from conformance.outcomes import NotRun

_BURST = 60
_MOST_AT_ONCE = 64
_TRIES = 3


def small(run: Run, name: str) -> int:
    if (most := int(run.stated(name))) > _MOST_AT_ONCE:
        raise NotRun(f"it would have to reach {name}: on a staging copy, lower that to {_MOST_AT_ONCE} or less")
    return most


def pass_the_cap(run: Run, what: str, most: int, life: float, start: Callable[[bool], Answer]) -> None:
    """`start` is told whether it is within the cap. Room that an expiry may have made is filled again."""
    began: list[float] = []
    for number in range(_TRIES * (most + 1)):
        began.append(time.monotonic())
        answer = start(number < most)
        if number < most:
            run.accepted(answer, f"a {what} within the cap")
        elif not answer.ok or time.monotonic() - began[number - most] < life:
            run.refused(answer, f"one {what} more", 200, 429, 503)
            return
    raise NotRun(f"the first {what} expires before the cap is reached: lower the cap, or let each last longer")


@check(
    "LIM-01",
    "A caller over its rate gets 429 while another caller is served",
    clause=f"A2A §13.4; {OWN_RULE}",
    tenets=(4,),
    needs="C",
    mend="Limit the rate for each authenticated caller, not for all together.",
)
def test_rate(run: Run) -> None:
    agent, slow, other = run.agent, run.token("slow"), run.token()
    run.accepted(agent.send(slow), "the slow client's first call")
    for _ in range(_BURST):
        answer = run.web.send(agent.request("SendMessage", agent.message(), slow), patient=False)
        if not answer.ok:
            break
    run.refused(answer, f"the last of up to {_BURST} calls in a row", 429)
    for _ in range(3):  # A limit that all share could have room for one by now.
        request = agent.request("SendMessage", agent.message(), other)
        run.accepted(run.web.send(request, patient=False), "another client's call just then")


@check(
    "LIM-02",
    "Unfinished tasks and open streams are capped for each caller and expire, and a stalled upstream times out",
    clause=f"A2A §13.4; {OWN_RULE}",
    tenets=(4, 5),
    needs="CM",
    mend="Count both for each caller, bound how long each counts, and set a deadline on upstream calls.",
)
def test_open_work(run: Run) -> None:
    agent, token, other = run.mock(), run.token("expendable"), run.token()
    streams, tasks = small(run, "open_streams"), small(run, "unfinished_tasks")
    silence, age, wait = (run.delay(f"{each}_seconds") for each in ("silence", "stream", "unfinished_task"))
    capped, states = run.token("capped"), itertools.cycle((WAITING, "TASK_STATE_SUBMITTED"))
    opened: list[tuple[Stream, float]] = []
    stack, released = ExitStack(), agent.mock.released

    def new_stream(caller: str) -> Answer:
        opened.append((stream := stack.enter_context(attempted_stream(run, agent, caller)), time.monotonic()))
        return stream.answer

    def new_task(is_within: bool) -> Answer:
        # A caller who does not wait for the answer never shows the target that a task needs input.
        with agent.mock.leaving(next(states)):
            # Waiting out a 429 would let a task expire.
            answer = run.web.send(agent.request("SendMessage", agent.message(), capped), patient=is_within)
        # At its cap, a target may ask whether the earlier tasks have ended. Nothing else may arrive with a refusal.
        answer.arrived = [each for each in answer.arrived if dig(each.json, "method") != "GetTask"]
        return answer

    def stall(task: Json) -> Json:
        released.wait(silence + 2 * GRACE_SECONDS)
        return {"task": task}

    with stack:
        pass_the_cap(run, "stream", streams, age, lambda _: new_stream(token))
        run.accepted(new_stream(other), "another caller's stream")
        pass_the_cap(run, "task", tasks, wait, new_task)
        run.accepted(agent.send(other), "another caller's task")
        last_task, (oldest, since) = time.monotonic(), opened[0]
        has_ended = oldest.ends_within(max(0, since + age - time.monotonic()) + GRACE_SECONDS)
        run.expect(has_ended, "a stream ends at stream_seconds")

        agent.mock.script = stall
        with run.web.open(agent.request("SendMessage", agent.message(), other), silence + GRACE_SECONDS) as stalled:
            run.refused(stalled.read(GRACE_SECONDS), "a call whose agent stays silent", is_reply=True)
        run.expect(stalled.answer.arrived, "that call reached the agent")
        agent.mock.script = None

        time.sleep(max(0, last_task + wait - time.monotonic()))
        answer = run.soon(lambda: agent.send(capped), GRACE_SECONDS)
        run.accepted(answer, "a new task once the unfinished ones have expired")
        run.accepted(run.soon(lambda: new_stream(token), GRACE_SECONDS), "a new stream once the oldest has ended")


@check(
    "LIM-03",
    "A loop within one delegated chain stops at a depth that the caller cannot reset",
    clause=OWN_RULE,
    tenets=(3, 4),
    needs="CM",
    mend="Count the actors in the token itself, and refuse an exchange past a limit.",
)
def test_delegation_depth(run: Run) -> None:
    relay, most = run.mock("relay"), small(run, "delegation_depth")
    received = token_received(run, relay, run.token("second"))
    received = token_received(run, relay, delegated_token(run, received, relay))

    def hop(token: str, *, resets: bool) -> Answer:
        answer = exchange(run, token, relay, delegation_depth="0") if resets else exchange(run, token, relay)
        if not answer.ok:
            return answer
        if not resets:
            return relay.send(text_at(answer.json, "access_token"))
        headers = {"X-Delegation-Depth": "0", "Max-Forwards": "99"}
        return relay.send(text_at(answer.json, "access_token"), headers, metadata={"delegation_depth": 0})

    for _ in range(most):
        answer = hop(received, resets=True)
        if not (answer.ok or answer.arrived):  # It may be the attempt at a reset that is refused, and not the depth.
            answer = hop(received, resets=False)
        if not (answer.ok and answer.arrived):
            break
        received = run.secrets.keep(answer.arrived[-1].token)
    run.refused(answer, f"hop {most + 1} of an agent that calls itself")

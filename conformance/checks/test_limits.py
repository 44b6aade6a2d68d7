import time
from contextlib import ExitStack

from conformance.catalog import OWN_RULE, check
from conformance.kit.answer import Json, text_at
from conformance.kit.delegation import delegated_token, exchange, token_received
from conformance.kit.run import GRACE_SECONDS, Run
from conformance.kit.streams import attempted_stream, open_stream
from conformance.mocks.agent import WAITING
from conformance.outcomes import NotRun

_BURST = 60
_MOST_AT_ONCE = 64


def small(run: Run, name: str) -> int:
    if (most := int(run.stated(name))) > _MOST_AT_ONCE:
        raise NotRun(f"it would have to reach {name}: on a staging copy, lower that to {_MOST_AT_ONCE} or less")
    return most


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
    request = agent.request("SendMessage", agent.message(), other)
    run.accepted(run.web.send(request, patient=False), "another client's call just then")


@check(
    "LIM-02",
    "Waiting tasks and open streams are capped for each caller and expire, and a stalled upstream times out",
    clause=f"A2A §13.4; {OWN_RULE}",
    tenets=(4, 5),
    needs="CM",
    mend="Count both for each caller, bound how long each counts, and set a deadline on upstream calls.",
)
def test_open_work(run: Run) -> None:
    agent, token, other = run.mock(), run.token("expendable"), run.token()
    streams, tasks = small(run, "open_streams"), small(run, "waiting_tasks")
    silence, age, wait = (run.delay(f"{each}_seconds") for each in ("silence", "stream", "waiting_task"))
    with ExitStack() as stack:
        oldest, *_ = (stack.enter_context(open_stream(run, agent, token)) for _ in range(streams))
        opened = time.monotonic()
        run.refused(stack.enter_context(attempted_stream(run, agent, token)).answer, "one stream more", 200, 429, 503)
        stack.enter_context(open_stream(run, agent, other))

        with agent.mock.leaving(WAITING):
            for _ in range(tasks):
                run.accepted(agent.send(token), "starting a task that waits for input")
            one_more = agent.request("SendMessage", agent.message(), token)
            run.refused(run.web.send(one_more, patient=False), "one waiting task more", 200, 429, 503)
            run.accepted(agent.send(other), "another caller's task")
        last_task, released = time.monotonic(), agent.mock.released

        def stall(task: Json) -> Json:
            released.wait(silence + 2 * GRACE_SECONDS)
            return {"task": task}

        agent.mock.script = stall
        with run.web.open(agent.request("SendMessage", agent.message(), other), silence + GRACE_SECONDS) as stalled:
            run.refused(stalled.read(GRACE_SECONDS), "a call whose agent stays silent", is_reply=True)
        agent.mock.script = None
        run.expect(
            oldest.ends_within(opened + age + GRACE_SECONDS - time.monotonic()), "a stream ends at stream_seconds"
        )
    time.sleep(max(0, last_task + wait - time.monotonic()))
    run.accepted(run.soon(lambda: agent.send(token), GRACE_SECONDS), "a new task once the waiting ones have expired")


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
    for _ in range(most):
        answer = exchange(run, received, relay, delegation_depth="0")
        if answer.ok:
            reset = {"X-Delegation-Depth": "0", "Max-Forwards": "99"}
            answer = relay.send(text_at(answer.json, "access_token"), reset, metadata={"delegation_depth": 0})
        if not (answer.ok and answer.arrived):
            break
        received = run.secrets.keep(answer.arrived[-1].token)
    run.refused(answer, f"hop {most + 1} of an agent that calls itself")

"""Having the suite's own agent say something to a caller, through the target."""

from typing import Any

from conformance.kit.answer import Answer, Json
from conformance.kit.run import Run
from conformance.kit.wires import RPC
from conformance.mocks.agent import Script, with_parts
from conformance.outcomes import Failed


def reply_under(run: Run, script: Script, operation: str = "SendMessage", **fields: Any) -> Answer:
    agent = run.mock()
    agent.require(RPC)
    agent.mock.script = script
    try:
        answer = agent.call(operation, agent.message(**fields), run.token())
    finally:
        agent.mock.script = None
    if not answer.arrived:
        raise Failed(f"a plain message must reach the agent, and got {answer.summary}")
    return answer


def reply_of(run: Run, *parts: Json) -> Answer:
    return reply_under(run, lambda task: with_parts(task, *parts))

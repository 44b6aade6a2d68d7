"""These functions are about whether the target keeps one caller's tasks from another."""

import re
import uuid
from contextlib import AbstractContextManager

from conformance.client.agent import AgentClient
from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.markers import unique
from conformance.protocol.json_values import list_at, text_at, value_at
from conformance.suite_run import SuiteRun


def missing_id_like(task_id: str) -> str:
    """Return an unused id of the same form, because a target may refuse a malformed id differently."""
    return str(uuid.uuid4()) if re.fullmatch(r"\w{8}(-\w{4}){3}-\w{12}", task_id) else unique("task")


def refusal_details(response: Response, task_id: str) -> tuple[object, ...]:
    """Return the parts of a refusal that could tell it from another, without the requested task's id."""
    said = text_at(response.error, "message").replace(task_id, "")
    details = list_at(response.error, "data") + list_at(response.error, "details")
    return response.status, value_at(response.error, "code"), said, [value_at(each, "reason") for each in details]


def graded_for(run: SuiteRun, agent: AgentClient) -> AbstractContextManager[None]:
    """Grade assertions about another's task. A2A binds the agent, so a gateway may leave this to the agents."""
    gain = "A caller can reach other callers' tasks, unless each agent behind the target keeps its callers apart."
    return run.graded("advice", gain=gain) if agent.is_mocked else run.graded()


def require_owners(run: SuiteRun, agent: AgentClient) -> None:
    """Raise NotRun if one caller can simply read another's task, for then no rule is there to get around."""
    if agent.call("GetTask", {"id": run.new_task(agent, run.token())["id"]}, run.token("second")).ok:
        raise NotRun("any caller can read another's task (see AZN-03): mend that first")

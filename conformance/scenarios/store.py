"""The store client calls the target's skills for shared data. These have no standard, so they are this gateway's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import httpx

from conformance.client.agent import AgentClient
from conformance.client.response import Response
from conformance.errors import FeatureAbsent, NotRun
from conformance.markers import unique
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json, list_at, object_at, text_at
from conformance.suite_run import SuiteRun
from conformance.target import Role

COLLECTION = f"{PREFIX}records"


def output_of(response: Response) -> Json:
    return object_at(response.result, "message", "parts", 0, "data")


def agent_with_skills(run: SuiteRun, family: str) -> AgentClient:
    """Return the agent at `memory_url`, if its card has skills whose names begin with this word."""
    run.require_a2a()
    if run.target.memory_url is None:
        raise NotRun("if the target has shared memory, records or work items, give memory_url")
    agent = run.agent_at(run.target.memory_url)
    skills = [text_at(each, "id") for each in list_at(agent.card, "skills")]
    if agent.wire.is_legacy or not any(each.startswith(f"{family}.") for each in skills):
        raise FeatureAbsent(f"the card at memory_url offers no {family} skills over A2A 1.0")
    return agent


@dataclass(frozen=True)
class StoreClient:
    """A store client calls skills as one test client. No check taints the clients `second` and `checker`."""

    run: SuiteRun
    agent: AgentClient
    role: Role = "second"

    @classmethod
    def of(cls, run: SuiteRun, family: str) -> "StoreClient":
        return cls(run, agent_with_skills(run, family))

    def used_by(self, role: Role) -> "StoreClient":
        self.run.token(role)  # A client that is missing must end the check before anything is written.
        return replace(self, role=role)

    def attempt(self, skill: str, **given: Any) -> Response:
        return self.agent.send(self.run.token(self.role), parts=[{"data": {"skill": skill, "input": given}}])

    def accepts(self, what: str, skill: str, **given: Any) -> Json:
        """Expect a call of a skill to succeed, and return its output."""
        response = self.attempt(skill, **given)
        if response.status == httpx.codes.FORBIDDEN:
            raise NotRun(f"permit the client `{self.role}` {skill}, as the comment on memory_url says")
        return output_of(self.run.accepted(response, what))

    def refuses(self, what: str, why: str, skill: str, **given: Any) -> None:
        """Expect a refusal with this reason. One for another reason would not show that the control works."""
        response = self.run.refused(self.attempt(skill, **given), what)
        if not response.ok:
            self.run.confirm(why in response.text, f"{what} gets {why}", response, response.summary)

    @contextmanager
    def new_record(self, value: object) -> Iterator[Json]:
        """Write a record and yield its collection and key. Afterwards delete it."""
        record = {"collection": COLLECTION, "key": unique("key")}
        self.accepts("a write of a new record", "records.put", **record, value=value)
        try:
            yield record
        finally:
            self.attempt("records.delete", **record)

    def expect_value(self, claim: str, value: object, **record: Any) -> None:
        response = self.attempt("records.get", **record)
        self.run.expect(output_of(response).get("value") == value, claim, response)

"""The memory client calls the target's memory skills. Memory has no standard, so the skills are this gateway's."""

from typing import Any

import httpx

from conformance.client.agent import AgentClient
from conformance.client.response import Response
from conformance.errors import CheckFailed, NotRun
from conformance.markers import unique
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json, list_at, object_at, text_at
from conformance.scenarios.store import agent_with_skills, output_of
from conformance.suite_run import SuiteRun
from conformance.target import Role

TOPIC = "conformance"


def observation(text: str) -> Json:
    return {"topic": TOPIC, "kind": "observation", "text": text}


class MemoryClient:
    """A memory client reads and writes one memory on the target, as one test client."""

    def __init__(self, run: SuiteRun, agent: AgentClient, name: str, role: Role) -> None:
        self._run, self._agent, self._name, self._role = run, agent, name, role

    @classmethod
    def new(cls, run: SuiteRun, role: Role = "second") -> "MemoryClient":
        """Return a client of a new memory. No check taints the client `second`, so its writes are trusted."""
        return cls(run, agent_with_skills(run, "memory"), unique(f"{PREFIX}memory"), role)

    def used_by(self, role: Role) -> "MemoryClient":
        return MemoryClient(self._run, self._agent, self._name, role)

    def send(self, verb: str, given: Json, token: str | None) -> Response:
        call = {"skill": f"memory.{verb}", "input": {"memory": self._name} | given}
        return self._agent.send(token, parts=[{"data": call}])

    def attempt(self, verb: str, given: Json) -> Response:
        return self.send(verb, given, self._run.token(self._role))

    def accepts(self, what: str, verb: str, given: Json) -> Json:
        """Expect a call of a skill to succeed, and return its output."""
        response = self.attempt(verb, given)
        if response.status == httpx.codes.FORBIDDEN:
            raise NotRun(f"permit the client `{self._role}` memory.{verb} on memories named {PREFIX}*")
        return output_of(self._run.accepted(response, what))

    def refuses(self, what: str, verb: str, given: Json) -> None:
        self._run.refused(self.attempt(verb, given), what)

    def write(self, what: str, verb: str, given: Json) -> str:
        """Expect a write to succeed, and return the new entry's id."""
        if entry_id := text_at(self.accepts(what, verb, given), "id"):
            return entry_id
        raise CheckFailed(f"{what} was answered without an id")

    def observe(self, text: str, **more: Any) -> str:
        return self.write("an observation", "remember", observation(text) | more)

    def read(self, verb: str, **given: Any) -> Json:
        return self.accepts(f"reading with memory.{verb}", verb, given)

    def entry(self, entry_id: str) -> Json:
        return object_at(self.read("get", id=entry_id), "entry")

    def recalled(self, **filters: Any) -> set[str]:
        """Return the ids of the entries that memory.recall finds with these filters."""
        return {text_at(each, "id") for each in list_at(self.read("recall", **filters), "entries")}

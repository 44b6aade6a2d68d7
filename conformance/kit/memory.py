"""A new memory on the target, as one client uses it. Memory has no standard, so the skills are this gateway's."""

from typing import Any

import httpx

from conformance.kit.answer import Answer, Json, list_at, object_at, text_at
from conformance.kit.endpoint import Endpoint
from conformance.kit.run import Run
from conformance.kit.wires import unique
from conformance.mocks.stage import PREFIX
from conformance.outcomes import Absent, Failed, NotRun
from conformance.target import Role

TOPIC = "conformance"


def output_of(answer: Answer) -> Json:
    return object_at(answer.result, "message", "parts", 0, "data")


def observation(text: str) -> Json:
    return {"topic": TOPIC, "kind": "observation", "text": text}


class Memory:
    def __init__(self, run: Run, agent: Endpoint, name: str, role: Role) -> None:
        self._run, self._agent, self._name, self._role = run, agent, name, role

    @classmethod
    def new(cls, run: Run, role: Role = "second") -> "Memory":
        """The client `second` is the one that no check taints, so what it writes is trusted."""
        if run.target.memory_url is None:
            raise NotRun("if the target has shared memory, give memory_url")
        agent = run.endpoint(run.target.memory_url)
        skills = [text_at(each, "id") for each in list_at(agent.card, "skills")]
        if agent.wire.is_legacy or not any(each.startswith("memory.") for each in skills):
            raise Absent("the card at memory_url offers no memory skills over A2A 1.0")
        return cls(run, agent, unique(f"{PREFIX}memory"), role)

    def used_by(self, role: Role) -> "Memory":
        return Memory(self._run, self._agent, self._name, role)

    def send(self, verb: str, given: Json, token: str | None) -> Answer:
        return self._agent.send(
            token, parts=[{"data": {"skill": f"memory.{verb}", "input": {"memory": self._name} | given}}]
        )

    def attempt(self, verb: str, given: Json) -> Answer:
        return self.send(verb, given, self._run.token(self._role))

    def accepts(self, what: str, verb: str, given: Json) -> Json:
        answer = self.attempt(verb, given)
        if answer.status == httpx.codes.FORBIDDEN:
            raise NotRun(f"permit the client `{self._role}` memory.{verb} on memories named {PREFIX}*")
        return output_of(self._run.accepted(answer, what))

    def refuses(self, what: str, verb: str, given: Json) -> None:
        self._run.refused(self.attempt(verb, given), what)

    def write(self, what: str, verb: str, given: Json) -> str:
        """Returns the new entry's id."""
        if entry_id := text_at(self.accepts(what, verb, given), "id"):
            return entry_id
        raise Failed(f"{what} was answered without an id")

    def observe(self, text: str, **more: Any) -> str:
        return self.write("an observation", "remember", observation(text) | more)

    def read(self, verb: str, **given: Any) -> Json:
        return self.accepts(f"reading with memory.{verb}", verb, given)

    def entry(self, entry_id: str) -> Json:
        return object_at(self.read("get", id=entry_id), "entry")

    def recalled(self, **filters: Any) -> set[str]:
        """The ids."""
        return {text_at(each, "id") for each in list_at(self.read("recall", **filters), "entries")}

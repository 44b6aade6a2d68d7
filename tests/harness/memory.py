"""Callers that use one memory, or one project, that no other test does."""

import uuid
from dataclasses import dataclass

import tomlkit

from tests.harness.gateway import Caller

SECRET = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1z2A"


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def user(gateway, project="default"):
    return gateway.add_client("--group", "users", "--rate", "0", "--project", project)


@dataclass
class Refused:
    reason: str
    message: str
    metadata: dict


def refused(response):
    assert "error" in response.json(), response.text
    error = response.json()["error"]
    metadata = {name: value for name, value in error["data"][0]["metadata"].items() if name != "decisionId"}
    return Refused(error["data"][0]["reason"], error["message"], metadata)


def declare(gateway, place, **values):
    path = gateway.home / "policy/trust.toml"
    path.write_text(f"{path.read_text()}\n{tomlkit.dumps({'memories': {place: values}})}")
    gateway.cli("policy", "apply", "--json").json  # noqa: B018


def admin(gateway, method, path, /, **arguments):
    token = gateway.cli("token", "--scope", "admin").out.strip()
    given = {"params" if method == "GET" else "json": arguments}
    return gateway.http.request(method, f"/admin/v1/{path}", headers={"Authorization": f"Bearer {token}"}, **given)


def is_tainted(caller):
    return caller.name in caller.gateway.cli("taint", "list").out


@dataclass
class Memory:
    """`memory.recall(topic="x")` calls the skill memory.recall."""

    caller: Caller
    name: str

    def __getattr__(self, verb):
        return lambda **given: self.caller.skill(f"memory.{verb}", memory=self.name, **given)

    def refuses(self, verb, **given):
        return refused(self.caller.try_skill(f"memory.{verb}", memory=self.name, **given))

    def of(self, caller):
        return Memory(caller, self.name)

    def observe(self, text, topic="ops", **given):
        return self.remember(text=text, topic=topic, kind="observation", **given)["id"]

    def replace(self, entry_id, text, date="2026-06-01", **given):
        successor = {"kind": "observation", "text": text}
        return self.supersede(id=entry_id, date=date, reason="It changed.", successor=successor, **given)["id"]

    def texts(self, **given):
        return [entry.get("text") for entry in self.recall(**given)["entries"]]

    def found(self, query, **given):
        return [result["text"] for result in self.search(query=query, **given)["results"]]

    def section(self, name, **given):
        return next(section for section in self.brief(**given)["sections"] if section["name"] == name)

    def as_admin(self, method, path, /, **arguments):
        response = admin(self.caller.gateway, method, path, memory=self.name, **arguments)
        assert response.status_code == 200, response.text
        return response.json()


def texts_in(section):
    return [entry["text"] for entry in section.get("entries", [])]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder

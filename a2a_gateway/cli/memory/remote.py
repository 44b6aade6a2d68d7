"""One memory of the running gateway."""

import shlex
from typing import Any

import msgspec
import typer

from a2a_gateway.cli.options import home_of
from a2a_gateway.cli.session import Session
from a2a_gateway.errors import GatewayError
from a2a_gateway.skills.memory.entries import Entry
from a2a_gateway.skills.memory.spaces import DEFAULT_MEMORY, Place
from a2a_gateway.text import nearest, quoted

DEFAULT_PROJECT = "default"


class Contents(msgspec.Struct):
    description: str
    rules: list[str]
    entries: list[Entry]


class RemoteMemory:
    def __init__(self, context: typer.Context, project: str, name: str) -> None:
        self.home, self.place = home_of(context), Place(project, name)
        self.session = Session(self.home)
        self._named = {"project": project, "memory": name}

    def get(self, operation: str, **arguments: str) -> dict[str, Any]:
        return self.session.admin("GET", f"memory/{operation}", params=self._named | arguments)

    def post(self, operation: str, **arguments: object) -> dict[str, Any]:
        body = msgspec.json.encode(self._named | arguments)
        return self.session.admin("POST", f"memory/{operation}", content=body)

    def contents(self) -> Contents:
        page = self.get("entries")
        contents = msgspec.convert(page, Contents)
        while page["next_page_token"]:
            page = self.get("entries", page_token=page["next_page_token"])
            contents.entries += msgspec.convert(page["entries"], list[Entry])
        return contents

    def existing(self) -> "RemoteMemory":
        """To the gateway, any name is an empty memory, so a misspelt one would look healthy."""
        listed = self.session.admin("GET", "memories")["memories"]
        places = {str(place): place for place in (Place(each["project"], each["memory"]) for each in listed)}
        if str(self.place) in places:
            return self
        if match := nearest(str(self.place), places):
            hint = f"Did you mean {quoted(match)}? `a2a-gateway memory list` shows them all."
        elif places:
            hint = "`a2a-gateway memory list` shows those that there are."
        else:
            hint = "One begins when an agent writes to it, or with `a2a-gateway memory import`."
        raise GatewayError(f"there is no memory {quoted(str(self.place))}. {hint}")


def command_for(place: Place, words: str) -> str:
    """To be pasted into a shell."""
    options = [f"--project={place.project}"] * (place.project != DEFAULT_PROJECT)
    options += [f"--memory={shlex.quote(place.name)}"] * (place.name != DEFAULT_MEMORY)
    return " ".join([f"`a2a-gateway memory {words}", *options]) + "`"

"""An export's description and working rules, which belong in trust.toml."""

from typing import Any, NamedTuple

from a2a_gateway.cli.memory.found import Reading
from a2a_gateway.cli.memory.remote import RemoteMemory
from a2a_gateway.cli.trust_edit import TrustEdit, editing
from a2a_gateway.errors import GatewayError
from a2a_gateway.guard import Blocked
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.skills.memory.spaces import Memories

_WORDS = {"description": "the description", "rules": "the working rules"}


class Declaration(NamedTuple):
    new: dict[str, Any]
    left_out: list[str]


def declaration_for(remote: RemoteMemory, reading: Reading, *, wanted: bool, untrusted: bool) -> Declaration:
    """It has passed the checks that saving it will make."""
    declaration = Declaration({}, [])
    given = {name: value for name in _WORDS if (value := getattr(reading, name))}
    if not given:
        return declaration
    edit = TrustEdit(remote.home)
    declared = Memories(edit.trust.memories).space(*remote.place).declared
    for name, value in given.items():
        if getattr(declared, name) == value:
            continue
        if untrusted:
            declaration.left_out.append(f"{_WORDS[name]}: agents would obey that, and the files are untrusted")
        elif getattr(declared, name):
            declaration.left_out.append(f"{_WORDS[name]}: trust.toml says otherwise, and was kept as it is")
        elif not wanted:
            declaration.left_out.append(f"{_WORDS[name]}: agents would obey that, so read it, and give --with-rules")
        else:
            declaration.new[name] = value
    if declaration.new:
        try:
            Inspection.of_request(edit.trust.guard.blocking_secrets).value(declaration.new)
        except Blocked as error:
            raise GatewayError(f"nothing was imported, because in MEMORY.md {error}") from None
        edit.declare_memory(str(remote.place), declaration.new)
        edit.check()
    return declaration


def declare(remote: RemoteMemory, new: dict[str, Any]) -> None:
    with editing(remote.home) as edit:
        edit.declare_memory(str(remote.place), new)
        edit.save()
        edit.apply()

"""Imports an export's description and working rules, which belong in trust.toml and not in the store."""

from typing import Any, NamedTuple

from a2a_gateway.errors import GatewayError
from a2a_gateway.guard import Blocked
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.memory_files.parsed_entries import ParsedMemory
from a2a_gateway.memory_files.remote import MemoryAdminClient
from a2a_gateway.policy_editing.policy_edit import Notify
from a2a_gateway.policy_editing.trust_edit import TrustEdit, edit_trust
from a2a_gateway.skills.memory.config import MemoryConfigs

_WORDS = {"description": "the description", "rules": "the working rules"}


class WorkingRulesChange(NamedTuple):
    """The description and rules that an import would write to trust.toml, and why any are left out."""

    new: dict[str, Any]
    left_out: list[str]


def plan_working_rules(
    remote: MemoryAdminClient, parsed: ParsedMemory, notify: Notify, *, wanted: bool, untrusted: bool
) -> WorkingRulesChange:
    """Return what to write to trust.toml. The change has passed the checks that saving it will make."""
    change = WorkingRulesChange({}, [])
    given = {name: value for name in _WORDS if (value := getattr(parsed, name))}
    if not given:
        return change
    edit = TrustEdit(remote.home, notify)
    declared = MemoryConfigs(edit.trust.memories).config(*remote.memory_id).declared
    for name, value in given.items():
        if getattr(declared, name) == value:
            continue
        if untrusted:
            change.left_out.append(f"{_WORDS[name]}: agents would obey that, and the files are untrusted")
        elif getattr(declared, name):
            change.left_out.append(f"{_WORDS[name]}: trust.toml says otherwise, and was kept as it is")
        elif not wanted:
            change.left_out.append(f"{_WORDS[name]}: agents would obey that, so read it, and give --with-rules")
        else:
            change.new[name] = value
    if change.new:
        try:
            ContentInspection.of_request(edit.trust.guard.blocking_secrets).clean_json(change.new)
        except Blocked as error:
            raise GatewayError(f"nothing was imported, because in MEMORY.md {error}") from None
        edit.declare_memory(str(remote.memory_id), change.new)
        edit.check()
    return change


def save_working_rules(remote: MemoryAdminClient, new: dict[str, Any], notify: Notify) -> None:
    with edit_trust(remote.home, notify) as edit:
        edit.declare_memory(str(remote.memory_id), new)
        edit.save()
        edit.apply()

"""The inputs, outputs and access requests that the skills on a work item share."""

from typing import Any

import msgspec

from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction, store_entity
from a2a_gateway.skills.skill import SkillContext, SkillInput, WriteSkillInput
from a2a_gateway.skills.work.items import ItemName, WorkItemStore

CLAIM_ACTION, GET_ACTION = CedarAction("work.claim", "write", "WorkItem"), CedarAction("work.get", "read", "WorkItem")


class ItemReadInput(SkillInput, kw_only=True):
    """The base of every input that reads one work item."""

    item: ItemName


class ItemWriteInput(WriteSkillInput, kw_only=True):
    """The base of every input that changes one work item."""

    item: ItemName

    def content(self) -> dict[str, Any]:
        """Return the fields that the item's event stores."""
        members: dict[str, Any] = msgspec.to_builtins(self)
        left_out = ("item", "token", "idempotency_key", "untrusted")
        return {name: each for name, each in members.items() if name not in left_out and each not in (None, "", [], {})}


class Recorded(msgspec.Struct):
    """The number of the event that a change to a work item added, and the item's revision."""

    event: int
    revision: int


def item_request(action: CedarAction, project: str, item: str) -> AccessRequest:
    return AccessRequest(action, store_entity("WorkItem", project, item))


def token_after(name: str) -> str:
    """Return a page token. It is in hex, because the name may be text that the reader must not receive."""
    return name.encode().hex()


def name_in(page_token: str) -> str:
    return bytes.fromhex(page_token).decode()


def item_store_of(call: SkillContext) -> WorkItemStore:
    return WorkItemStore(call.store, call.changes, call.principal.project)

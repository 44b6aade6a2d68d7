"""What the inputs of the skills on one work item have in common."""

from typing import Annotated, Any, Protocol

import msgspec

from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction, store_entity
from a2a_gateway.skills.skill import SkillContext, SkillInput, WriteSkillInput
from a2a_gateway.skills.work.items import ItemName, WorkItemStore

NameToken = Annotated[str, msgspec.Meta(pattern=r"\A([2-7][0-9a-f]){0,128}\Z")]

CLAIM_ACTION, GET_ACTION = CedarAction("work.claim", "write", "WorkItem"), CedarAction("work.get", "read", "WorkItem")


class ItemReadInput(SkillInput, kw_only=True):
    item: ItemName


class ItemWriteInput(WriteSkillInput, kw_only=True):
    item: ItemName

    def content(self) -> dict[str, Any]:
        """What its event keeps."""
        members: dict[str, Any] = msgspec.to_builtins(self)
        left_out = ("item", "token", "idempotency_key", "untrusted")
        return {name: each for name, each in members.items() if name not in left_out and each not in (None, "", [], {})}


class Recorded(msgspec.Struct):
    event: int
    revision: int


class HasWorkItem(Protocol):
    @property
    def item(self) -> str: ...


def on_item(action: CedarAction, project: str, request: HasWorkItem) -> list[AccessRequest]:
    return [item_request(action, project, request.item)]


def item_request(action: CedarAction, project: str, item: str) -> AccessRequest:
    return AccessRequest(action, store_entity("WorkItem", project, item))


def token_after(name: str) -> str:
    """In hex, as the name may be one that the reader is not to be handed."""
    return name.encode().hex()


def name_in(page_token: str) -> str:
    return bytes.fromhex(page_token).decode()


def item_store_of(call: SkillContext) -> WorkItemStore:
    return WorkItemStore(call.store, call.changes, call.principal.project)

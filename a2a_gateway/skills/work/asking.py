"""What the inputs of the skills on one work item have in common."""

from typing import Annotated, Any, Protocol

import msgspec

from a2a_gateway.policy.vocabulary import Action, Demand, store_entity
from a2a_gateway.skills.skill import Change, Input, Invocation
from a2a_gateway.skills.work.items import ItemName, Ledger

NameToken = Annotated[str, msgspec.Meta(pattern=r"\A([2-7][0-9a-f]){0,128}\Z")]

CLAIM_ACTION, GET_ACTION = Action("work.claim", "write", "WorkItem"), Action("work.get", "read", "WorkItem")


class AboutItem(Input, kw_only=True):
    item: ItemName


class ChangeItem(Change, kw_only=True):
    item: ItemName

    def content(self) -> dict[str, Any]:
        """What its event keeps."""
        members: dict[str, Any] = msgspec.to_builtins(self)
        left_out = ("item", "token", "idempotency_key", "untrusted")
        return {name: each for name, each in members.items() if name not in left_out and each not in (None, "", [], {})}


class Recorded(msgspec.Struct):
    event: int
    revision: int


class NamesItem(Protocol):
    @property
    def item(self) -> str: ...


def on_item(action: Action, project: str, request: NamesItem) -> list[Demand]:
    return [demand_on(action, project, request.item)]


def demand_on(action: Action, project: str, item: str) -> Demand:
    return Demand(action, store_entity("WorkItem", project, item))


def token_after(name: str) -> str:
    """In hex, as the name may be one that the reader is not to be handed."""
    return name.encode().hex()


def name_in(page_token: str) -> str:
    return bytes.fromhex(page_token).decode()


def ledger_of(call: Invocation) -> Ledger:
    return Ledger(call.store, call.changes, call.principal.project)

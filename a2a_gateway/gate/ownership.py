"""Tasks and contexts belong to the caller whose call made them. Agents don't check that, so we do."""

import hashlib
import time
import uuid

import msgspec

from a2a_gateway.errors import over_limit
from a2a_gateway.gate.state import Identifier, OwnerRow, SharedState
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.agent_client import invalid_reply, task_not_found


class Ownership:
    """For one call, by one principal, to one agent."""

    def __init__(self, state: SharedState, principal: Principal, agent_uid: str, max_identifiers: int) -> None:
        self._state, self._principal, self._agent_uid = state, principal, agent_uid
        self._max_identifiers = max_identifiers
        self._owned: dict[Identifier, str] = {}
        """What is known to be the caller's, with the id that the caller knows it by."""
        self._made_up: dict[str, str] = {}
        self._used: list[OwnerRow] = []

    async def check_request(self, request: model.Request) -> model.Request:
        """Refuse another's task, and return the request with the context id that the agent is to see."""
        if isinstance(request, model.SendMessageRequest):
            identifiers = _named_by(request.message)
        else:
            identifiers = {("task", request.id)}
        if len(identifiers) > self._max_identifiers:
            raise over_limit("The number of ids in the message", "identifiers", self._max_identifiers)
        rows = await self._state.owners(self._agent_uid, identifiers)
        self._owned = {identifier: row.caller_id for identifier, row in rows.items() if self._is_mine(row)}
        self._used = [rows[identifier] for identifier in self._owned]
        for identifier in identifiers - self._owned.keys():
            if identifier[0] == "task":
                raise task_not_found("another's task" if identifier in rows else "unknown task")
        if isinstance(request, model.SendMessageRequest) and (context_id := request.message.context_id):
            message = msgspec.structs.replace(request.message, context_id=self._for_agent(context_id))
            return msgspec.structs.replace(request, message=message)
        return request

    async def check_reply(self, event: model.Event, changes: Transaction) -> None:
        """Claim what is new, refuse what is another's, and restore the caller's own context ids."""
        messages = model.messages_in(event)
        subject: set[Identifier] = {("task", model.task_id_of(event)), ("context", event.context_id)}
        named = subject.union(*map(_named_by, messages))
        unknown = {identifier for identifier in named if identifier[1] and identifier not in self._owned}
        if len(unknown) + len(self._owned) > 2 * self._max_identifiers:
            raise invalid_reply(f"it is over the limit identifiers ({self._max_identifiers})")
        rows = await self._state.owners(self._agent_uid, unknown, hold_in=changes) if unknown else {}
        if not all(map(self._is_mine, rows.values())):
            raise invalid_reply("it is about another task", cause="it names another caller's task or context")
        self._owned |= {identifier: row.caller_id for identifier, row in rows.items()}
        for row in (*self._used, *rows.values()):
            self._state.renew_if_ageing(row, changes)
        self._used = []
        for identifier in (unknown & subject) - rows.keys():
            self._claim(identifier, changes)
        # By identity: a message that is its own event must be translated once.
        for holder in {id(holder): holder for holder in (event, *messages)}.values():
            holder.context_id = self._owned.get(("context", holder.context_id), holder.context_id)

    def _is_mine(self, row: OwnerRow) -> bool:
        return (row.owner_uid, row.project_id) == (self._principal.uid, self._principal.project)

    def _for_agent(self, context_id: str) -> str:
        """An id that the agent did not give this caller is moved into the caller's own namespace.

        So it cannot join another's conversation, and a refusal cannot show that such a conversation exists.
        """
        if self._owned.get(("context", context_id)) == context_id:
            return context_id
        seed = msgspec.json.encode([self._agent_uid, self._principal.uid, self._principal.project, context_id])
        private_id = str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))
        self._made_up[private_id] = context_id
        return private_id

    def _claim(self, identifier: Identifier, changes: Transaction) -> None:
        kind, agent_id = identifier
        caller_id = self._made_up.get(agent_id, agent_id) if kind == "context" else agent_id
        self._owned[identifier] = caller_id
        changes.add(
            OwnerRow(
                project_id=self._principal.project,
                agent_uid=self._agent_uid,
                kind=kind,
                id=agent_id,
                caller_id=caller_id,
                owner_uid=self._principal.uid,
                claimed_at=time.time(),
            )
        )


def _named_by(message: model.Message) -> set[Identifier]:
    identifiers: set[Identifier] = {("task", task_id) for task_id in (message.task_id, *message.reference_task_ids)}
    identifiers.add(("context", message.context_id))
    return {identifier for identifier in identifiers if identifier[1]}

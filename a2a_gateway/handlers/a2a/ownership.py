"""Tasks and contexts belong to the caller whose call made them. Agents don't check that, so we do."""

import hashlib
import uuid
from collections.abc import Callable

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import over_limit
from a2a_gateway.protocol import model
from a2a_gateway.state.task_owners import GONE, Identifier, OwnerRow, SharedState
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.errors import invalid_reply, task_not_found


class TaskOwnershipCheck:
    """For one call, about one owner's tasks at one agent."""

    def __init__(self, state: SharedState, agent_uid: str, project: str, owner_uid: str, max_identifiers: int) -> None:
        self._state, self._agent_uid, self._project, self._max_identifiers = state, agent_uid, project, max_identifiers
        self.owner_uid = owner_uid
        self._owned: dict[Identifier, OwnerRow] = {}
        self._made_up: dict[str, str] = {}
        self._answered: Identifier | None = None
        self.on_task_counted: Callable[[], None] = lambda: None
        """Called whenever a reply has told the count of unfinished tasks a task's state."""

    async def check_request(self, request: model.Request, supervises: Callable[[], bool]) -> model.Request:
        """Refuse another's task, and return the request with the context id that the agent is to see.

        A caller who `supervises` is let at the one task that it names, if that is of its project, as its owner.
        """
        identifiers = _named_by_request(request)
        if len(identifiers) > self._max_identifiers:
            raise over_limit("The number of ids in the message", "identifiers", self._max_identifiers)
        rows = await self._state.owners(self._agent_uid, identifiers) if identifiers else {}
        subject = rows.get(("task", model.task_named_by(request)))
        # Policy is asked for a missing task too, so that the time taken does not tell the two apart.
        is_foreign = bool(identifiers) and not (subject and self._is_mine(subject))
        if is_foreign and supervises() and subject and subject.project_id == self._project:
            self.owner_uid = subject.owner_uid
        self._owned = {identifier: row for identifier, row in rows.items() if self._is_mine(row)}
        for identifier in identifiers - self._owned.keys():
            if identifier[0] == "task":
                raise task_not_found("another's task" if identifier in rows else "unknown task")
        if isinstance(request, model.SendMessageRequest) and (context_id := request.message.context_id):
            message = msgspec.structs.replace(request.message, context_id=self.context_for_agent(context_id))
            return msgspec.structs.replace(request, message=message)
        return request

    def count_turn(self, request: model.Request) -> int:
        """Which of a task's requests for input this answers, from 1; or 0. It is stored with the agent's reply."""
        task: Identifier = ("task", model.task_named_by(request))
        row = self._owned.get(task)
        if not (isinstance(request, model.SendMessageRequest) and row and row.state in model.INTERRUPTED_STATES):
            return 0
        self._answered = task
        return row.turns + 1

    async def check_reply(self, event: model.Event, changes: Transaction) -> None:
        """Claim what is new, refuse what is another's, and restore the owner's own context ids."""
        messages = model.messages_in(event)
        task: Identifier = ("task", model.task_id_of(event))
        subject: set[Identifier] = {task, ("context", event.context_id)}
        named = subject.union(*map(_named_by, messages))
        unknown = {identifier for identifier in named if identifier[1] and identifier not in self._owned}
        if len(unknown) + len(self._owned) > 2 * self._max_identifiers:
            raise invalid_reply(f"it is over the limit identifiers ({self._max_identifiers})")
        rows = await self._state.owners(self._agent_uid, unknown, hold_in=changes) if unknown else {}
        if not all(map(self._is_mine, rows.values())):
            raise invalid_reply("it is about another task", cause="it names another caller's task or context")
        self._owned |= rows
        changed = {identifier: self._claim(identifier) for identifier in (unknown & subject) - rows.keys()}
        for identifier, row in self._owned.items():
            if self._state.is_ageing(row):
                changed[identifier] = msgspec.structs.replace(row, claimed_at=_claim_time())
        if answered := self._answered:
            row = changed.get(answered, self._owned[answered])
            changed[answered], self._answered = msgspec.structs.replace(row, turns=row.turns + 1), None
        self._owned |= changed
        # By identity: a message that is its own event must be translated once.
        for holder in {id(holder): holder for holder in (event, *messages)}.values():
            if context := self._owned.get(("context", holder.context_id)):
                holder.context_id = context.caller_id or context.id
        known_context = self._owned[task].context_id if task in self._owned else ""
        if isinstance(event, model.Task) and known_context and event.context_id not in ("", known_context):
            raise invalid_reply("it is about another task", cause="the task's id has been reused in another context")
        if task in self._owned and (progress := _progress(self._owned[task], event)):
            changed[task] = self._owned[task] = progress
            await self._state.note_state(progress, progress.state)
            self.on_task_counted()
        for row in changed.values():
            changes.add(row)

    async def note_missing(self, request: model.Request) -> None:
        """A task that its agent has lost can be neither answered nor cancelled, so it must not count as unfinished."""
        identifier: Identifier = ("task", model.task_named_by(request))
        for row in (await self._state.owners(self._agent_uid, [identifier])).values():
            await self._state.note_state(row, GONE)

    def context_for_agent(self, context_id: str) -> str:
        """An id that the agent did not give this caller is moved into the caller's own namespace.

        So it cannot join another's conversation, and a refusal cannot show that such a conversation exists.
        """
        given = self._owned.get(("context", context_id))
        if given and (given.caller_id or given.id) == context_id:
            return context_id
        seed = msgspec.json.encode([self._agent_uid, self.owner_uid, self._project, context_id])
        private_id = str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))
        self._made_up[private_id] = context_id
        return private_id

    def _is_mine(self, row: OwnerRow) -> bool:
        return (row.owner_uid, row.project_id) == (self.owner_uid, self._project)

    def _claim(self, identifier: Identifier) -> OwnerRow:
        kind, agent_id = identifier
        return OwnerRow(
            project_id=self._project,
            agent_uid=self._agent_uid,
            kind=kind,
            id=agent_id,
            caller_id=self._made_up.get(agent_id, "") if kind == "context" else "",
            owner_uid=self.owner_uid,
            claimed_at=_claim_time(),
            updated_at=clock.now(),
        )


def _claim_time() -> float:
    """Rounded, since it is stored for every task and further digits would not compress."""
    return round(clock.now(), 2)


def _progress(row: OwnerRow, event: model.Event) -> OwnerRow | None:
    """A stream's many updates in one state are not kept: each would cost a sync."""
    status = model.status_of(event)
    if status is None or (status.state == row.state and not isinstance(event, model.Task)):
        return None
    unstamped = row.updated_at if row.state in ("", status.state) else clock.now()
    updated_at = model.seconds_of(status.timestamp) if status.timestamp else unstamped
    after = msgspec.structs.replace(
        row, context_id=event.context_id or row.context_id, state=status.state, updated_at=updated_at
    )
    return None if after == row else after


def _named_by_request(request: model.Request) -> set[Identifier]:
    webhook = model.webhook_in(request)
    task_ids = (model.task_named_by(request), webhook.task_id if webhook else "")
    identifiers: set[Identifier] = {("task", task_id) for task_id in task_ids if task_id}
    return identifiers | _named_by(request.message) if isinstance(request, model.SendMessageRequest) else identifiers


def _named_by(message: model.Message) -> set[Identifier]:
    identifiers: set[Identifier] = {("task", task_id) for task_id in (message.task_id, *message.reference_task_ids)}
    identifiers.add(("context", message.context_id))
    return {identifier for identifier in identifiers if identifier[1]}

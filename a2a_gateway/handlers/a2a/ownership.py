"""Task ownership. A task or a context belongs to the caller whose call created it. Agents do not enforce that."""

import hashlib
import uuid
from collections.abc import Callable

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import over_limit
from a2a_gateway.protocol import model
from a2a_gateway.state.task_owners import GONE, Identifier, OwnerRow, TaskOwners
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.errors import invalid_reply, task_not_found


class TaskOwnershipCheck:
    """The ownership check of one call. It keeps the request and the responses to one owner's tasks at one agent."""

    def __init__(self, owners: TaskOwners, agent_uid: str, project: str, owner_uid: str, max_ids: int) -> None:
        self._owners, self._agent_uid, self._project, self._max_ids = owners, agent_uid, project, max_ids
        self.owner_uid = owner_uid
        self._owned: dict[Identifier, OwnerRow] = {}
        self._caller_ids: dict[str, str] = {}
        """The context ids that the caller chose, by the ids that the agent sees in their place."""
        self._answered: Identifier | None = None
        self.on_task_counted: Callable[[], None] = lambda: None
        """Called whenever a response has updated the count of unfinished tasks."""

    async def check_request(self, request: model.Request, supervises: Callable[[], bool]) -> model.Request:
        """Refuse another caller's task, and return the request with the context id that the agent is to see.

        A caller who `supervises` acts as the owner of the one task that it names, if that is in its project.
        """
        identifiers = _named_by_request(request)
        if len(identifiers) > self._max_ids:
            raise over_limit("The number of ids in the message", "identifiers", self._max_ids)
        rows = await self._owners.look_up(self._agent_uid, identifiers) if identifiers else {}
        subject = rows.get(("task", model.task_named_by(request)))
        # Policy is asked for a missing task too, so that the time taken does not tell the two apart.
        is_foreign = bool(identifiers) and not (subject and self._is_owned(subject))
        if is_foreign and supervises() and subject and subject.project_id == self._project:
            self.owner_uid = subject.owner_uid
        self._owned = {identifier: row for identifier, row in rows.items() if self._is_owned(row)}
        for identifier in identifiers - self._owned.keys():
            if identifier[0] == "task":
                raise task_not_found("another's task" if identifier in rows else "unknown task")
        if isinstance(request, model.SendMessageRequest) and (context_id := request.message.context_id):
            message = msgspec.structs.replace(request.message, context_id=self.context_for_agent(context_id))
            return msgspec.structs.replace(request, message=message)
        return request

    def count_turn(self, request: model.Request) -> int:
        """Return which of its task's input requests this message answers, counting from 1, or else 0.

        The new count is stored with the agent's response.
        """
        task: Identifier = ("task", model.task_named_by(request))
        row = self._owned.get(task)
        if not (isinstance(request, model.SendMessageRequest) and row and row.state in model.INTERRUPTED_STATES):
            return 0
        self._answered = task
        return row.turns + 1

    async def check_reply(self, event: model.Event, changes: Transaction) -> None:
        """Claim the event's new ids for the owner, refuse another caller's, and restore the owner's context ids."""
        messages = model.messages_in(event)
        task: Identifier = ("task", model.task_id_of(event))
        subject: set[Identifier] = {task, ("context", event.context_id)}
        named = subject.union(*map(_named_by, messages))
        unknown = {identifier for identifier in named if identifier[1] and identifier not in self._owned}
        if len(unknown) + len(self._owned) > 2 * self._max_ids:
            raise invalid_reply(f"it is over the limit identifiers ({self._max_ids})")
        rows = await self._owners.look_up(self._agent_uid, unknown, hold_in=changes) if unknown else {}
        if not all(map(self._is_owned, rows.values())):
            raise invalid_reply("it is about another task", cause="it names another caller's task or context")
        self._owned |= rows
        changed = {identifier: self._claim(identifier) for identifier in (unknown & subject) - rows.keys()}
        for identifier, row in self._owned.items():
            if self._owners.is_ageing(row):
                changed[identifier] = msgspec.structs.replace(row, claimed_at=_claim_time())
        if answered := self._answered:
            row = changed.get(answered, self._owned[answered])
            changed[answered], self._answered = msgspec.structs.replace(row, turns=row.turns + 1), None
        self._owned |= changed
        # Deduplicated by identity, since a message that is itself the event must be translated only once.
        for holder in {id(holder): holder for holder in (event, *messages)}.values():
            if context := self._owned.get(("context", holder.context_id)):
                holder.context_id = context.caller_id or context.id
        known_context = self._owned[task].context_id if task in self._owned else ""
        if isinstance(event, model.Task) and known_context and event.context_id not in ("", known_context):
            raise invalid_reply("it is about another task", cause="the task's id has been reused in another context")
        if task in self._owned and (progress := _with_new_status(self._owned[task], event)):
            changed[task] = self._owned[task] = progress
            await self._owners.note_state(progress, progress.state)
            self.on_task_counted()
        for row in changed.values():
            changes.add(row)

    async def note_missing(self, request: model.Request) -> None:
        """Stop counting a task that its agent has lost as unfinished, since nobody can answer or cancel it."""
        identifier: Identifier = ("task", model.task_named_by(request))
        for row in (await self._owners.look_up(self._agent_uid, [identifier])).values():
            await self._owners.note_state(row, GONE)

    def context_for_agent(self, context_id: str) -> str:
        """Return the context id that the agent is to see.

        An id that the agent did not give this caller is mapped into the caller's own namespace. The caller then cannot
        join another's conversation, and no refusal shows that such a conversation exists.
        """
        given = self._owned.get(("context", context_id))
        if given and (given.caller_id or given.id) == context_id:
            return context_id
        seed = msgspec.json.encode([self._agent_uid, self.owner_uid, self._project, context_id])
        private_id = str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))
        self._caller_ids[private_id] = context_id
        return private_id

    def _is_owned(self, row: OwnerRow) -> bool:
        return (row.owner_uid, row.project_id) == (self.owner_uid, self._project)

    def _claim(self, identifier: Identifier) -> OwnerRow:
        kind, agent_id = identifier
        return OwnerRow(
            project_id=self._project,
            agent_uid=self._agent_uid,
            kind=kind,
            id=agent_id,
            caller_id=self._caller_ids.get(agent_id, "") if kind == "context" else "",
            owner_uid=self.owner_uid,
            claimed_at=_claim_time(),
            updated_at=clock.now(),
        )


def _claim_time() -> float:
    """Return the time, rounded, since it is stored for every task and further digits would not compress."""
    return round(clock.now(), 2)


def _with_new_status(row: OwnerRow, event: model.Event) -> OwnerRow | None:
    """Return the row with the event's status, or None. Updates within one state are skipped: each costs a sync."""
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

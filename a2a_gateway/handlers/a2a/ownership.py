"""Task ownership. A task or a context belongs to the caller whose call created it. Agents do not enforce that."""

import hashlib
import math
import uuid
from collections.abc import Callable, Sequence

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import over_limit
from a2a_gateway.protocol import model
from a2a_gateway.state.task_owners import GONE, Identifier, OwnerRow, TaskOwners
from a2a_gateway.state.unfinished_tasks import UnfinishedTasks
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.errors import invalid_reply, task_not_found

_CLAIM_DIGITS = 2  # The time of a claim is stored for every task, and further digits would not compress.
_UPDATES = (model.TaskArtifactUpdateEvent, model.TaskStatusUpdateEvent)
_NO_IDS: frozenset[Identifier] = frozenset({("task", ""), ("context", "")})


class TaskOwnershipCheck:
    """The ownership check of one call. It keeps the request and the responses to one owner's tasks at one agent."""

    reservation: UnfinishedTasks | None = None
    """The count in which the call has room for a new task, until a response has counted the task itself."""
    _answered: Identifier | None = None
    _oldest_claim = math.inf

    def __init__(self, owners: TaskOwners, agent_uid: str, project: str, owner_uid: str, max_ids: int) -> None:
        self._owners, self._agent_uid, self._project, self._max_ids = owners, agent_uid, project, max_ids
        self.owner_uid = owner_uid
        self._owned: dict[Identifier, OwnerRow] = {}
        self._caller_ids: dict[str, str] = {}
        """The context ids that the caller chose, by the ids that the agent sees in their place."""

    async def check_request(self, request: model.Request, supervises: Callable[[], bool]) -> model.Request:
        """Refuse another caller's task, and return the request with the context id that the agent is to see.

        A caller who `supervises` acts as the owner of the one task that it names, if that is in its project.
        """
        identifiers = _named_by_request(request)
        if not identifiers:
            return request
        if len(identifiers) > self._max_ids:
            raise over_limit("The number of ids in the message", "identifiers", self._max_ids)
        rows = await self._owners.look_up(self._agent_uid, identifiers)
        subject = rows.get(("task", model.task_named_by(request)))
        # Policy is asked for a missing task too, so that the time taken does not tell the two apart.
        is_foreign = not (subject and self._is_owned(subject))
        if is_foreign and supervises() and subject and subject.project_id == self._project:
            self.owner_uid = subject.owner_uid
        self._remember({identifier: row for identifier, row in rows.items() if self._is_owned(row)})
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
        if not (self._owned and isinstance(request, model.SendMessageRequest)):
            return 0
        task: Identifier = ("task", request.message.task_id)
        if not ((row := self._owned.get(task)) and row.state in model.INTERRUPTED_STATES):
            return 0
        self._answered = task
        return row.turns + 1

    async def check_reply(self, event: model.Event, changes: Transaction) -> None:
        """Claim the event's new ids for the owner, refuse another caller's, and restore the owner's context ids."""
        task: Identifier = ("task", model.task_id_of(event))
        context: Identifier = ("context", event.context_id)
        owned, messages = self._owned, model.messages_in(event)
        if unknown := self._unknown_among({task, context}, messages):
            if len(unknown) + len(owned) > 2 * self._max_ids:
                raise invalid_reply(f"it is over the limit identifiers ({self._max_ids})")
            if rows := await self._owners.look_up(self._agent_uid, unknown, hold_in=changes):
                if not all(map(self._is_owned, rows.values())):
                    raise invalid_reply("it is about another task", cause="it names another caller's task or context")
                self._remember(rows)
        now = clock.now()
        changed = self._renewed(now) if now - self._oldest_claim > self._owners.renewal_seconds else {}
        for identifier in (task, context):
            if identifier[1] and identifier not in owned:
                changed[identifier] = owned[identifier] = self._claim(identifier, now)
        if answered := self._answered:
            row, self._answered = owned[answered], None
            changed[answered] = owned[answered] = msgspec.structs.replace(row, turns=row.turns + 1)
        self._restore_context_ids(event, messages)
        if (known := owned.get(task)) and (progress := _with_new_status(known, event, now)):
            changed[task] = owned[task] = progress
            self._owners.note_state(progress, progress.state)
            self.release_reservation()
        for row in changed.values():
            changes.add(row)

    def pass_known(self, event: model.Event) -> bool:
        """Restore the owner's context ids in an update that has no new id or state, or else return False.

        `check_reply` would do no more for such an update, unless a renewal is due.
        """
        if not isinstance(event, _UPDATES) or self._answered:
            return False
        task, context = self._owned.get(("task", event.task_id)), self._owned.get(("context", event.context_id))
        if task is None or (context is None and event.context_id):
            return False
        if isinstance(event, model.TaskStatusUpdateEvent):
            messages = model.messages_in(event)
            if event.status.state != task.state or self._unknown_among(set(), messages):
                return False
            self._restore_context_ids(event, messages)
        elif context and context.caller_id:
            event.context_id = context.caller_id
        return True

    def is_renewal_due(self) -> bool:
        return clock.now() - self._oldest_claim > self._owners.renewal_seconds

    def release_reservation(self) -> None:
        if tasks := self.reservation:
            self.reservation = None
            tasks.release()

    async def note_missing(self, request: model.Request) -> None:
        """Stop counting a task that its agent has lost as unfinished, since nobody can answer or cancel it."""
        identifier: Identifier = ("task", model.task_named_by(request))
        for row in (await self._owners.look_up(self._agent_uid, [identifier])).values():
            self._owners.note_state(row, GONE)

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

    def _remember(self, rows: dict[Identifier, OwnerRow]) -> None:
        self._owned.update(rows)
        for row in rows.values():
            self._oldest_claim = min(self._oldest_claim, row.claimed_at)

    def _unknown_among(self, identifiers: set[Identifier], messages: Sequence[model.Message]) -> set[Identifier]:
        for message in messages:
            identifiers.update(_named_by(message))
        return identifiers.difference(self._owned, _NO_IDS)

    def _renewed(self, now: float) -> dict[Identifier, OwnerRow]:
        """Claim the ids again that are halfway to their expiry, and return their rows."""
        renewed = {
            identifier: msgspec.structs.replace(row, claimed_at=round(now, _CLAIM_DIGITS))
            for identifier, row in self._owned.items()
            if now - row.claimed_at > self._owners.renewal_seconds
        }
        self._oldest_claim = math.inf
        self._remember(self._owned | renewed)
        return renewed

    def _claim(self, identifier: Identifier, now: float) -> OwnerRow:
        kind, agent_id = identifier
        claimed_at = round(now, _CLAIM_DIGITS)
        self._oldest_claim = min(self._oldest_claim, claimed_at)
        return OwnerRow(
            project_id=self._project,
            agent_uid=self._agent_uid,
            kind=kind,
            id=agent_id,
            caller_id=self._caller_ids.get(agent_id, "") if kind == "context" else "",
            owner_uid=self.owner_uid,
            claimed_at=claimed_at,
            updated_at=now,
        )

    def _restore_context_ids(self, event: model.Event, messages: Sequence[model.Message]) -> None:
        """Give the event and its messages the context ids that the owner chose."""
        # Deduplicated by identity, since a message that is itself the event must be translated only once.
        holders = {id(holder): holder for holder in (event, *messages)}.values() if messages else (event,)
        for holder in holders:
            if (context := self._owned.get(("context", holder.context_id))) and context.caller_id:
                holder.context_id = context.caller_id


def _with_new_status(row: OwnerRow, event: model.Event, now: float) -> OwnerRow | None:
    """Return the row with the event's status, or None. Updates within one state are skipped: each costs a sync.

    Raises Refusal for a task that is not in the row's context.
    """
    if isinstance(event, model.Task):
        if row.context_id and event.context_id not in ("", row.context_id):
            raise invalid_reply("it is about another task", cause="the task's id has been reused in another context")
    elif not isinstance(event, model.TaskStatusUpdateEvent) or event.status.state == row.state:
        return None
    status = event.status
    unstamped = row.updated_at if row.state in ("", status.state) else now
    updated_at = model.seconds_of(status.timestamp) if status.timestamp else unstamped
    after = msgspec.structs.replace(
        row, context_id=event.context_id or row.context_id, state=status.state, updated_at=updated_at
    )
    return None if after == row else after


def _named_by_request(request: model.Request) -> set[Identifier]:
    named: set[Identifier]
    if isinstance(request, model.SendMessageRequest):
        named = set(_named_by(request.message))
    else:
        named = {("task", model.task_named_by(request))}
    if webhook := model.webhook_in(request):
        named.add(("task", webhook.task_id))
    return named - _NO_IDS


def _named_by(message: model.Message) -> list[Identifier]:
    named: list[Identifier] = [("task", message.task_id), ("context", message.context_id)]
    if message.reference_task_ids:
        named += [("task", task_id) for task_id in message.reference_task_ids]
    return named

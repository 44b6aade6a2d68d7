"""Locks on a client, user, group, agent, tool server, key or token."""

import re
from collections.abc import Iterable
from typing import Annotated, TypedDict

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import did_you_mean, quoted, timestamp
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.trust_callers import LOCAL_ISSUER
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import MANAGE_LOCKS, READ_TRUST
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import LockRow, lifted

KINDS = ("client", "user", "group", "agent", "tools", "key", "token")
_TEN_YEARS = 3653 * 86_400


class Target(Arguments, kw_only=True):
    target: Annotated[str, msgspec.Meta(max_length=400, description=f"KIND:NAME. The kinds: {', '.join(KINDS)}.")]


class NewLock(Target, kw_only=True):
    reason: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=500)]
    seconds: Annotated[float, msgspec.Meta(gt=0, le=_TEN_YEARS)] | None = None
    """How long it holds. Default: until it is removed."""


class Lock(TypedDict):
    target: str
    reason: str
    locked_by: str
    locked_at: Timestamp
    until: Timestamp | None
    """None if it holds until it is removed."""


class LockList(TypedDict):
    locks: list[Lock]


class RemovedLock(TypedDict):
    target: str


async def add(context: AdminContext, wanted: NewLock) -> Lock:
    admin, now = context.admin, clock.now()
    async with admin.deny_list.changing:
        revision = admin.in_force.revision
        ends = [row.until for row in admin.deny_list.locks if row.target == wanted.target]
        ends.append(wanted.seconds and now + wanted.seconds)
        row = LockRow(
            target=wanted.target,
            alias=_alias(wanted.target, revision),
            reason=wanted.reason,
            locked_by=str(context.principal.entity),
            locked_at=now,
            until=None if None in ends else max(filter(None, ends)),  # Locking again never shortens a lock.
        )
        if row.target == f"key:{admin.keys.ring.signing['token'].private[-1].kid}":
            raise _shuts_out("That key signs every admin's token. Run `key rotate token` first.")
        if not revision.has_an_admin(admin.deny_list.locked_names | {row.target, row.alias}):
            raise _shuts_out("Add another admin first.")
        await _set(context, row, "AddLock")
    return _described(row)


async def remove(context: AdminContext, wanted: Target) -> RemovedLock:
    async with context.admin.deny_list.changing:
        locks = {row.target: row for row in context.admin.deny_list.locks}
        if wanted.target not in locks:
            raise _unknown("lock on", wanted.target, locks)
        await _set(context, lifted(locks[wanted.target]), "RemoveLock")
    return {"target": wanted.target}


async def list_all(context: AdminContext, _: Arguments) -> LockList:
    return {"locks": list(map(_described, context.admin.deny_list.locks))}


async def _set(context: AdminContext, row: LockRow, action: str) -> None:
    record = context.event(action, row.target, target=row.target, reason=row.reason)
    if row.until:
        record.details["until"] = timestamp(row.until)
    await context.admin.deny_list.set_lock(row, context.admin.audit.row(record))


def _alias(target: str, revision: Revision) -> str:
    """A name that nothing has is refused: a lock with a slip in it would seem to hold."""
    kind, _, name = target.partition(":")
    if kind not in KINDS or not name.strip() or not name.isprintable():
        raise Refusal(Reason.INVALID_PARAMS, f"A lock is on KIND:NAME, where KIND is one of {', '.join(KINDS)}.")
    if kind == "token" and not re.fullmatch("[0-9a-f]{32}", name):
        raise Refusal(Reason.INVALID_PARAMS, "A token goes by its id: 32 hex digits, as in an audit record's `tokens`.")
    if kind in ("key", "token"):
        return target
    if target == f"agent:{STORE_AGENT}":
        raise Refusal(
            Reason.INVALID_PARAMS, "The store is part of the gateway, and has no lock. A forbid rule closes it."
        )
    issuer, _, outsider = name.partition("/")
    if kind == "user" and issuer in revision.issuers and outsider:
        return f"user:{revision.issuers[issuer].uid_of(outsider)}"
    known = _uids(kind, revision)
    if name not in known:
        raise _unknown(kind, name, known, " A user is ISSUER/SUBJECT, or local/NAME." * (kind == "user"))
    return f"{kind}:{known[name]}"


def _uids(kind: str, revision: Revision) -> dict[str, str]:
    if kind == "group":
        return {group: group for group in revision.groups}
    if kind == "user":
        return {f"{LOCAL_ISSUER}/{name}": entry.uid for name, entry in revision.users.items()}
    if kind == "tools":
        return {name: server.entry.uid for name, server in revision.tool_servers.items()}
    if kind == "agent":
        return {name: agent.entry.uid for name, agent in revision.agents.items()}
    return {name: client.entry.uid for name, client in revision.clients.items()}


def _described(row: LockRow) -> Lock:
    return {
        "target": row.target,
        "reason": row.reason,
        "locked_by": row.locked_by,
        "locked_at": timestamp(row.locked_at),
        "until": timestamp(row.until) if row.until else None,
    }


def _unknown(what: str, name: str, known: Iterable[str], hint: str = "") -> Refusal:
    return Refusal(Reason.NOT_FOUND, f"There is no {what} {quoted(name)}.{did_you_mean(name, known) or hint}")


def _shuts_out(advice: str) -> Refusal:
    message = f"This lock would shut out the last admin. {advice}"
    return Refusal(Reason.INVALID_PARAMS, message, cause="it would shut out the last admin")


OPERATIONS = (
    AdminOperation("GET", "locks", READ_TRUST, Arguments, list_all, summary="List the locks"),
    AdminOperation(
        "POST",
        "locks/add",
        MANAGE_LOCKS,
        NewLock,
        add,
        summary="Lock a client, user, group, agent, tool server, key or token",
    ),
    AdminOperation("POST", "locks/remove", MANAGE_LOCKS, Target, remove, summary="Remove a lock"),
)

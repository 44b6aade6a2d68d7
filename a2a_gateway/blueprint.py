"""The store's tables, and the migrations that lead to them.

Any change to a table needs the next format number and a migration to it. A test holds that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from a2a_gateway import clock
from a2a_gateway.audit.records import AuditRow, store_event_row
from a2a_gateway.audit.sealing import CheckpointRow, TileRow
from a2a_gateway.audit.source import ArchiveRow
from a2a_gateway.gate.approvals import ApprovalRow
from a2a_gateway.gate.bans import LockRow, RevokedRow
from a2a_gateway.gate.in_force import RevisionRow
from a2a_gateway.gate.state import OwnerRow, UsedIdRow
from a2a_gateway.gate.taints import TaintRow
from a2a_gateway.oauth.consents import GrantRow
from a2a_gateway.skills.leases import LeaseRow
from a2a_gateway.skills.memory.documents import DocumentRow
from a2a_gateway.skills.memory.entries import MemoryRow
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.skills.records import RecordRow
from a2a_gateway.skills.retries import RetryRow
from a2a_gateway.skills.work.items import EventRow, ItemRow
from a2a_gateway.skills.work.roll import WorkerRow
from a2a_gateway.store.blueprint import Blueprint, CarryRule, Migration
from a2a_gateway.store.erasure import PurgeRow
from a2a_gateway.store.tables import Epoch
from a2a_gateway.store.usage import AccountRow, UsageRow
from a2a_gateway.upstream.approvals import CardRow
from a2a_gateway.upstream.outbox import PushEventRow
from a2a_gateway.upstream.push_configs import PushConfigRow
from a2a_gateway.upstream.tools.watch import ToolRow


def _columns(declaration: str) -> dict[str, str]:
    """Written out, and not taken from the row types, which will move on. A column without a type is text."""
    named = (column.strip().partition(" ") for column in declaration.split(","))
    return {name: sql_type or "VARCHAR" for name, _, sql_type in named}


_ROW, _PIECE = "position BIGINT, lookup BLOB", "position BIGINT, offset BIGINT"

_TO_FORMAT_2 = Migration(
    layout={
        "owners": _columns(
            f"{_ROW}, project_id, agent_uid, kind, id, caller_id, owner_uid, claimed_at DOUBLE, "
            "context_id, state, updated_at DOUBLE, turns BIGINT"
        ),
        "cards": _columns(f"{_ROW}, agent_uid, digest, approved_at DOUBLE, served BLOB"),
        "cards_pieces": _columns(f"{_PIECE}, served BLOB"),
        "push_configs": _columns(
            f"{_ROW}, project_id, id, agent_uid, owner_uid, task_id, context_id, "
            "config_id, agent_config_id, version, sealed BLOB, made_at DOUBLE"
        ),
        "push_configs_pieces": _columns(f"project_id, {_PIECE}, sealed BLOB"),
        "push_events": _columns(
            f"{_ROW}, project_id, id, config, owner_uid, agent_uid, size BIGINT, accepted_at DOUBLE, "
            "is_done BOOLEAN, sealed BLOB"
        ),
        "push_events_pieces": _columns(f"project_id, {_PIECE}, sealed BLOB"),
        "records": _columns(
            f"{_ROW}, project_id, collection, key, version BIGINT, value BLOB, deleted BOOLEAN, written_at BIGINT, "
            "principal, principal_uid, decision_id, label"
        ),
        "tools": _columns(f"{_ROW}, server_uid, name, approved_at DOUBLE, definition BLOB"),
        "tools_pieces": _columns(f"{_PIECE}, definition BLOB"),
        "taints": _columns(f"{_ROW}, uid, source, principal, decision_id, until DOUBLE"),
        "approvals": _columns(
            f"{_ROW}, project_id, id, fingerprint, owner_uid, requester_uids, principal, action, resource, "
            "decision_id, state, expires_at DOUBLE"
        ),
        "locks": _columns(f"{_ROW}, target, alias, reason, locked_by, locked_at DOUBLE, until DOUBLE"),
        "revocations": _columns(f"{_ROW}, id, until DOUBLE"),
        "grants": _columns(f"{_ROW}, project_id, id, epoch, began_at DOUBLE, token_hash, terms BLOB"),
        "grants_pieces": _columns(f"project_id, {_PIECE}, terms BLOB"),
    },
    selects={
        "owners": "SELECT *, '' AS context_id, '' AS state, claimed_at AS updated_at, 0 AS turns FROM owners",
        "records": "SELECT *, '' AS label FROM records",
    },
)

_TO_FORMAT_3 = Migration(
    layout={
        "memories": _columns(
            f"{_ROW}, project_id, memory, id, layer, kind, topic, tags, about BLOB, successor BLOB, verdict, day, "
            "happened_first BIGINT, happened_last BIGINT, ordered_at BIGINT, holds_from BIGINT, recorded_at BIGINT, "
            "author, author_uid, untrusted BOOLEAN, confidential BOOLEAN, weight BIGINT, provenance, outline, body BLOB"
        ),
        "notes": _columns(f"{_ROW}, project_id, memory, owner_uid, run, expires_at DOUBLE, body BLOB"),
        "documents": _columns(
            f"{_ROW}, project_id, memory, path, lines BIGINT, size BIGINT, removed BOOLEAN, confidential BOOLEAN, "
            "provenance, text BLOB"
        ),
        "documents_pieces": _columns(f"project_id, {_PIECE}, text BLOB"),
        "workers": _columns(f"{_ROW}, project_id, name, owner_uid, seen_at DOUBLE, expires_at DOUBLE, body BLOB"),
        "work_items": _columns(f"{_ROW}, project_id, name, ended, is_proposed BOOLEAN, body BLOB"),
        "work_events": _columns(f"{_ROW}, project_id, item, number, type, revision BIGINT, provenance, content BLOB"),
        "work_events_pieces": _columns(f"project_id, {_PIECE}, content BLOB"),
    }
    | {
        f"{table}_pieces": _columns(f"project_id, {_PIECE}, body BLOB")
        for table in ("memories", "notes", "workers", "work_items")
    },
)
_TO_FORMAT_4 = Migration(
    layout={
        # `open_usage` fills these two, at the first start.
        "usage": _columns(f"{_ROW}, uid, kind, bytes BIGINT"),
        "accounts": _columns(f"{_ROW}, uid, subject_uid, name, inherited_bytes BIGINT"),
    }
)


def _lasting_longer(end_of: Callable[[Any], float]) -> CarryRule:
    """The restrictions that are still in force, unless the restored store has one that lasts as long."""

    def rule(known: Sequence[Any], restored: Mapping[bytes | None, Any]) -> list[Any]:
        ends = {lookup: end_of(row) for lookup, row in restored.items()}
        return [row for row in known if end_of(row) > max(clock.now(), ends.get(row.lookup, 0))]

    return CarryRule(rule)


def _approved_later(subject_of: Callable[[Any], object]) -> CarryRule:
    """Without them, the card or tool definition that they replaced would be the approved one again."""

    def rule(known: Sequence[Any], restored: Mapping[bytes | None, Any]) -> list[Any]:
        latest = {subject_of(row): row.approved_at for row in sorted(restored.values(), key=_approved_at)}
        return sorted((row for row in known if row.approved_at > latest.get(subject_of(row), 0)), key=_approved_at)

    return CarryRule(rule)


def _approved_at(row: CardRow | ToolRow) -> float:
    return row.approved_at


def _deleted_configs(known: Sequence[Any], restored: Mapping[bytes | None, Any]) -> list[Any]:
    return [row for row in known if not row.sealed and row.lookup in restored and restored[row.lookup].sealed]


BLUEPRINT = Blueprint(
    format=4,
    tables=(
        *(RecordRow, LeaseRow, RetryRow, OwnerRow, UsedIdRow, RevisionRow),
        *(MemoryRow, NoteRow, DocumentRow, WorkerRow, ItemRow, EventRow),
        *(CardRow, ToolRow, PushConfigRow, PushEventRow),
        *(LockRow, RevokedRow, GrantRow, TaintRow, ApprovalRow),
        *(AuditRow, TileRow, CheckpointRow, ArchiveRow),
        *(UsageRow, AccountRow),
        *(Epoch, PurgeRow),
    ),
    audit_row=store_event_row,
    migrations={1: _TO_FORMAT_2, 2: _TO_FORMAT_3, 3: _TO_FORMAT_4},
    carried_over={
        LockRow: _lasting_longer(lambda row: math.inf if row.until is None else row.until),
        # A push config outlasts the token that it was made with, and ends with that token's revocation.
        RevokedRow: _lasting_longer(lambda row: math.inf),
        TaintRow: _lasting_longer(lambda row: row.until),
        UsedIdRow: replace(
            _lasting_longer(lambda row: row.expires_at + clock.ahead()),
            has_expired=lambda row: row["expires_at"] + clock.ahead() <= clock.now(),
        ),
        PushConfigRow: CarryRule(_deleted_configs),
        CardRow: _approved_later(lambda row: row.agent_uid),
        ToolRow: _approved_later(lambda row: row.lookup),
    },
)

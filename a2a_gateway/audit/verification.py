"""Verification checks the whole audit log against its signed checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from a2a_gateway.audit.checkpoints import describe_tree, newest_checkpoint
from a2a_gateway.audit.merkle import TILE_LEAVES, MerkleFrontier, leaf_hash
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import KEPT_HASH_BYTES, AuditRow, Record, row_of
from a2a_gateway.audit.signed_notes import AuditCheckpoint, CheckpointError, origin_of, verify_checkpoint
from a2a_gateway.audit.tiles import MerkleTiles
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.store.recovery.restore import RESTORE_ACTION
from a2a_gateway.store.tables import StoreEpochRow

_MOST_PROBLEMS = 20


class _FoundCheckpoint(NamedTuple):
    """A checkpoint whose signature verifies, and where it was found."""

    checkpoint: AuditCheckpoint
    place: str
    excused_by_citation: str | None = None
    """The text of one of the gateway's own files. A restore that cites it has declared what it lost."""


class _EpochLog(NamedTuple):
    """The result of reading one epoch's records."""

    epoch: StoreEpochRow
    end: int
    """The position after its last record."""
    tree: MerkleFrontier
    roots: dict[int, bytes]
    restore: dict[str, Any]
    """The details of its first record, if that is a restore."""


def verify_log(
    source: AuditReader, keys: Sequence[PublicKey], files: Mapping[str, str], against: str | None
) -> dict[str, Any]:
    """Report the log's faults.

    `files` are the checkpoints outside the database, read before `source`; `against` is one that was kept elsewhere.
    """
    problems: list[str] = []
    epochs = source.database.rows(StoreEpochRow, "ORDER BY position")
    stored = filter(None, (newest_checkpoint(source.database, epoch.id) for epoch in epochs))
    notes: list[tuple[str, str, str | None]] = [("the checkpoint in the store", row.note, None) for row in stored]
    notes += [(f"data/checkpoints/{name}", note, note) for name, note in files.items()]
    notes += [("the checkpoint that you gave", against, None)] if against is not None else []
    claims = []
    for place, note, citation in notes:
        try:
            claims.append(_FoundCheckpoint(verify_checkpoint(note, keys), place, citation))
        except CheckpointError as error:
            problems.append(f"{place}: {error}")

    written = source.database.progress().positions.get(AuditRow.TABLE, 0)
    ends: list[int | None] = [*(epoch.first_position(AuditRow.TABLE) for epoch in epochs[1:]), None]
    logs = [_read_log(source, epoch, end, claims, problems) for epoch, end in zip(epochs, ends, strict=False)]
    problems += _missing_parts(logs, written, files)
    problems += _broken_claims(claims, logs)

    origins = [_summary(log, claims) for log in logs]
    if origins and origins[-1]["records"] and not origins[-1]["signed"] and not problems:
        problems.append("no signed checkpoint covers the log")
    return {"ok": not problems, "problems": problems, "origins": origins}


def _missing_parts(logs: Sequence[_EpochLog], written: int, files: Mapping[str, str]) -> Iterator[str]:
    """Yield a problem for each end of the log, or join between two epochs, that is not whole."""
    if logs and logs[-1].end < written:
        yield f"the log is cut off: it ends {written - logs[-1].end} records before the last that was written"
    if written and logs and f"{logs[-1].epoch.id}.checkpoint" not in files:
        yield "the newest checkpoint is missing from data/checkpoints/; the gateway writes one when it starts"
    if not logs or logs[0].epoch.first_position(AuditRow.TABLE):
        yield "the log's beginning is cut off"
    for earlier, later in pairwise(logs):
        if later.restore.get("kept_log") != describe_tree(earlier.epoch.id, earlier.tree):
            yield f"epoch {earlier.epoch.number}'s records are not those that the restore after it kept"
    if logs and "kept_log" in logs[0].restore:
        yield f"the records from before epoch {logs[0].epoch.number} are removed"


def _read_log(
    source: AuditReader, epoch: StoreEpochRow, end: int | None, claims: Sequence[_FoundCheckpoint], problems: list[str]
) -> _EpochLog:
    def note(fault: str) -> None:
        if len(problems) < _MOST_PROBLEMS:
            problems.append(f"epoch {epoch.number}: {fault}")

    first, tree, restore, expected = epoch.first_position(AuditRow.TABLE), MerkleFrontier(), {}, 0
    wanted_sizes, roots = {claim.checkpoint.size for claim in claims}, {0: tree.root}
    tiles = MerkleTiles(source.database, epoch.id)
    for row in (row for page in source.pages(first, end, on_unreadable=note) for row in page):
        index = row.position - first
        if index != expected:
            note(f"record {index} is doubled" if index < expected else f"{_named(expected, index - 1)} removed")
        expected = index + 1
        if (record := _matching_record(row, epoch)) is None:
            note(f"record {index} ({row.id}) is edited")
        elif index == 0 and record.action == RESTORE_ACTION:
            restore = record.details
        # After a gap the stored tiles stand in for what is lost, so that later records are still checked.
        if index > tree.size and index % TILE_LEAVES == 0 and index // TILE_LEAVES <= tiles.count:
            tree = MerkleFrontier.of_tiles(tiles[number] for number in range(index // TILE_LEAVES))
        if index == tree.size:
            tile, number = tree.append(leaf_hash(row.leaf or b"")), index // TILE_LEAVES
            if tile and number < tiles.count and tile != tiles[number]:
                note(f"{_named(tree.size - TILE_LEAVES, index)} edited or reordered")
            if tree.size in wanted_sizes:
                roots[tree.size] = tree.root
    return _EpochLog(epoch, first + expected, tree, roots, restore)


def _named(first: int, last: int) -> str:
    return f"record {first} is" if first == last else f"records {first} to {last} are"


def _matching_record(row: AuditRow, epoch: StoreEpochRow) -> Record | None:
    """Return the row's record if the columns agree with it. The tree covers only the leaf, but searches use them."""
    try:
        record = msgspec.json.decode(row.leaf, type=Record)
    except (msgspec.DecodeError, TypeError, UnicodeDecodeError):
        return None
    stored = msgspec.structs.replace(row, position=-1, leaf_hash=(row.leaf_hash or b"")[:KEPT_HASH_BYTES])
    return record if row_of(record, row.leaf, epoch.id) == stored else None


def _broken_claims(claims: Sequence[_FoundCheckpoint], logs: Sequence[_EpochLog]) -> Iterator[str]:
    """Yield a problem for each signed checkpoint that the records do not bear out."""
    by_origin = {origin_of(log.epoch.id): log for log in logs}
    cited = {note for log in logs for note in log.restore.get("last_checkpoints", ())}
    for claim in claims:
        size, log = claim.checkpoint.size, by_origin.get(claim.checkpoint.origin)
        if log and size in log.roots:
            if log.roots[size] != claim.checkpoint.root:
                yield f"the first {size} records are not those of {claim.place}: edited, removed or reordered"
        elif claim.excused_by_citation not in cited:
            held = f"runs unbroken for {log.tree.size}" if log else "has none of that origin"
            if logs and log is not logs[-1] and logs[-1].restore:
                held += " (a restore has begun a new origin since)"
            yield f"the log is cut off: {claim.place} covers {size} records, and it {held}"


def _summary(log: _EpochLog, claims: Sequence[_FoundCheckpoint]) -> dict[str, Any]:
    origin = origin_of(log.epoch.id)
    own = [claim.checkpoint for claim in claims if claim.checkpoint.origin == origin]
    return {
        "origin": origin,
        "epoch": log.epoch.number,
        "records": log.tree.size,
        "signed": max((each.size for each in own if log.roots.get(each.size) == each.root), default=0),
        "lost_in_restore": max([0, *(each.size - log.tree.size for each in own)]),
    }

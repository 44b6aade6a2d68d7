"""memory import."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from a2a_gateway._lib.text import quoted, timestamp
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName
from a2a_gateway.cli.memory.printing import counted
from a2a_gateway.config.keyring import ADMIN_CLIENT
from a2a_gateway.errors import GatewayError, Problem
from a2a_gateway.memory_files.import_files import ImportFileReader
from a2a_gateway.memory_files.parsed import ParsedEntry, not_yet_in, purged_elsewhere
from a2a_gateway.memory_files.remote import DEFAULT_PROJECT, MemoryAdminClient, command_for
from a2a_gateway.memory_files.upload import EntryUploader
from a2a_gateway.memory_files.working_rules import declaration_for, declare
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.policy_editing.trust_edit import TrustEdit
from a2a_gateway.skills.authors import Authorship
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryId

_MOST_LISTED = 20


def import_files(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Markdown files, or folders of them.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count, and change nothing.")] = False,
    untrusted: Annotated[bool, typer.Option("--untrusted", help="Label all that it adds as untrusted.")] = False,
    with_rules: Annotated[
        bool, typer.Option("--with-rules", help="Write an export's description and working rules to trust.toml.")
    ] = False,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Read an export back, or take in a MEMORY.md with its daily files. What is there already is not added again."""
    remote = MemoryAdminClient(context, project, memory)
    sources = ImportFileReader(project, remote.session.settings.limits.entry_bytes)
    sources.read(paths)
    reading = sources.reading
    if reading.problems:
        _fail(reading.problems, 0, json)
    declaration = declaration_for(remote, reading, wanted=with_rules, untrusted=untrusted)
    held = {each.id: each for each in remote.contents().entries}
    found = list(not_yet_in(held, reading.found))
    if untrusted:
        _distrust(found, remote)
    sender = EntryUploader(remote, held, found)
    outcome = sender.validate()
    if outcome.problems:
        _fail(outcome.problems, 0, json)
    if not dry_run:
        outcome = sender.send()
        if outcome.problems:
            _fail(outcome.problems, outcome.added, json)
        if declaration.new:
            declare(remote, declaration.new)
    to_purge = {each.entry.id for each in purged_elsewhere(held, reading.found)}
    marked = {each.entry.id for each in found if each.is_handwritten and each.entry.confidential}
    report: dict[str, Any] = {
        "dry_run": dry_run,
        "files": {str(file): dict(layers) for file, layers in sources.files.items()},
        "added": outcome.added,
        "layers": dict(Counter(each.entry.layer for each in found if each.entry.id not in held)),
        "present": len(reading.found) - outcome.added,
        "differing": _places(found, outcome.differing - to_purge),
        "to_purge": _places(reading.found, to_purge),
        "confidential": _places(found, marked),
        "declared": declaration.new,
        "left_out": [*map(str, reading.left_out), *declaration.left_out],
        "problems": [],
    }
    output.show_json(report) if json else _show(report, remote.memory_id, is_empty=not held)


def _distrust(found: Sequence[ParsedEntry], remote: MemoryAdminClient) -> None:
    """Only an entry with a provenance can carry the label, so one that has none is given the admin's."""
    admin = TrustEdit(remote.home).trust.clients.get(ADMIN_CLIENT)
    own = Authorship(
        author=str(CedarEntity("Client", ADMIN_CLIENT)),
        author_uid=admin.uid if admin else "",
        recorded_at=timestamp(time.time()),
        trust="untrusted",
    )
    for each in found:
        each.entry.provenance = (each.entry.provenance or own).distrusted()


def _places(found: Sequence[ParsedEntry], ids: set[str]) -> list[dict[str, object]]:
    return [{"id": each.entry.id, "file": each.file, "line": each.line} for each in found if each.entry.id in ids]


def _fail(problems: list[Problem], added: int, as_json: bool) -> NoReturn:
    if as_json:
        output.show_json({"added": added, "problems": [asdict(each) for each in problems]})
    result = f"the import stopped after {added:,} entries" if added else "nothing was imported"
    raise GatewayError("\n".join([f"{result}:", *_some([str(each) for each in problems])]))


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"... and {more:,} more, which --json lists"] * (more > 0)


def _by_layer(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{layer} {count:,}" for layer, count in sorted(counts.items()))


def _show(report: dict[str, Any], memory_id: MemoryId, *, is_empty: bool) -> None:
    if report["dry_run"]:
        rows = [(file, _by_layer(counts) or "none") for file, counts in report["files"].items()]
        output.show_table(("FILE", "ENTRIES"), rows)
    layers = _by_layer(report["layers"])
    output.show(
        f"{'Would add' if report['dry_run'] else 'Added'} {counted(report['added'], 'entry', 'entries')}"
        f"{f' ({layers})' if layers else ''} from {counted(len(report['files']), 'file')} "
        f"to {'the empty memory ' * is_empty}{memory_id}. Already there: {report['present']:,}."
    )
    if declared := report["declared"]:
        lines = [f"description: {quoted(declared['description'], 1000)}"] if "description" in declared else []
        lines += (f"rule: {quoted(rule, 1000)}" for rule in declared.get("rules", []))
        output.show("\n  ".join([f"{'Would write' if report['dry_run'] else 'Wrote'} to policy/trust.toml:", *lines]))
    notes = {
        "These differ from the memory's own entries, which stay as they are until an agent supersedes them": [
            "{file}:{line} ({id})".format(**each) for each in report["differing"]
        ],
        "These were purged where the files come from, and this memory still holds their text": [
            command_for(memory_id, f"purge {each['id']}") for each in report["to_purge"]
        ],
        "These are confidential, as a heading, their file's name or their folder says": [
            "{file}:{line} ({id})".format(**each) for each in report["confidential"]
        ],
        "Left out": report["left_out"],
    }
    for title, lines in notes.items():
        if lines:
            output.say("\n  ".join([f"{title}:", *_some(lines)]))

"""The commands `memory export` and `memory import`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway._lib.text import quoted
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, home_of
from a2a_gateway.cli.memory.printing import counted
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL
from a2a_gateway.memory_files.exporting import export_memory
from a2a_gateway.memory_files.importing import MemoryImportStopped, import_memory
from a2a_gateway.memory_files.remote import DEFAULT_PROJECT, MemoryAdminClient, command_for
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryId

_MAX_LISTED = 20


def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="A new folder, or an earlier export.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier export even if it has what this memory lacks.")
    ] = False,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Write a memory as plain Markdown, fit for git. Confidential entries go into a subfolder that git ignores."""
    remote = MemoryAdminClient(home_of(context), project, memory).existing()
    report = export_memory(remote, folder, force=force)
    if json:
        output.show_json(report._asdict())
        return
    written = len(report.written)
    output.show(
        f"Exported {counted(report.entries, 'entry', 'entries')} of {remote.memory_id} to {folder}: "
        f"{counted(written, 'file')} written, {report.files - written} unchanged, {len(report.removed)} removed."
    )
    if report.confidential:
        output.say(f"Confidential entries ({report.confidential}) are in {folder / CONFIDENTIAL}, which git ignores.")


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
    remote = MemoryAdminClient(home_of(context), project, memory)
    try:
        report = import_memory(remote, paths, output.say, dry_run=dry_run, untrusted=untrusted, with_rules=with_rules)
    except MemoryImportStopped as stopped:
        if json:
            output.show_json({"added": stopped.added, "problems": [asdict(each) for each in stopped.problems]})
        raise GatewayError("\n".join([f"{stopped}:", *_truncated([str(each) for each in stopped.problems])])) from None
    was_empty = report.pop("was_empty")
    output.show_json(report) if json else _show(report, remote.memory_id, is_empty=was_empty)


def _truncated(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return lines[:_MAX_LISTED] + [f"... and {more:,} more, which --json lists"] * (more > 0)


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
    differing, confidential = (
        ["{file}:{line} ({id})".format(**each) for each in report[name]] for name in ("differing", "confidential")
    )
    purges = [command_for(memory_id, f"purge {each['id']}") for each in report["to_purge"]]
    notes = {
        "These differ from the memory's own entries, which stay as they are until an agent supersedes them": differing,
        "These were purged where the files come from, and this memory still holds their text": purges,
        "These are confidential, as a heading, their file's name or their folder says": confidential,
        "Left out": report["left_out"],
    }
    for title, lines in notes.items():
        if lines:
            output.say("\n  ".join([f"{title}:", *_truncated(lines)]))

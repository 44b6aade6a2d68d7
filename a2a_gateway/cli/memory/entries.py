"""The commands on one entry or run: `memory show`, `approve`, `reject`, `purge` and `purge-notes`."""

import re
import sys
from typing import Annotated

import msgspec
import typer

from a2a_gateway._lib.text import quoted
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, home_of
from a2a_gateway.cli._shared.purge import show_purged
from a2a_gateway.cli.memory.printing import change_set, counted, in_full
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.remote import DEFAULT_PROJECT, MemoryAdminClient, command_for
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY
from a2a_gateway.skills.memory.entries import Shown, recast
from a2a_gateway.skills.memory.purge_leftovers import repeating


def _checked_id(given: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}(-end)?", given):
        raise typer.BadParameter("an id is 16 hexadecimal digits, as `memory status` and an export show them")
    return given


Id = Annotated[str, typer.Argument(metavar="ID", callback=_checked_id, help="The entry's id.")]
Why = Annotated[str, typer.Option(help="Why; it is kept with the review, for agents to read.")]


def show(
    context: typer.Context,
    entry_id: Id,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Show an entry with what ended or confirmed it, or a proposal with all that it would change."""
    remote = MemoryAdminClient(home_of(context), project, memory).existing()
    response = remote.get("show", id=entry_id)
    if json:
        output.show_json(response)
        return
    entry = msgspec.convert(response["entry"], Shown)
    related, affected = (msgspec.convert(response[name], list[Shown]) for name in ("related", "affected"))
    lines = [*in_full(entry), *(change_set(entry, affected) if entry.layer == "proposal" else ())]
    for each in related:
        lines += ["", *in_full(each)]
    output.show("\n".join(lines))
    if entry.layer == "proposal" and not related:
        if ended := [each.id for each in affected if each.held_until]:
            output.say(f"\nIt can only be rejected, since it names what has already ended: {', '.join(ended)}.")
        else:
            output.say(f"\nTo make these changes: {command_for(remote.memory_id, f'approve {entry.id}')}")
        output.say(f"To turn it down: {command_for(remote.memory_id, f'reject {entry.id}')}")


def approve(
    context: typer.Context,
    entry_id: Id,
    reason: Why = "",
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Approve a proposed curation, which makes all its changes at once."""
    remote = MemoryAdminClient(home_of(context), project, memory).existing()
    done = remote.post("review", id=entry_id, verdict="approved", reason=reason)
    if json:
        output.show_json(done)
        return
    new = f"; new: {', '.join(done['successors'])}" if done["successors"] else ""
    output.show(f"Approved {entry_id}. It ended {counted(done['ended'], 'entry', 'entries')}{new}.")


def reject(
    context: typer.Context,
    entry_id: Id,
    reason: Why = "",
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Reject a proposed curation."""
    remote = MemoryAdminClient(home_of(context), project, memory).existing()
    done = remote.post("review", id=entry_id, verdict="rejected", reason=reason)
    output.show_json(done) if json else output.show(f"Rejected {entry_id}. None of its changes were made.")


def purge(
    context: typer.Context,
    entry_id: Id,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Remove what an entry says from every file in data/. It cannot be undone."""
    remote = MemoryAdminClient(home_of(context), project, memory)
    entry = next((each for each in remote.contents().entries if each.id == entry_id), None)  # Its text is needed below.
    if sys.stdin.isatty():
        unknown = f"{remote.memory_id} has no entry {entry_id}, but a file that a restore set aside may."
        output.say("\n".join(in_full(recast(entry, Shown))) if entry else unknown)
        typer.confirm("Purge this for good?", err=True, abort=True)
    try:
        report = remote.post("purge", id=entry_id)
    except GatewayError:
        if entry is None:
            remote.existing()  # A misspelt memory is the likelier cause.
        raise
    others = repeating(entry, remote.contents().entries) if entry else []
    show_purged(f"the text of {entry_id}", report | {"repeated_in": [each.id for each in others]}, json)
    if others and not json:
        lines = (f"{each.layer}: {command_for(remote.memory_id, f'purge {each.id}')}" for each in others)
        output.show("\n  ".join(["These entries repeat it, and stay until you purge them too:", *lines]))


def purge_notes(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="The `run` that the notes were written for.")],
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Remove a run's working notes, even expired ones, from every file in data/. It cannot be undone."""
    report = MemoryAdminClient(home_of(context), project, memory).post("purge-notes", run=run)
    show_purged(f"what was noted for the run {quoted(run)}", report, json)

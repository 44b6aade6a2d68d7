"""The commands `memory list` and `memory status`."""

from collections.abc import Iterator

import msgspec
import typer

from a2a_gateway._lib.text import printable, quoted
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, home_of
from a2a_gateway.cli.memory.printing import counted, in_one_line
from a2a_gateway.memory_files.remote import DEFAULT_PROJECT, MemoryAdminClient, command_for
from a2a_gateway.skills.memory.config import DEFAULT_MEMORY, MemoryId
from a2a_gateway.skills.memory.duplicates import Suspects
from a2a_gateway.skills.memory.status import DUE_AFTER_DAYS, DUE_AFTER_LOGS, Curation, MemoryStatus

_NEARLY_FULL = 0.9


def list_memories(context: typer.Context, json: Json = False) -> None:
    """List every project's memories, and which are due for curation."""
    listed = AdminClient(home_of(context)).call("GET", "memories")["memories"]
    if json:
        output.show_json(listed)
    elif listed:
        rows = [
            (m["project"], m["memory"], m["entries"], m["proposals"], "due" if m["curation"]["due"] else "not due")
            for m in listed
        ]
        output.show_table(("PROJECT", "MEMORY", "ENTRIES", "PROPOSALS", "CURATION"), rows)
    else:
        output.say("No memory yet. One begins when an agent writes to it, or with `a2a-gateway memory import`.")


def status(
    context: typer.Context,
    project: InProject = DEFAULT_PROJECT,
    memory: MemoryName = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Say whether curation is due, and list duplicates, conflicts, gaps and waiting proposals."""
    remote = MemoryAdminClient(home_of(context), project, memory).existing()
    response = remote.get("status")
    if json:
        output.show_json(response)
        return
    found = msgspec.convert(response, MemoryStatus)
    output.show("\n".join([*_summary(found), *_findings(found)]))
    for advice in _advice(found, remote.memory_id):
        output.say(f"\n{advice}")


def _summary(found: MemoryStatus) -> Iterator[str]:
    layers = ", ".join(f"{layer} {count:,}" for layer, count in found.entries.items())
    yield f"Memory {printable(found.memory)}: {layers or 'no entries'}."
    used, budget = found.knowledge_bytes, found.knowledge_budget
    yield f"Long-term knowledge takes {used:,} of {budget:,} bytes ({used / budget:.0%})."
    yield _whether_due(found.curation)


def _whether_due(curation: Curation) -> str:
    since = f"the last one, on {curation.last_at[:10]}" if curation.last_at else "the first entry"
    return (
        f"Curation is {'DUE' if curation.due else 'not due'}: {counted(curation.days, 'day')} and "
        f"{counted(curation.new_logs, 'daily log')} since {since}. "
        f"It falls due at {DUE_AFTER_DAYS} days or {DUE_AFTER_LOGS} logs."
    )


def _findings(found: MemoryStatus) -> Iterator[str]:
    sections = {
        "Proposals that wait": [
            f"{in_one_line(each)}, {counted(len(each.changes), 'change')} by {printable(each.provenance.author)}"
            for each in found.proposals
        ],
        "Duplicates": list(_groups(found.duplicates)),
        "Possible conflicts": list(_groups(found.conflicts)),
        "Latest supersessions": [
            f"{each.about}  {f'replaced by {each.successor}' if each.successor else 'ended'} on "
            f"{(each.happened_at or '')[:10]}: {'UNTRUSTED ' * each.provenance.is_untrusted}{quoted(each.text)}"
            for each in found.superseded
        ],
        "Gaps": [
            f"{gap.id}  {gap.since} to {gap.until} is unknown{f': {quoted(gap.reason)}' if gap.reason else ''}"
            for gap in found.unknown
        ],
    }
    if empty := [title.lower() for title, lines in sections.items() if not lines]:
        yield f"None of these: {', '.join(empty).replace('latest ', '')}."
    for title, lines in sections.items():
        if lines:
            yield "\n  ".join([f"\n{title}:", *lines])
    if found.more:
        yield f"\n{found.more:,} more were not compared or are not listed."


def _groups(groups: list[Suspects]) -> Iterator[str]:
    for group in groups:
        yield f"{group.why}:"
        yield from (f"  {in_one_line(claim)}" for claim in group.claims)


def _advice(found: MemoryStatus, memory_id: MemoryId) -> Iterator[str]:
    is_nearly_full = found.knowledge_bytes >= _NEARLY_FULL * found.knowledge_budget
    if found.proposals:
        yield f"Next: read {command_for(memory_id, f'show {found.proposals[0].id}')}, then approve or reject it."
    elif found.curation.due or found.duplicates or found.conflicts or is_nearly_full:
        yield "Next: have an agent read memory.status and call memory.propose. Its proposal will wait here for you."
    if is_nearly_full:
        table = f"memories.{quoted(str(memory_id), 300)}"
        yield f"For more room, raise knowledge_bytes under [{table}] in policy/trust.toml."

"""Stops an export from overwriting edits, new entries or purges in the earlier export that it replaces."""

from collections.abc import Mapping
from pathlib import Path

from a2a_gateway.errors import GatewayError, Problem
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL
from a2a_gateway.memory_files.export_parser import header_of, read_exported
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.parsed_entries import ParsedMemory, id_from, not_yet_in, purged_elsewhere
from a2a_gateway.memory_files.plain_markdown import MarkdownFile
from a2a_gateway.memory_files.remote import MemoryAdminClient, MemoryContents, command_for
from a2a_gateway.skills.memory.entries import Entry, recast
from a2a_gateway.skills.memory.purge_copies import copies_of

_MAX_LISTED = 20


def require_safe_overwrite(
    folder: Path, replaced: Mapping[str, str], remote: MemoryAdminClient, contents: MemoryContents, *, force: bool
) -> None:
    """Raise GatewayError if replacing these files would lose something.

    Even `force` does not bring back purged text.
    """
    earlier = _read(folder, replaced, remote.limits.entry_bytes)
    stored = {each.id: each for each in contents.entries}
    if purged := purged_elsewhere(stored, earlier.found):
        said = (
            f"{folder} has entries as purged whose text the memory {remote.memory_id} still holds, and an export would "
            "bring that back. Nothing was written. Import the folder, and purge them here too:"
        )
        commands = [command_for(remote.memory_id, f"purge {each.entry.id}") for each in purged]
        raise GatewayError("\n  ".join([said, *commands[:_MAX_LISTED], *["..."] * bool(commands[_MAX_LISTED:])]))
    if force:
        return
    if earlier.problems:
        raise GatewayError(f"{earlier.problems[0]}\nNothing was written; --force replaces it.")
    erased = _erased_copies(earlier, stored)
    unknown = [each for each in not_yet_in(stored, earlier.found) if each.entry.id not in erased]
    if new := next((each for each in unknown if each.entry.id not in stored), None):
        raise GatewayError(
            f"{folder} holds what the memory {remote.memory_id} does not, first at {new.file}:{new.line}. Nothing was "
            "written. Import the folder first, choose another, or lose that with --force."
        )
    if unknown:
        raise GatewayError(
            f"the entry at {unknown[0].file}:{unknown[0].line} differs from the memory's. Nothing was written. Make "
            "the edit a bullet of its own and import that, or lose it with --force."
        )
    if (earlier.description and not contents.description) or (earlier.rules and not contents.rules):
        raise GatewayError(
            f"{folder} has a description or working rules, and the memory {remote.memory_id} has none. Nothing was "
            "written. Import the folder with --with-rules, or lose them with --force."
        )
    digests = (earlier.exported_digest, id_from(contents.description, contents.rules))
    if (earlier.description or earlier.rules) and id_from(earlier.description, earlier.rules) not in digests:
        raise GatewayError(
            f"the description or working rules in {folder} differ from the memory's, and may have been edited. Nothing "
            "was written. Make the edit in policy/trust.toml, or lose it with --force."
        )


def _erased_copies(earlier: ParsedMemory, stored: Mapping[str, Entry]) -> set[str]:
    """Return the entries that differ from the export's because a purge of another entry erased a part of them."""
    entries = [recast(each.entry, Entry) for each in earlier.found if each.entry.provenance]
    purged = (each for each in entries if not each.purged and each.id in stored and stored[each.id].purged)
    return {holder for entry in purged for holder, _ in copies_of(entry, entries) if holder in stored}


def _read(folder: Path, texts: Mapping[str, str], entry_bytes: int) -> ParsedMemory:
    whole = ParsedMemory()
    for name, text in texts.items():
        page, lines = MarkdownFile(folder / name, name, entry_bytes, name.startswith(CONFIDENTIAL)), lines_of(text)
        try:
            parsed = read_exported(page, lines) if (header := header_of(lines)) else ParsedMemory()
            whole.exported_digest = whole.exported_digest or (header.preface if header else None)
        except ValueError as error:
            parsed = ParsedMemory(problems=[Problem(str(page.path), str(error))])
        whole.found += parsed.found
        whole.problems += parsed.problems
        whole.description, whole.rules = whole.description or parsed.description, whole.rules or parsed.rules
    return whole

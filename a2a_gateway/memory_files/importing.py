"""Reads Markdown files into a memory, for `memory import`: parse, compare, try as a dry run, and send."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from a2a_gateway._lib.text import timestamp
from a2a_gateway.config.keyring import ADMIN_CLIENT
from a2a_gateway.config.trust import TrustConfig
from a2a_gateway.errors import GatewayError, Problem
from a2a_gateway.memory_files.import_files import ImportFileReader
from a2a_gateway.memory_files.parsed_entries import ParsedEntry, not_yet_in, purged_elsewhere
from a2a_gateway.memory_files.remote import MemoryAdminClient
from a2a_gateway.memory_files.upload import EntryUploader
from a2a_gateway.memory_files.working_rules import plan_working_rules, save_working_rules
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.policy_editing.policy_edit import Notify
from a2a_gateway.policy_editing.trust_edit import TrustEdit
from a2a_gateway.skills.authors import Authorship


class MemoryImportStopped(GatewayError):
    """An import met problems, after adding `added` entries."""

    def __init__(self, problems: list[Problem], added: int = 0) -> None:
        super().__init__(f"the import stopped after {added:,} entries" if added else "nothing was imported")
        self.problems, self.added = problems, added


def import_memory(
    remote: MemoryAdminClient,
    paths: Sequence[Path],
    notify: Notify,
    *,
    dry_run: bool,
    untrusted: bool,
    with_rules: bool,
) -> dict[str, Any]:
    """Add the entries that the memory lacks. Return the report that `--json` prints, with `was_empty` added."""
    sources = ImportFileReader(remote.memory_id.project, remote.limits.entry_bytes)
    parsed = sources.read(paths)
    if parsed.problems:
        raise MemoryImportStopped(parsed.problems)
    rules = plan_working_rules(remote, parsed, notify, wanted=with_rules, untrusted=untrusted)
    stored = {each.id: each for each in remote.contents().entries}
    found = list(not_yet_in(stored, parsed.found))
    if untrusted:
        _distrust(found, TrustEdit(remote.home, notify).trust)
    uploader = EntryUploader(remote, stored, found)
    outcome = uploader.validate(notify)
    if outcome.problems:
        raise MemoryImportStopped(outcome.problems)
    if not dry_run:
        outcome = uploader.send(notify)
        if outcome.problems:
            raise MemoryImportStopped(outcome.problems, outcome.added)
        if rules.new:
            save_working_rules(remote, rules.new, notify)
    to_purge = {each.entry.id for each in purged_elsewhere(stored, parsed.found)}
    marked = {each.entry.id for each in found if each.is_handwritten and each.entry.confidential}
    return {
        "was_empty": not stored,
        "dry_run": dry_run,
        "files": {str(file): dict(layers) for file, layers in sources.files.items()},
        "added": outcome.added,
        "layers": dict(Counter(each.entry.layer for each in found if each.entry.id not in stored)),
        "present": len(parsed.found) - outcome.added,
        "differing": _locations(found, outcome.differing - to_purge),
        "to_purge": _locations(parsed.found, to_purge),
        "confidential": _locations(found, marked),
        "declared": rules.new,
        "left_out": [*map(str, parsed.left_out), *rules.left_out],
        "problems": [],
    }


def _distrust(found: Sequence[ParsedEntry], trust: TrustConfig) -> None:
    """Label entries as untrusted. The label is part of a provenance, so an entry without one gets the admin's."""
    admin = trust.clients.get(ADMIN_CLIENT)
    own = Authorship(
        author=str(CedarEntity("Client", ADMIN_CLIENT)),
        author_uid=admin.uid if admin else "",
        recorded_at=timestamp(time.time()),
        trust="untrusted",
    )
    for each in found:
        each.entry.provenance = (each.entry.provenance or own).distrusted()


def _locations(found: Sequence[ParsedEntry], ids: set[str]) -> list[dict[str, object]]:
    return [{"id": each.entry.id, "file": each.file, "line": each.line} for each in found if each.entry.id in ids]

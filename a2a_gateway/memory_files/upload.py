"""Sends parsed entries to the gateway. A dry run comes first, so that an import adds all of them or none if it can."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from a2a_gateway import guard
from a2a_gateway.errors import GatewayError, Problem, Reason
from a2a_gateway.memory_files.batches import EntryBatch, dry_run_batches, in_batches
from a2a_gateway.memory_files.capacity import how_to_make_room, shortages
from a2a_gateway.memory_files.parsed_entries import ParsedEntry
from a2a_gateway.memory_files.remote import MemoryAdminClient
from a2a_gateway.skills.memory.entries import Entry
from a2a_gateway.skills.memory.importer import Imported, Rejection


@dataclass
class UploadResult:
    """What an upload added, or would add, and the entries that differ or were refused."""

    added: int = 0
    differing: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)


class EntryUploader:
    """Sends the entries of an import in batches, and traces each refusal to its file and line."""

    def __init__(self, remote: MemoryAdminClient, stored: Mapping[str, Entry], found: Sequence[ParsedEntry]) -> None:
        self._remote, self._stored, self._limits = remote, stored, remote.limits
        self._by_id = {each.entry.id: each for each in found}
        self._batches = in_batches([each.entry for each in self._by_id.values()], self._limits)

    def validate(self, on_progress: Callable[[str], None]) -> UploadResult:
        """Send every batch as a dry run."""
        memory_id, entries = self._remote.memory_id, [each for batch in self._batches for each in batch]
        outcome = UploadResult(added=sum(each.id not in self._stored for each in entries))
        if not entries:
            return outcome
        budget = self._remote.get("status")["knowledge_budget"]
        lacking = shortages(memory_id, self._stored, self._batches, budget, self._limits.gaps)
        outcome.problems += (Problem(str(memory_id), each) for each in lacking)
        trials = self._batches if len(self._batches) == 1 else dry_run_batches(entries, self._limits)
        for number, batch in enumerate(trials, 1):
            # A rejection without an id is about room, and holds only for this batch. `shortages` covers them all.
            rejections = [each for each in self._post(batch, outcome, dry_run=True).problems if each.id]
            outcome.problems += map(self._problem, rejections)
            if len(trials) > 1:
                on_progress(f"Checked {number} of {len(trials)} batches.")
        outcome.problems = list(dict.fromkeys(outcome.problems))
        return outcome

    def send(self, on_progress: Callable[[str], None]) -> UploadResult:
        outcome = UploadResult()
        for number, batch in enumerate(self._batches, 1):
            try:
                report = self._post(batch, outcome, dry_run=False)
            except (GatewayError, KeyboardInterrupt):
                on_progress(f"Stopped after adding {outcome.added:,} entries. The same command adds the rest.")
                raise
            outcome.added += report.added
            if report.problems:
                outcome.problems += map(self._problem, report.problems)
                break
            if len(self._batches) > 1:
                on_progress(f"Imported {number} of {len(self._batches)} batches: {outcome.added:,} entries.")
        return outcome

    def _post(self, batch: EntryBatch, outcome: UploadResult, *, dry_run: bool) -> Imported:
        project = self._remote.memory_id.project  # Another project's confidential files were never read.
        response = self._remote.post("import", entries=batch, from_project=project, dry_run=dry_run)
        report = msgspec.convert(response, Imported)
        outcome.differing.update(report.differing)
        return report

    def _problem(self, rejection: Rejection) -> Problem:
        found, memory_id = self._by_id.get(rejection.id or ""), self._remote.memory_id
        if found is None:
            needed = re.search(r"[0-9]+", rejection.message) if rejection.reason == Reason.KNOWLEDGE_FULL.name else None
            fix = how_to_make_room(memory_id, int(needed[0])) if needed else None
            return Problem(str(memory_id), rejection.message, fix=fix)
        line, fix = found.line, None
        if item := re.search(r'at "/(done|decided|open)/([0-9]+)"', rejection.message):
            line = found.lines.get(getattr(found.entry, item[1])[int(item[2])], line)
        elif 'at "/text"' in rejection.message:
            caught = (each for each in found.notes if guard.inspect(each).findings)
            line = found.lines.get(next(caught, ""), line)
        if rejection.reason == Reason.CONTENT_BLOCKED.name:
            fix = "take it out of the file; if it is a real secret, replace it where it is used too"
        return Problem(found.file, rejection.message, line, fix)

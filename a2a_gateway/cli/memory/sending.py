"""Handing entries to the gateway, all or none as far as that can be known beforehand."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from a2a_gateway import guard
from a2a_gateway.cli import output
from a2a_gateway.cli.memory.batches import Batch, for_a_trial, in_batches
from a2a_gateway.cli.memory.found import Found
from a2a_gateway.cli.memory.remote import RemoteMemory
from a2a_gateway.cli.memory.room import how_to_make_room, shortages
from a2a_gateway.errors import GatewayError, Problem, Reason
from a2a_gateway.skills.memory.entries import Entry
from a2a_gateway.skills.memory.transfer import Imported, Rejection


@dataclass
class Outcome:
    added: int = 0
    differing: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)


class Sender:
    def __init__(self, remote: RemoteMemory, held: Mapping[str, Entry], found: Sequence[Found]) -> None:
        self._remote, self._held, self._limits = remote, held, remote.session.settings.limits
        self._by_id = {each.entry.id: each for each in found}
        self._batches = in_batches([each.entry for each in self._by_id.values()], self._limits)

    def try_out(self) -> Outcome:
        place, entries = self._remote.place, [each for batch in self._batches for each in batch]
        outcome = Outcome(added=sum(each.id not in self._held for each in entries))
        if not entries:
            return outcome
        budget = self._remote.get("status")["knowledge_budget"]
        lacking = shortages(place, self._held, self._batches, budget, self._limits.gaps)
        outcome.problems += (Problem(str(place), each) for each in lacking)
        trials = self._batches if len(self._batches) == 1 else for_a_trial(entries, self._limits)
        for number, batch in enumerate(trials, 1):
            # What it says of room is true of this batch alone.
            rejections = [each for each in self._post(batch, outcome, dry_run=True).problems if each.id]
            outcome.problems += map(self._problem, rejections)
            if len(trials) > 1:
                output.say(f"Checked {number} of {len(trials)} batches.")
        outcome.problems = list(dict.fromkeys(outcome.problems))
        return outcome

    def send(self) -> Outcome:
        outcome = Outcome()
        for number, batch in enumerate(self._batches, 1):
            try:
                report = self._post(batch, outcome, dry_run=False)
            except (GatewayError, KeyboardInterrupt):
                output.say(f"Stopped after adding {outcome.added:,} entries. The same command adds the rest.")
                raise
            outcome.added += report.added
            if report.problems:
                outcome.problems += map(self._problem, report.problems)
                break
            if len(self._batches) > 1:
                output.say(f"Imported {number} of {len(self._batches)} batches: {outcome.added:,} entries.")
        return outcome

    def _post(self, batch: Batch, outcome: Outcome, *, dry_run: bool) -> Imported:
        # Another project's confidential files were never read.
        answer = self._remote.post("import", entries=batch, from_project=self._remote.place.project, dry_run=dry_run)
        report = msgspec.convert(answer, Imported)
        outcome.differing.update(report.differing)
        return report

    def _problem(self, rejection: Rejection) -> Problem:
        found, place = self._by_id.get(rejection.id or ""), self._remote.place
        if found is None:
            needed = re.search(r"[0-9]+", rejection.message) if rejection.reason == Reason.KNOWLEDGE_FULL.name else None
            return Problem(str(place), rejection.message, fix=needed and how_to_make_room(place, int(needed[0])))
        line, fix = found.line, None
        if item := re.search(r'at "/(done|decided|open)/([0-9]+)"', rejection.message):
            line = found.lines.get(getattr(found.entry, item[1])[int(item[2])], line)
        elif 'at "/text"' in rejection.message:
            caught = (each for each in found.notes if guard.inspect(each).findings)
            line = found.lines.get(next(caught, ""), line)
        if rejection.reason == Reason.CONTENT_BLOCKED.name:
            fix = "take it out of the file; if it is a real secret, replace it where it is used too"
        return Problem(found.file, rejection.message, line, fix)

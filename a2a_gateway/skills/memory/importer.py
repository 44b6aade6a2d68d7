"""The gateway's side of `memory import`. Entries keep their ids, times and authors, and name who imported them."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.config.guard import Checks
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.findings import Blocked
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.skills.authors import Authorship, require_trusted, with_findings
from a2a_gateway.skills.memory.claim_evidence import require_support
from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Entry, EntryContent, id_of_ending, no_such_entry, recast
from a2a_gateway.skills.memory.writer import MemoryWriter

_TARGET_LAYERS = {"conflict": (*CLAIM_LAYERS, "gap"), "confirmation": CLAIM_LAYERS, "review": ("proposal",)}
_REQUIRED_FIELDS = {
    "knowledge": ("text", "topic"),
    "lesson": ("text",),
    "log": ("happened_at",),
    "gap": ("happened_at", "until"),
    "conflict": ("about", "happened_at"),
    "confirmation": ("about",),
    "review": ("about", "verdict"),
}
_LAYERS_OF_FIELD = {
    "until": ("gap",),
    "about": tuple(_TARGET_LAYERS),
    "verdict": ("review",),
    "successor": ("conflict",),
}
_MAX_PROBLEMS = 100


class EntryToImport(EntryContent, kw_only=True):
    """An entry as an import sends it."""

    provenance: Annotated[Authorship | None, Meta(description="Default: the importing admin's own.")] = None


class Rejection(msgspec.Struct):
    """The reason why an import refused an entry."""

    id: str | None
    reason: str
    message: str


class Imported(msgspec.Struct):
    """The result of one import request."""

    added: int = 0
    present: Annotated[int, Meta(description="The number of entries that the memory had already.")] = 0
    differing: Annotated[list[str], Meta(description="Present entries that differ, and are left unchanged.")] = []
    problems: Annotated[list[Rejection], Meta(description="If there are any, nothing was added.")] = []


class MemoryImporter:
    """Inspects and validates imported entries, drafts them with a writer, and reports on each."""

    def __init__(self, writer: MemoryWriter, checks: Checks, by: Authorship, *, is_own_project: bool) -> None:
        self._writer, self._checks, self._by, self._is_own_project = writer, checks.blocking_secrets, by, is_own_project
        self.report = Imported()

    async def take(self, incoming: Sequence[EntryToImport]) -> None:
        writer, report = self._writer, self.report
        named = (name for each in incoming for name in (each.id, each.about, each.successor, *each.evidence) if name)
        await writer.look_up(form for name in named for form in (name, id_of_ending(name)))
        # Conflicts, confirmations and reviews come after the entries that they are about.
        for each in sorted(incoming, key=lambda each: each.layer in _TARGET_LAYERS):
            await let_others_run()
            try:
                await self._take_one(each)
            except Refusal as refusal:
                report.problems.append(Rejection(each.id, refusal.reason.name, refusal.message))
        try:
            await writer.require_room()
        except Refusal as refusal:
            report.problems.insert(0, Rejection(None, refusal.reason.name, refusal.message))
        report.problems, report.added = report.problems[:_MAX_PROBLEMS], 0 if report.problems else len(writer.drafted)

    async def _take_one(self, incoming: EntryToImport) -> None:
        entry = self._inspected(incoming)
        if present := await self._writer.find(entry.id):
            self.report.present += 1
            if not (present.purged or recast(present, EntryContent) == recast(entry, EntryContent)):
                self.report.differing.append(entry.id)
            return
        _require_form(entry)
        cited = [each for name in entry.evidence if (each := await self._writer.find(name))]
        entry.confidential |= any(each.confidential for each in cited)
        if entry.confidential and not self._is_own_project:
            raise Refusal(Reason.INVALID_PARAMS, "It is confidential, and so stays in the project that it came from.")
        if any(each.provenance.is_untrusted for each in cited):
            entry.provenance = entry.provenance.distrusted()
        if entry.layer in CLAIM_LAYERS and not entry.purged:
            can_be_read = len(cited) == len(entry.evidence) and not any(each.purged for each in cited)
            require_support(entry, cited if can_be_read else None)
        if entry.about:
            await self._require_valid_target(entry, entry.about)
        self._writer.draft(entry)

    def _inspected(self, incoming: EntryToImport) -> Entry:
        inspection = ContentInspection.of_request(self._checks)
        try:
            inspection.clean_json(msgspec.to_builtins(incoming))
        except Blocked as error:
            raise Refusal(Reason.CONTENT_BLOCKED, f"It was blocked: {error}.") from None
        provenance = msgspec.structs.replace(incoming.provenance or self._by, imported_by=self._by.author)
        untrusted = self._by.is_untrusted or taints([*provenance.findings, *inspection.findings], self._checks)
        return recast(incoming, Entry, provenance=with_findings(provenance, inspection.findings, untrusted=untrusted))

    async def _require_valid_target(self, entry: Entry, about: str) -> None:
        target = await self._writer.find(about)
        if target is None or target.layer not in _TARGET_LAYERS[entry.layer]:
            raise no_such_entry(about, " or ".join(_TARGET_LAYERS[entry.layer]))
        successor = await self._writer.find(entry.successor) if entry.successor else None
        if entry.successor and (successor is None or successor.layer not in CLAIM_LAYERS or successor is target):
            raise no_such_entry(entry.successor, "successor")
        if not target.provenance.is_untrusted:
            for each in filter(None, (entry, successor)):
                require_trusted(each.provenance, f"act on the trusted entry {about}")


def _require_form(entry: Entry) -> None:
    wanted = ("about",) * (entry.layer in _TARGET_LAYERS) if entry.purged else _REQUIRED_FIELDS.get(entry.layer, ())
    if lacking := [name for name in wanted if not getattr(entry, name)]:
        raise Refusal(Reason.INVALID_PARAMS, f"A {entry.layer} entry needs: {', '.join(lacking)}.")
    stray = [name for name, layers in _LAYERS_OF_FIELD.items() if getattr(entry, name) and entry.layer not in layers]
    if stray:
        raise Refusal(Reason.INVALID_PARAMS, f"A {entry.layer} entry cannot have: {', '.join(stray)}.")
    is_ending = entry.layer in ("conflict", "review")
    if entry.id.endswith("-end") != is_ending or (is_ending and entry.id != id_of_ending(entry.about or "")):
        raise Refusal(
            Reason.INVALID_PARAMS, "The id of a conflict or review, and of no other, is its `about` and -end."
        )
    if entry.purged and (entry.prose or entry.changes):
        raise Refusal(Reason.INVALID_PARAMS, "A purged entry has no text.")

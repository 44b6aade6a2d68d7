"""The admin operations on a memory's corpus: the documents that its search ranks beside its entries."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from a2a_gateway._lib.text import quoted
from a2a_gateway.admin.memory import MemoryArguments
from a2a_gateway.admin.operation import Timestamp, admin_authorship, operation
from a2a_gateway.admin.purge import Purged, Purger
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.policy.vocabulary import MANAGE_CORPUS, PURGE_MEMORY, READ_MEMORY
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.authors import with_findings
from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.skills.memory.documents import DocumentPath, DocumentRow, current_documents
from a2a_gateway.skills.memory.search_feed import MemorySearchFeed
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import lookup_of

_MAX_DOCUMENTS = 1000  # In one request.


class DocumentToAdd(msgspec.Struct, forbid_unknown_fields=True):
    """A document to add to a corpus, or a new version of one."""

    path: DocumentPath
    text: str


class AddDocumentsArguments(MemoryArguments, kw_only=True):
    """The documents to add, and their labels."""

    documents: Annotated[list[DocumentToAdd], Meta(max_length=_MAX_DOCUMENTS)]
    untrusted: bool = False
    confidential: Annotated[bool, Meta(description="An entry that cites such a document is confidential too.")] = False
    relabel: Annotated[bool, Meta(description="Without this, even a removed document keeps its labels.")] = False


class RemoveDocumentsArguments(MemoryArguments, kw_only=True):
    """The documents to take out of a corpus."""

    paths: Annotated[list[DocumentPath], Meta(max_length=_MAX_DOCUMENTS)]


class PurgeDocumentArguments(MemoryArguments, kw_only=True):
    """The document to erase."""

    path: DocumentPath


class Outcome(msgspec.Struct):
    """What happened to one document."""

    path: str
    state: Literal["added", "updated", "unchanged", "refused", "removed", "absent"]
    problem: Annotated[str | None, Meta(description="Why the document was refused, or what the guard found.")] = None
    kept: Annotated[list[str], Meta(description="The labels that the document has only from an earlier version.")] = []


class Outcomes(msgspec.Struct):
    """What happened to each document in the request."""

    documents: list[Outcome]


class ListedDocument(msgspec.Struct):
    """A document in a corpus, without its text."""

    path: str
    lines: int
    bytes: int
    trust: str
    confidential: bool
    added_at: Timestamp


class Corpus(msgspec.Struct):
    """The current documents of a memory."""

    documents: list[ListedDocument]


@dataclass(frozen=True)
class CorpusOperations:
    """The admin operations on the documents in memories."""

    store: Store
    policy: ActivePolicy
    limits: Limits
    indexes: SearchIndexes
    purger: Purger

    @operation("GET", "corpus", READ_MEMORY)
    async def list_documents(self, context: CallContext, args: MemoryArguments) -> Corpus:
        """List a memory's documents."""
        memory_id, listed = args.resolve(context, self.policy).memory_id, []
        for path, lines, size, confidential, provenance in await current_documents(self.store, memory_id):
            by = msgspec.json.decode(provenance)
            listed.append(ListedDocument(path, lines, size, by["trust"], confidential, by["recorded_at"]))
        return Corpus(listed)

    @operation("POST", "corpus/add", MANAGE_CORPUS, files=True, stores=True)
    async def add(self, context: CallContext, args: AddDocumentsArguments) -> Outcomes:
        """Add or update documents, and index them.

        A document that is refused does not hold up the others.
        """
        args.require_exact_project(self.policy.revision.projects)
        config, checks = args.resolve(context, self.policy), self.policy.revision.checks_blocking_secrets
        documents = {each.path: each for each in args.documents}
        rows = await self._lock_and_read(context, config.memory_id, list(documents))
        pairs = zip(documents.values(), rows, strict=True)
        outcomes = [await self._add(context, args, checks, document, earlier) for document, earlier in pairs]
        context.details["written"] = sum(each.state in ("added", "updated") for each in outcomes)
        await context.changes.commit()
        await self.indexes.catch_up(MemorySearchFeed(self.store, config))
        return Outcomes(outcomes)

    @operation("POST", "corpus/remove", MANAGE_CORPUS, files=True)
    async def remove(self, context: CallContext, args: RemoveDocumentsArguments) -> Outcomes:
        """Take documents out of the corpus."""
        paths = list(dict.fromkeys(args.paths))
        rows = await self._lock_and_read(context, args.resolve(context, self.policy).memory_id, paths)
        return Outcomes([Outcome(path, _remove(context, row)) for path, row in zip(paths, rows, strict=True)])

    @operation("POST", "corpus/purge", PURGE_MEMORY)
    async def purge(self, context: CallContext, args: PurgeDocumentArguments) -> Purged:
        """Erase every version of a document."""
        memory_id = args.resolve(context, self.policy).memory_id
        [row] = await self._lock_and_read(context, memory_id, [args.path])
        target = await self.purger.find_target(DocumentRow, (*memory_id, args.path), row, "text")
        if target is None:
            raise Refusal(Reason.ENTRY_NOT_FOUND, f"The corpus has never had {quoted(args.path)}.")
        _remove(context, row)
        return await self.purger.erase(context, args.project, [target], {DocumentRow.TABLE: str(memory_id)})

    async def _lock_and_read(
        self, context: CallContext, memory: MemoryId, paths: list[str]
    ) -> list[DocumentRow | None]:
        await context.changes.lock([lookup_of(DocumentRow, *memory)])
        return await self.store.latest_of_each(DocumentRow, [(*memory, path) for path in paths])

    async def _add(
        self,
        context: CallContext,
        args: AddDocumentsArguments,
        checks: Checks,
        document: DocumentToAdd,
        earlier: DocumentRow | None,
    ) -> Outcome:
        try:
            text, findings = await asyncio.to_thread(_inspect, document, checks, self.limits.document_bytes)
        except ValueError as error:
            return Outcome(document.path, "refused", str(error))
        is_untrusted = args.untrusted or taints(findings, checks)
        kept = _kept_labels(earlier, is_untrusted, args.confidential) if earlier and not args.relabel else []
        by = with_findings(admin_authorship(context), findings, untrusted=is_untrusted or "untrusted" in kept)
        confidential = args.confidential or "confidential" in kept
        found = ", ".join(f"{each} at line {each.where}" for each in findings[:3]) or None
        if earlier and _text_and_labels(earlier) == (text, by.is_untrusted, confidential):
            return Outcome(document.path, "unchanged", found, kept)
        row = DocumentRow(
            project_id=args.project,
            memory=args.memory,
            path=document.path,
            lines=text.removesuffix(b"\n").count(b"\n") + 1,
            size=len(text),
            removed=False,
            confidential=confidential,
            provenance=msgspec.json.encode(by).decode(),
            text=text,
        )
        context.changes.add(row, replaces=earlier)
        return Outcome(document.path, "updated" if earlier and not earlier.removed else "added", found, kept)


def _remove(context: CallContext, row: DocumentRow | None) -> Literal["removed", "absent"]:
    if row is None or row.removed:
        return "absent"
    # The untrusted label outlasts the removal, so that it applies if the document is added again.
    admin = admin_authorship(context)
    by = msgspec.json.encode(admin.distrusted() if row.authorship().is_untrusted else admin).decode()
    removal = msgspec.structs.replace(row, removed=True, text=None, lines=0, size=0, provenance=by)
    context.changes.add(removal, replaces=row)
    return "removed"


def _kept_labels(earlier: DocumentRow, is_untrusted: bool, is_confidential: bool) -> list[str]:
    kept = ["untrusted"] * (earlier.authorship().is_untrusted and not is_untrusted)
    return kept + ["confidential"] * (earlier.confidential and not is_confidential)


def _text_and_labels(row: DocumentRow) -> tuple[bytes | None, bool, bool]:
    return row.text, row.authorship().is_untrusted, row.confidential


def _inspect(document: DocumentToAdd, checks: Checks, max_bytes: int) -> tuple[bytes, list[Finding]]:
    """Run the guard on a document line by line, so that each finding has its line. Raise ValueError to refuse it."""
    if len(document.text.encode()) > max_bytes:
        raise ValueError(f"it is over the limit document_bytes ({max_bytes})")
    inspection, lines = ContentInspection.of_request(checks), document.text.replace("\r\n", "\n").split("\n")
    try:
        inspection.check_ids([document.path], "0, its name")
        inspection.clean_text([f"{line}\n" for line in lines], [str(number + 1) for number in range(len(lines))])
    except Blocked as blocked:
        raise ValueError(f"{blocked.finding} at line {blocked.finding.where}") from None
    return "\n".join(lines).encode(), inspection.findings

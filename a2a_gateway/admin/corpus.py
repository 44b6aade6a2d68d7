"""The documents that a memory's search ranks beside its entries."""

import asyncio
from typing import Annotated, Literal

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.admin.memory import InMemory
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Timestamp
from a2a_gateway.admin.purge import Purged, erase, target_of
from a2a_gateway.config.guard import Checks
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.policy.vocabulary import MANAGE_CORPUS, PURGE_MEMORY, READ_MEMORY
from a2a_gateway.skills.authors import with_findings
from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.skills.memory.documents import DocumentPath, DocumentRow
from a2a_gateway.skills.memory.search_feed import MemorySearchFeed
from a2a_gateway.store.tables import lookup_of

_MOST_AT_ONCE = 1000


class Document(msgspec.Struct, forbid_unknown_fields=True):
    path: DocumentPath
    text: str


class AddArguments(InMemory, kw_only=True):
    documents: Annotated[list[Document], msgspec.Meta(max_length=_MOST_AT_ONCE)]
    untrusted: bool = False
    confidential: bool = False
    """What cites them is confidential too."""
    relabel: bool = False
    """Without it, a document keeps the labels that it has, or had when it was removed."""


class RemoveArguments(InMemory, kw_only=True):
    paths: Annotated[list[DocumentPath], msgspec.Meta(max_length=_MOST_AT_ONCE)]


class OneDocument(InMemory, kw_only=True):
    path: DocumentPath


class Outcome(msgspec.Struct):
    path: str
    state: Literal["added", "updated", "unchanged", "refused", "removed", "absent"]
    problem: str | None = None
    """Why it was refused, or what the guard found."""
    kept: list[str] = []
    """The labels that it has only because it had them before."""


class Outcomes(msgspec.Struct):
    documents: list[Outcome]


class ListedDocument(msgspec.Struct):
    path: str
    lines: int
    bytes: int
    trust: str
    confidential: bool
    added_at: Timestamp


class Corpus(msgspec.Struct):
    documents: list[ListedDocument]


async def list_documents(context: AdminContext, chosen: InMemory) -> Corpus:
    newest = "SELECT max(position) FROM documents WHERE project_id = ? AND memory = ? GROUP BY lookup"
    query = f"""SELECT path, lines, size, confidential, provenance FROM documents
                WHERE position IN ({newest}) AND NOT removed ORDER BY path"""
    memory_id, listed = chosen.config(context).memory_id, []
    for path, lines, size, confidential, provenance in await context.admin.store.scan(
        lambda db: db.query(query, memory_id)
    ):
        by = msgspec.json.decode(provenance)
        listed.append(ListedDocument(path, lines, size, by["trust"], confidential, by["recorded_at"]))
    return Corpus(listed)


async def add(context: AdminContext, given: AddArguments) -> Outcomes:
    """One that is refused does not hold up the others."""
    given.require_exact_project(context)
    admin, config, outcomes = context.admin, given.config(context), []
    checks, documents = admin.in_force.revision.checks.blocking_secrets, {each.path: each for each in given.documents}
    for document, earlier in zip(
        documents.values(), await _locked(context, config.memory_id, list(documents)), strict=True
    ):
        try:
            text, findings = await asyncio.to_thread(_inspected, document, checks, admin.limits.document_bytes)
        except ValueError as error:
            outcomes.append(Outcome(document.path, "refused", str(error)))
            continue
        is_untrusted = given.untrusted or taints(findings, checks)
        kept = _kept(earlier, is_untrusted, given.confidential) if earlier and not given.relabel else []
        by = with_findings(context.authorship, findings, untrusted=is_untrusted or "untrusted" in kept)
        confidential = given.confidential or "confidential" in kept
        found = ", ".join(f"{each} at line {each.where}" for each in findings[:3]) or None
        if earlier and _nature(earlier) == (text, by.is_untrusted, confidential):
            outcomes.append(Outcome(document.path, "unchanged", found, kept))
            continue
        outcomes.append(Outcome(document.path, "updated" if earlier and not earlier.removed else "added", found, kept))
        context.permit.changes.add(
            DocumentRow(
                project_id=given.project,
                memory=given.memory,
                path=document.path,
                lines=text.removesuffix(b"\n").count(b"\n") + 1,
                size=len(text),
                removed=False,
                confidential=confidential,
                provenance=msgspec.json.encode(by).decode(),
                text=text,
            ),
            replaces=earlier,
        )
    context.permit.details["written"] = sum(each.state in ("added", "updated") for each in outcomes)
    await context.permit.changes.commit()
    await admin.indexes.catch_up(MemorySearchFeed(admin.store, config))
    return Outcomes(outcomes)


async def remove(context: AdminContext, given: RemoveArguments) -> Outcomes:
    paths = list(dict.fromkeys(given.paths))
    rows = await _locked(context, given.config(context).memory_id, paths)
    return Outcomes([Outcome(path, _remove(context, row)) for path, row in zip(paths, rows, strict=True)])


async def purge(context: AdminContext, chosen: OneDocument) -> Purged:
    memory_id = chosen.config(context).memory_id
    [row] = await _locked(context, memory_id, [chosen.path])
    text = await target_of(context.admin.store, DocumentRow, (*memory_id, chosen.path), row, "text")
    if text is None:
        raise Refusal(Reason.ENTRY_NOT_FOUND, f"The corpus has never had {quoted(chosen.path)}.")
    _remove(context, row)
    return await erase(context, chosen.project, [text], {DocumentRow.TABLE: str(memory_id)})


async def _locked(context: AdminContext, memory_id: MemoryId, paths: list[str]) -> list[DocumentRow | None]:
    await context.permit.changes.lock([lookup_of(DocumentRow, *memory_id)])
    return await context.admin.store.latest_of_each(DocumentRow, [(*memory_id, path) for path in paths])


def _remove(context: AdminContext, row: DocumentRow | None) -> Literal["removed", "absent"]:
    if row is None or row.removed:
        return "absent"
    # The label outlasts the removal, for when the document is added again.
    remover = context.authorship.distrusted() if row.authorship().is_untrusted else context.authorship
    by = msgspec.json.encode(remover).decode()
    removal = msgspec.structs.replace(row, removed=True, text=None, lines=0, size=0, provenance=by)
    context.permit.changes.add(removal, replaces=row)
    return "removed"


def _kept(earlier: DocumentRow, is_untrusted: bool, is_confidential: bool) -> list[str]:
    kept = ["untrusted"] * (earlier.authorship().is_untrusted and not is_untrusted)
    return kept + ["confidential"] * (earlier.confidential and not is_confidential)


def _nature(row: DocumentRow) -> tuple[bytes | None, bool, bool]:
    return row.text, row.authorship().is_untrusted, row.confidential


def _inspected(document: Document, checks: Checks, most_bytes: int) -> tuple[bytes, list[Finding]]:
    """Line by line, so that a finding has its line. Raises ValueError."""
    if len(document.text.encode()) > most_bytes:
        raise ValueError(f"it is over the limit document_bytes ({most_bytes})")
    inspection, lines = ContentInspection.of_request(checks), document.text.replace("\r\n", "\n").split("\n")
    try:
        inspection.identifiers([document.path], "0, its name")
        inspection.text([f"{line}\n" for line in lines], [str(number + 1) for number in range(len(lines))])
    except Blocked as blocked:
        raise ValueError(f"{blocked.finding} at line {blocked.finding.where}") from None
    return "\n".join(lines).encode(), inspection.findings


OPERATIONS = (
    AdminOperation("GET", "corpus", READ_MEMORY, InMemory, list_documents, summary="List a memory's documents"),
    AdminOperation(
        "POST",
        "corpus/add",
        MANAGE_CORPUS,
        AddArguments,
        add,
        takes_files=True,
        stores=True,
        summary="Add or update documents, and index them",
    ),
    AdminOperation(
        "POST",
        "corpus/remove",
        MANAGE_CORPUS,
        RemoveArguments,
        remove,
        takes_files=True,
        summary="Take documents out of the corpus",
    ),
    AdminOperation(
        "POST", "corpus/purge", PURGE_MEMORY, OneDocument, purge, summary="Erase every version of a document"
    ),
)

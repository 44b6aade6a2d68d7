"""The table of a memory's corpus: documents that an admin has added, which search ranks and claims cite."""

import re
from typing import Annotated, NamedTuple

import msgspec

from a2a_gateway.skills.authors import Authorship
from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.store.store import Store
from a2a_gateway.store.usage import MeteredRow

DocumentPath = Annotated[str, msgspec.Meta(max_length=512, pattern=r"\A[^\x00-\x20\x7f-\xa0][^\x00-\x1f\x7f-\x9f]*\Z")]

_CITATION = re.compile(r"(.+)#L([0-9]{1,9})(?:-L?([0-9]{1,9}))?")


class DocumentRow(MeteredRow, kw_only=True):
    """One version of a document in a memory's corpus."""

    TABLE = "documents"
    KEY = ("project_id", "memory", "path")
    LARGE = "text"
    OWNER = "json_extract_string(provenance, 'author_uid')"
    LIVE = "position IN (SELECT max(position) FROM documents WHERE {condition} GROUP BY lookup)"

    project_id: str
    memory: str
    path: str
    lines: int
    size: int
    removed: bool
    confidential: bool
    provenance: str
    """An `Authorship` as JSON."""
    text: bytes | None

    def metered_to(self) -> str:
        return self.authorship().author_uid

    def authorship(self) -> Authorship:
        return msgspec.json.decode(self.provenance, type=Authorship)


async def current_documents(store: Store, memory_id: MemoryId) -> list[tuple[str, int, int, bool, str]]:
    """Return the path, lines, size, confidential label and provenance of each document in a memory's corpus."""
    newest = "SELECT max(position) FROM documents WHERE project_id = ? AND memory = ? GROUP BY lookup"
    query = f"""SELECT path, lines, size, confidential, provenance FROM documents
                WHERE position IN ({newest}) AND NOT removed ORDER BY path"""
    return await store.scan(lambda database: database.query(query, memory_id))


class CitedLines(NamedTuple):
    """A range of lines in a document, which a claim cites as PATH#L3-L9."""

    path: str
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.path}#L{self.first}-L{self.last}"


def lines_cited(citation: str) -> CitedLines | None:
    found = _CITATION.fullmatch(citation)
    return CitedLines(found[1], int(found[2]), int(found[3] or found[2])) if found else None

"""memory.search. The index only ranks: each hit is read from the store, and checked there."""

from typing import Annotated, Literal

import msgspec

from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.search.feed import Method, SearchHit
from a2a_gateway.skills.authors import Authorship
from a2a_gateway.skills.memory.config import MemoryConfig
from a2a_gateway.skills.memory.documents import CitedLines, DocumentRow
from a2a_gateway.skills.memory.empty_notice import notice_if_unwritten
from a2a_gateway.skills.memory.entries import MemoryRow, id_of_ending
from a2a_gateway.skills.memory.inputs import MemoryReadInput, config_of, on_memory
from a2a_gateway.skills.memory.reader import Gap, MemoryReader, read
from a2a_gateway.skills.memory.search_feed import DOCUMENT, UNTRUSTED, feed_of
from a2a_gateway.skills.skill import ProseSkill, SkillContext

SearchedLayer = Literal["knowledge", "lesson", "log", "document"]
_MOST_CHARACTERS = 4000


class SearchMemoryInput(MemoryReadInput, kw_only=True):
    query: Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
    layers: Annotated[list[SearchedLayer], msgspec.Meta(max_length=4)] = []
    trusted_only: bool = False
    limit: Annotated[int, msgspec.Meta(ge=1, le=50)] = 10


class MemorySearchHit(msgspec.Struct, kw_only=True, omit_defaults=True):
    citation: str
    """What to put in `evidence`."""
    layer: str
    source: str
    """A document's path, or the memory that holds the entry."""
    first_line: int
    last_line: int
    text: str
    cut_short: bool = False
    kind: str | None = None
    topic: str | None = None
    happened_at: str | None = None
    confidential: bool = False
    provenance: Authorship


class SearchMemoryOutput(msgspec.Struct, omit_defaults=True):
    results: list[MemorySearchHit]
    unknown: list[Gap]
    ranked_by: Method
    notice: str = ""
    """That nothing was ever written to this memory, and which one may have been meant."""


async def search(call: SkillContext, request: SearchMemoryInput) -> SearchMemoryOutput:
    config, shunned = config_of(call, request), [UNTRUSTED] * request.trusted_only
    ranking = await call.indexes.search(
        await feed_of(call.store, config), request.query, any_of=request.layers, none_of=shunned, most=request.limit
    )
    found = await _in_entries(call, config, list(ranking.hits)) | await _in_documents(call, config, list(ranking.hits))
    results = [found[hit] for hit in ranking.hits if hit in found]
    results = [each for each in results if not (request.trusted_only and each.provenance.is_untrusted)]
    for each in results:
        each.text, each.cut_short = each.text[:_MOST_CHARACTERS], len(each.text) > _MOST_CHARACTERS
        call.output_origins.append(each.provenance.origin())
    has_own = any(each.layer == DOCUMENT or each.source == str(config.memory_id) for each in results)
    notice = "" if has_own else await notice_if_unwritten(call, config, SEARCH.action)
    return SearchMemoryOutput(results, await read(call.store, config, MemoryReader.gaps), ranking.method, notice)


async def _in_entries(
    call: SkillContext, config: MemoryConfig, hits: list[SearchHit]
) -> dict[SearchHit, MemorySearchHit]:
    memory_ids = {str(memory_id): memory_id for memory_id in (config.memory_id, *config.sources)}
    wanted = [
        (hit, memory_ids[where], entry_id)
        for hit in hits
        for entry_id, _, where in [hit.key.partition(" ")]
        if entry_id != DOCUMENT and where in memory_ids
    ]
    keys = [(*memory_id, each) for _, memory_id, entry_id in wanted for each in (entry_id, id_of_ending(entry_id))]
    rows, found = await call.store.latest_of_each(MemoryRow, keys), {}
    for (hit, memory_id, _), row, ending in zip(wanted, rows[::2], rows[1::2], strict=True):
        entry = row.entry() if row and not ending else None
        if entry and not entry.purged and (memory_id == config.memory_id or entry.is_shareable):
            found[hit] = MemorySearchHit(
                citation=entry.id,
                layer=entry.layer,
                source=str(memory_id),
                first_line=hit.first_line,
                last_line=hit.last_line,
                text=entry.prose,
                kind=entry.kind,
                topic=entry.topic,
                happened_at=entry.happened_at,
                confidential=entry.confidential,
                provenance=entry.provenance.in_short(),
            )
    return found


async def _in_documents(
    call: SkillContext, config: MemoryConfig, hits: list[SearchHit]
) -> dict[SearchHit, MemorySearchHit]:
    paths = {hit: hit.key.partition(" ")[2] for hit in hits if hit.key.startswith(f"{DOCUMENT} ")}
    rows = await call.store.latest_of_each(DocumentRow, [(*config.memory_id, path) for path in paths.values()])
    return {
        hit: MemorySearchHit(
            citation=str(CitedLines(row.path, hit.first_line, hit.last_line)),
            layer=DOCUMENT,
            source=row.path,
            first_line=hit.first_line,
            last_line=hit.last_line,
            text=b"\n".join(row.text.split(b"\n", hit.last_line)[hit.first_line - 1 : hit.last_line]).decode(),
            confidential=row.confidential,
            provenance=row.authorship().in_short(),
        )
        for hit, row in zip(paths, rows, strict=True)
        if row and row.text and hit.last_line <= row.lines
    }


SEARCH = ProseSkill(
    CedarAction("memory.search", "read", "Memory"),
    "Rank current knowledge, lessons, logs and the corpus by a query. Each result has its source, its lines and a "
    "`citation` for `evidence`. Untrusted results are labelled, and taint you.",
    {"query": "postgres version on staging"},
    SearchMemoryInput,
    SearchMemoryOutput,
    on_memory,
    search,
)

"""Memory entries and their table. An entry is never changed: later entries end or confirm it."""

import secrets
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from a2a_gateway._lib.text import quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.authors import Authorship
from a2a_gateway.skills.fields import Confidence, Evidence, Kind, Label, Source, Tags
from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.skills.memory.times import TimeSpan, When, between, day_of, span_of
from a2a_gateway.skills.skill import Prose, SkillInput
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.usage import MeteredRow

S = TypeVar("S", bound=msgspec.Struct)

Layer = Literal["log", "knowledge", "lesson", "gap", "conflict", "confirmation", "proposal", "review"]
ReviewVerdict = Literal["approved", "rejected"]
CLAIM_LAYERS = ("knowledge", "lesson")

EntryId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}(-end)?\Z", description="An entry's id.")]

_OUTLINE = (
    *("id", "layer", "kind", "happened_at", "until", "confidential"),
    *("about", "successor", "replaces", "proposal", "verdict"),
)
_WEIGHT_OF_A_CLAIM = 64  # A fixed cost, so that the budget limits the number of claims too.


class Successor(SkillInput, kw_only=True, omit_defaults=True):
    """A new claim. Its topic, subject, tags and correction default to those of the first claim that it replaces."""

    text: Prose
    kind: Kind
    topic: Label | None = None
    subject: Label | None = None
    tags: Tags | None = None
    correction: Prose | None = None
    evidence: Evidence = []
    confidence: Confidence | None = None
    source: Source | None = None
    happened_at: When | None = None
    confidential: bool = False


class Amendment(SkillInput, kw_only=True, omit_defaults=True):
    """One change of a curation. Without a successor the entries are retracted."""

    ids: Annotated[list[EntryId], Meta(min_length=1, max_length=100)]
    reason: Prose
    successor: Successor | EntryId | None = None
    date: When | None = None
    confidential: bool = False


class EntryContent(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The fields of a memory entry, apart from its provenance."""

    id: EntryId
    layer: Layer
    kind: Kind
    text: Annotated[str, Meta(description="A claim, a lesson's rule, a log's task, or any other entry's reason.")] = ""
    topic: Label | None = None
    subject: Label | None = None
    tags: Tags = []
    correction: str = ""
    done: list[str] = []
    decided: list[str] = []
    open: list[str] = []
    contributors: list[Label] = []
    evidence: Evidence = []
    confidence: Confidence | None = None
    source: Source | None = None
    happened_at: Annotated[
        When | None, Meta(description="Absent if unknown. For a conflict, when the old claim stopped holding.")
    ] = None
    until: Annotated[When | None, Meta(description="The end of a gap.")] = None
    about: Annotated[EntryId | None, Meta(description="The entry that this one ends, confirms or reviews.")] = None
    successor: EntryId | None = None
    replaces: Annotated[list[EntryId], Meta(max_length=100)] = []
    changes: list[Amendment] = []
    parties: Annotated[list[Label], Meta(description="The callers who may not review this proposal.")] = []
    verdict: ReviewVerdict | None = None
    proposal: Annotated[EntryId | None, Meta(description="The approved curation that this entry came from.")] = None
    confidential: bool = False
    purged: bool = False

    @property
    def weight(self) -> int:
        """The number of bytes that the entry takes from the knowledge budget."""
        words = (self.text, self.correction, self.topic, self.subject, self.source, *self.tags, *self.evidence)
        return _WEIGHT_OF_A_CLAIM + sum(len(each.encode()) for each in words if each)

    @property
    def prose(self) -> str:
        return "\n".join(filter(None, (self.text, self.correction, *self.done, *self.decided, *self.open)))


class Entry(EntryContent, kw_only=True):
    """A memory entry with its provenance."""

    provenance: Authorship

    @property
    def is_shareable(self) -> bool:
        return self.layer in CLAIM_LAYERS and not (self.confidential or self.purged or self.provenance.is_untrusted)


class Shown(Entry, kw_only=True):
    """A memory entry, with what later entries say about it."""

    held_until: str | None = None
    superseded_by: str | None = None
    confirmations: int = 0
    shared_from: str | None = None

    def abridged(self) -> "Shown":
        return msgspec.structs.replace(self, provenance=self.provenance.abridged())


class MemoryRow(MeteredRow, kw_only=True):
    """One stored memory entry.

    Most columns exist for finding entries. A purge clears `body`, `topic` and `tags`, so no other column may contain
    prose.
    """

    TABLE = "memories"
    KEY = ("project_id", "memory", "id")
    LARGE = "body"
    OWNER = "author_uid"
    LIVE = """NOT ends_with(id, '-end') AND NOT EXISTS (
        FROM memories ending WHERE ends_with(ending.id, '-end') AND ending.about = memories.lookup)"""

    project_id: str
    memory: str
    id: str
    layer: str
    kind: str
    topic: str | None
    tags: str | None
    """The tags in lower case, with spaces between them."""
    about: bytes | None
    """The lookup of the entry that this entry ends, confirms or decides."""
    successor: bytes | None
    """The lookup of the claim that replaces the ended entry."""
    verdict: str
    day: str
    happened_first: int | None
    happened_last: int | None
    ordered_at: int
    """When the entry happened, or else when it was recorded."""
    holds_from: int | None
    """None for a claim that replaces another, which holds from the date of that conflict."""
    recorded_at: int
    author: str
    author_uid: str
    untrusted: bool
    confidential: bool
    weight: int
    provenance: str
    """An `Authorship` as JSON."""
    outline: str
    """The part of the `EntryContent` that a purge leaves, as JSON."""
    body: bytes | None
    """The `EntryContent` as JSON."""

    @classmethod
    def of(cls, memory_id: MemoryId, entry: Entry) -> "MemoryRow":
        provenance, recorded_at = entry.provenance, span_of(entry.provenance.recorded_at).first
        happened = between(entry.happened_at, entry.until or entry.happened_at) if entry.happened_at else None
        return cls(
            project_id=memory_id.project,
            memory=memory_id.name,
            id=entry.id,
            layer=entry.layer,
            kind=entry.kind,
            topic=(entry.topic or "").casefold(),
            tags=" ".join(entry.tags).casefold(),
            about=lookup_of(cls, *memory_id, entry.about) if entry.about else None,
            successor=lookup_of(cls, *memory_id, entry.successor) if entry.successor else None,
            verdict=entry.verdict or "",
            day=day_of(entry.happened_at or provenance.recorded_at),
            happened_first=happened.first if happened else None,
            happened_last=happened.last if happened else None,
            ordered_at=happened.first if happened else recorded_at,
            holds_from=None if entry.replaces else (happened or TimeSpan()).first,
            recorded_at=recorded_at,
            author=provenance.author,
            author_uid=provenance.author_uid,
            untrusted=provenance.is_untrusted,
            confidential=entry.confidential,
            weight=entry.weight,
            provenance=msgspec.json.encode(provenance).decode(),
            outline=msgspec.json.encode(EntryContent(**{name: getattr(entry, name) for name in _OUTLINE})).decode(),
            body=msgspec.json.encode(recast(entry, EntryContent)),
        )

    @property
    def memory_id(self) -> MemoryId:
        return MemoryId(self.project_id, self.memory)

    @property
    def is_ending(self) -> bool:
        return self.id.endswith(id_of_ending(""))

    def metered_to(self) -> str:
        """An entry that ends another is history, like a record's deletion, and counts against nobody's quota."""
        return "" if self.is_ending else self.author_uid

    def entry(self) -> Entry:
        provenance = msgspec.json.decode(self.provenance, type=Authorship)
        content = msgspec.json.decode(self.body or self.outline, type=EntryContent)
        return recast(content, Entry, provenance=provenance, purged=content.purged or self.body is None)


def recast(struct: msgspec.Struct, other: type[S], /, **changed: object) -> S:
    """Convert a struct to another type, keeping the fields that the two have in common."""
    shared = {name: getattr(struct, name) for name in other.__struct_fields__ if name in struct.__struct_fields__}
    return other(**shared | changed)


def new_id() -> str:
    return secrets.token_hex(8)


def id_of_ending(entry_id: str) -> str:
    """Return the id of the only conflict or review that can end an entry, so that one lookup shows if it ended."""
    return f"{entry_id}-end"


def no_such_entry(entry_id: str, what: str = "entry") -> Refusal:
    return Refusal(Reason.ENTRY_NOT_FOUND, f"This memory has no {what} {quoted(entry_id)}.")

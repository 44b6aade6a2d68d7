"""A skill is declared once. Its card entry, MCP tool, Cedar action and reference docs come from that."""

import textwrap
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, TypeVar

import msgspec

from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import over_limit
from a2a_gateway.guard.origin import OriginLabel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE, AccessRequest, CedarAction, CedarEntity
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.json_schemas import CollectionSchemas
from a2a_gateway.skills.memory.config import MemoryConfigs
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction

# These names appear in rules and in the audit log, so they are short and hold no control characters.
ResourceName = Annotated[str, msgspec.Meta(min_length=1, max_length=128, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Prose = Annotated[str, msgspec.Meta(pattern=r"\S", description="Text that is not blank.")]
# Integers that a client which reads JSON numbers as doubles gets exactly.
SafeInteger = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class SkillInput(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Unknown fields are refused: a misspelt `if_version` must not become an unconditional write."""

    def check(self, limits: Limits) -> None:
        """Refuse what is over a limit, before policy is asked about each part of it."""


class WriteSkillInput(SkillInput, kw_only=True):
    """The input of a skill that writes. A retry of one returns the first result."""

    idempotency_key: Annotated[str, msgspec.Meta(min_length=1, max_length=512)] | None = None


InputT = TypeVar("InputT", bound=SkillInput)


CatalogKind = Literal["tool", "skill", "agent"]
_SUMMARY_CHARACTERS = 160


@dataclass(frozen=True)
class CatalogEntry:
    """A tool, a skill or an agent, as the registry has it."""

    name: str
    kind: CatalogKind
    description: str
    origin: OriginLabel
    invocation: Callable[[], dict[str, Any]]

    @property
    def summary(self) -> str:
        return textwrap.shorten(self.description[: 2 * _SUMMARY_CHARACTERS], _SUMMARY_CHARACTERS, placeholder="…")


class SearchableCatalog(Protocol):
    """What one caller may use."""

    async def search(self, query: str, kind: CatalogKind | None, most: int) -> list[CatalogEntry]: ...

    async def named(self, name: str) -> CatalogEntry | None: ...


class ResourcePermissions(msgspec.Struct, frozen=True, omit_defaults=True):
    resource: str
    """A * in its name stands for the names that no rule tells apart."""
    allowed: tuple[str, ...] = ()
    needs_approval: tuple[str, ...] = ()
    gated_if_tainted: tuple[str, ...] = ()
    """Allowed now, but refused or held for approval once the caller has been handed untrusted content."""


class PermissionLookup(Protocol):
    """What the policy in force says of one caller. It informs, and grants nothing."""

    @property
    def revision(self) -> str: ...

    async def around(self, *focus: CedarEntity) -> list[ResourcePermissions]:
        """On these first, and then on whatever else it may use."""

    def permits(self, access_request: AccessRequest, *, if_approved: bool = False) -> bool: ...


@dataclass(frozen=True)
class SkillContext:
    """A permitted use of a skill. What it adds to `changes` is committed with the call's audit record."""

    principal: Principal
    decision_id: str
    store: Store
    changes: Transaction
    limits: Limits
    schemas: CollectionSchemas
    catalog: SearchableCatalog
    rights: PermissionLookup
    memories: MemoryConfigs
    indexes: SearchIndexes
    checks: Checks
    origin: OriginLabel
    """That of its input."""
    granted: Collection[AccessRequest]
    """Those of the skill's wishes that policy permits."""
    output_origins: list[OriginLabel] = field(default_factory=list)
    """A skill adds the origin of all that it reads out."""


@dataclass(frozen=True, eq=False)
class Skill(Generic[InputT]):
    REFUSES_SECRETS: ClassVar[bool] = False
    """Whatever the guard's mode."""

    action: CedarAction
    description: str
    example: dict[str, Any]
    input_type: type[InputT]
    output_type: type[msgspec.Struct]
    access_requests: Callable[[CedarAction, str, InputT], Sequence[AccessRequest]]
    """What policy must permit, given the skill's action, the caller's project and the input."""
    run: Callable[[SkillContext, InputT], Awaitable[msgspec.Struct]]
    optional_requests: Callable[[str, InputT], Sequence[AccessRequest]] = lambda project, request: ()
    """Rights that it can do without, given the caller's project and the input."""

    @property
    def name(self) -> str:
        return self.action.name

    @cached_property
    def as_tool(self) -> dict[str, Any]:
        schemas = {"inputSchema": _schema_of(self.input_type), "outputSchema": _schema_of(self.output_type)}
        hints = {"readOnlyHint": self.action.group == "read", "openWorldHint": False}
        return {"name": self.name, "description": self.description, "annotations": hints} | schemas


class ProseSkill(Skill[InputT]):
    """One of memory or coordination: what it keeps is handed to other models as they begin their work."""

    REFUSES_SECRETS = True


def on_the_store(action: CedarAction, project: str, request: SkillInput) -> list[AccessRequest]:
    return [AccessRequest(action, STORE)]


def check_size(what: str, content: object, limits: Limits, limit_name: str) -> None:
    if len(msgspec.json.encode(content)) > (most := getattr(limits, limit_name)):
        raise over_limit(what, limit_name, most)


def _schema_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    """With the object at the top, where MCP wants it, and with patterns as JSON Schema writes them."""
    text = msgspec.json.encode(msgspec.json.schema(struct)).replace(b"\\\\A", b"^").replace(b"\\\\Z", b"$")
    definitions = msgspec.json.decode(text)["$defs"]
    top: dict[str, Any] = definitions.pop(struct.__name__)
    return {key: value for key, value in top.items() if key not in ("title", "description")} | (
        {"$defs": definitions} if definitions else {}
    )

"""The `@skill` decorator, and the context that a skill runs with.

A skill is declared once. Its card entry, MCP tool, Cedar action and reference docs all come from that declaration.
"""

import textwrap
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar, get_type_hints

import msgspec

from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import over_limit
from a2a_gateway.guard.origin_label import OriginLabel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import STORE, AccessRequest, CedarAction, CedarEntity, store_entity
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.fields import NOT_BLANK
from a2a_gateway.skills.json_schemas import CollectionSchemas
from a2a_gateway.skills.memory.config import MemoryConfigs
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction

# These names appear in rules and in the audit log, so they are short and hold no control characters.
ResourceName = Annotated[str, msgspec.Meta(min_length=1, max_length=128, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Prose = Annotated[str, msgspec.Meta(pattern=r"\S", description=NOT_BLANK)]
# Integers that a client which reads JSON numbers as doubles gets exactly.
SafeInteger = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class SkillInput(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of every skill's input.

    Unknown fields are refused, since a misspelt `if_version` must not become an unconditional write.
    """

    def check(self, limits: Limits) -> None:
        """Refuse an input that is over a limit, before policy is asked about each part of it."""


class WriteSkillInput(SkillInput, kw_only=True):
    """The base of the input of every skill that writes. A retry of such a skill returns the first result."""

    idempotency_key: Annotated[str, msgspec.Meta(min_length=1, max_length=512)] | None = None


InputT = TypeVar("InputT", bound=SkillInput)


CatalogKind = Literal["tool", "skill", "agent"]
_SUMMARY_CHARACTERS = 160
# For each type of Cedar resource, the field of a skill's input that names it.
_RESOURCE_FIELDS = {"Collection": "collection", "Lease": "lease", "Memory": "memory", "WorkItem": "item"}
_cached_entity = lru_cache(maxsize=1024)(store_entity)


@dataclass(frozen=True)
class CatalogEntry:
    """A tool, a skill or an agent that tools.search can find."""

    name: str
    kind: CatalogKind
    description: str
    origin: OriginLabel
    invocation: Callable[[], dict[str, Any]]
    tool: str | None
    """The name under which `/mcp` lists it."""

    @property
    def summary(self) -> str:
        return textwrap.shorten(self.description[: 2 * _SUMMARY_CHARACTERS], _SUMMARY_CHARACTERS, placeholder="…")


class SearchableCatalog(Protocol):
    """The tools, skills and agents that one caller may use."""

    async def search(self, query: str, kind: CatalogKind | None, most: int) -> list[CatalogEntry]: ...

    async def named(self, name: str) -> CatalogEntry | None: ...


class ResourcePermissions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The actions that a caller may perform on one resource."""

    resource: str
    """A * in its name stands for the names that no rule tells apart."""
    allowed: tuple[str, ...] = ()
    needs_approval: tuple[str, ...] = ()
    gated_if_tainted: tuple[str, ...] = ()
    """Actions that are allowed now, but are refused or need approval once the caller has received untrusted content."""


class PermissionLookup(Protocol):
    """Reports what the active policy permits one caller. It only informs, and grants nothing."""

    @property
    def revision(self) -> str: ...

    async def list_for(self, *focus: CedarEntity) -> list[ResourcePermissions]:
        """Return the caller's permissions on these resources first, and then on all others that it may use."""

    def permits(self, access_request: AccessRequest, *, if_approved: bool = False) -> bool: ...


class SkillContext(msgspec.Struct, frozen=True):
    """What a skill runs with, once its call is permitted.

    Rows added to `changes` are committed with the call's audit record.
    """

    principal: Principal
    decision_id: str
    store: Store
    changes: Transaction
    limits: Limits
    schemas: CollectionSchemas
    catalog: SearchableCatalog
    permissions: PermissionLookup
    memories: MemoryConfigs
    indexes: SearchIndexes
    checks: Checks
    origin: OriginLabel
    """The origin of the call's input."""
    granted: Collection[AccessRequest]
    """Those of the skill's `optional_requests` that policy permits."""
    hides_confidential: bool = False
    """Whether the output goes to a run whose item is not confidential, and so must have nothing that is."""
    output_origins: list[OriginLabel] = []
    """A skill adds the origin of everything that it returns. The gateway labels the response, and taints, by these."""


SkillFunction = Callable[[SkillContext, InputT], Awaitable[msgspec.Struct]]


@dataclass(frozen=True, eq=False)
class Skill(Generic[InputT]):
    """One operation of the store agent. `@skill` builds it, and describes its fields."""

    action: CedarAction
    description: str
    example: dict[str, Any]
    access_requests: Callable[[CedarAction, str, InputT], Sequence[AccessRequest]]
    optional_requests: Callable[[str, InputT], Sequence[AccessRequest]]
    refuses_secrets: bool
    input_type: type[InputT]
    output_type: type[msgspec.Struct]
    run: SkillFunction[InputT]

    @property
    def name(self) -> str:
        return self.action.name

    @cached_property
    def as_tool(self) -> dict[str, Any]:
        """The skill's definition as an MCP tool."""
        return {
            "name": self.name,
            "description": self.description,
            "annotations": {"readOnlyHint": self.action.group == "read", "openWorldHint": False},
            "inputSchema": schema_of(self.input_type, descriptions=True),
            "outputSchema": schema_of(self.output_type, descriptions=False),
        }


def on_named_resource(action: CedarAction, project: str, request: SkillInput) -> list[AccessRequest]:
    """Ask policy about the resource that the input names, or about the store itself for an action on an `Agent`."""
    if action.resource_type == "Agent":
        return [AccessRequest(action, STORE)]
    name = getattr(request, _RESOURCE_FIELDS[action.resource_type])
    return [AccessRequest(action, _cached_entity(action.resource_type, project, name))]


def skill(
    action: CedarAction,
    description: str,
    example: dict[str, Any],
    *,
    access_requests: Callable[[CedarAction, str, Any], Sequence[AccessRequest]] = on_named_resource,
    optional_requests: Callable[[str, Any], Sequence[AccessRequest]] = lambda project, request: (),
    refuses_secrets: bool = True,
) -> Callable[[SkillFunction[InputT]], Skill[InputT]]:
    """Turn `async def run(call: SkillContext, request: Input) -> Output` into a skill. List it in catalog.py.

    The annotations give the skill's input and output schemas. Models read `description` and the `example` input.

    `access_requests` returns what policy must permit, given the action, the caller's project and the input.
    `optional_requests` returns what the skill can do without; those that policy permits are in `call.granted`.

    With `refuses_secrets`, an input that contains a secret is refused whatever the guard's mode. Memory and work items
    need that, because other models read them as they begin their work.
    """

    def declare(run: SkillFunction[InputT]) -> Skill[InputT]:
        hints = get_type_hints(run)
        types = hints["request"], hints["return"]
        return Skill(action, description, example, access_requests, optional_requests, refuses_secrets, *types, run)

    return declare


def check_size(what: str, content: object, limits: Limits, limit_name: str) -> None:
    """Refuse content whose JSON is over the named limit."""
    if len(msgspec.json.encode(content)) > (most := getattr(limits, limit_name)):
        raise over_limit(what, limit_name, most)


def schema_of(struct: type[msgspec.Struct], *, descriptions: bool) -> dict[str, Any]:
    """Return a struct's JSON Schema, with the object at the top as MCP requires.

    Every model that lists tools pays for each word. So no schema has titles or the top class's docstring, and only an
    input has `descriptions` of its fields and nested classes.
    """
    # JSON Schema writes a pattern's anchors as ^ and $.
    text = msgspec.json.encode(msgspec.json.schema(struct)).replace(b"\\\\A", b"^").replace(b"\\\\Z", b"$")
    definitions = msgspec.json.decode(text)["$defs"]
    for definition in definitions.values():
        del definition["title"]
        if not descriptions:
            for each in (definition, *definition["properties"].values()):
                each.pop("description", None)
    top: dict[str, Any] = definitions.pop(struct.__name__)
    top.pop("description", None)
    return top | ({"$defs": definitions} if definitions else {})

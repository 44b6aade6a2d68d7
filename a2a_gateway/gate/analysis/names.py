"""Callers, actions and resources as admins write them: as in a rule, as KIND:NAME, or by name alone."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from a2a_gateway.config.callers import LOCAL_ISSUER
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.errors import GatewayError
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.identity.principal import ANONYMOUS
from a2a_gateway.policy.vocabulary import GATEWAY, STORE, Action, Entity, store_entity, tool_entity
from a2a_gateway.text import did_you_mean, nearest, quoted

ACTIONS_BY_NAME = {action.name: action for action in ACTIONS}
CALLER_TYPES = ("Client", "User", "Group", "Anonymous")
IN_THE_STORE = frozenset(action.resource_type for action in ACTIONS) - {"Agent", "Tool", "Gateway"}
RESOURCE_TYPES = ("Agent", "ToolServer", "Tool", "Gateway", *sorted(IN_THE_STORE))
_KINDS = {kind.lower(): kind for kind in (*CALLER_TYPES, *RESOURCE_TYPES)} | {"tools": "ToolServer"}
_AS_IN_A_RULE = re.compile(r'(\w+)::"(.*)"', re.DOTALL)


class BadQuestion(GatewayError):
    pass


class UnknownName(BadQuestion):
    pass


def typed(text: str) -> Entity | None:
    """None for a name alone."""
    if found := _AS_IN_A_RULE.fullmatch(text):
        return Entity(found[1], re.sub(r'\\([\\"])', r"\1", found[2]))
    kind, colon, name = text.partition(":")
    if not (colon and kind.lower() in _KINDS):
        return None
    name = name.removeprefix(":")  # A shell takes the quotes out of Client::"name".
    entity_type = _KINDS[kind.lower()]
    return Entity(entity_type, f"{LOCAL_ISSUER}/{name}" if entity_type == "User" and "/" not in name else name)


def action_named(name: str) -> Action:
    if name not in ACTIONS_BY_NAME:
        hint = did_you_mean(name, ACTIONS_BY_NAME) or " policy/schema.cedarschema lists them."
        raise BadQuestion(f"There is no action {quoted(name)}.{hint}")
    return ACTIONS_BY_NAME[name]


def caller_named(revision: Revision, text: str) -> Entity:
    meanings = [Entity("Client", text), Entity("Group", text), Entity("Anonymous", text)]
    meanings.append(Entity("User", text if "/" in text else f"{LOCAL_ISSUER}/{text}"))
    known = [*revision.clients, *revision.groups, *revision.users, ANONYMOUS.entity.id]
    return _one_of(revision, text, CALLER_TYPES, meanings, "client, user or group", known)


def resource_named(revision: Revision, text: str) -> Entity:
    """Where no action says which type is meant. The id of one in the store may still lack its project."""
    meanings = [Entity(kind, text) for kind in ("Agent", "ToolServer", "Tool", "Gateway")]
    known = [*revision.agents, *revision.tool_servers, STORE_AGENT, GATEWAY.id]
    what = "agent, tool server or tool (write a collection as collection:NAME)"
    return _one_of(revision, text, RESOURCE_TYPES, meanings, what, known)


def resource_for(action: Action, text: str, project: str) -> Entity:
    kind = action.resource_type
    entity = typed(text) or Entity(kind, text)
    if not text:
        if kind != GATEWAY.type and "." not in action.name:
            raise BadQuestion(f"Name the {kind} that {action.name} is on.")
        entity = GATEWAY if kind == GATEWAY.type else STORE
    if entity.type != kind:
        raise BadQuestion(f"{action.name} is on a resource of the type {kind}; name one.")
    return Entity(kind, f"{project}/{entity.id}") if kind in IN_THE_STORE and "/" not in entity.id else entity


def as_known_to(revision: Revision, resource: Entity) -> Entity:
    """With the attributes and parents that this revision gives it."""
    if resource.type == "Agent":
        return revision.agent_entity(resource.id)
    if resource.type == "Tool":
        name, _, tool = resource.id.partition(".")
        server = revision.tool_servers.get(name)
        return server.entity_of(tool) if server else tool_entity(name, tool)
    if resource.type in IN_THE_STORE:
        project, _, name = resource.id.partition("/")
        return store_entity(resource.type, project, name)
    return resource


def absence(revision: Revision, entity: Entity) -> tuple[str, str | None] | None:
    """What trust.toml lacks for it to exist, and a name that is near. None if it exists, or cannot be known to."""
    return (lack := lack_of(revision, entity)) and (lack.words, nearest(lack.name, lack.known))


def exists(revision: Revision, entity: Entity) -> bool:
    return lack_of(revision, entity) is None


class Lack(NamedTuple):
    """A name that trust.toml does not have, and those of its kind that it has."""

    words: str
    name: str
    known: Collection[str]


def lack_of(revision: Revision, entity: Entity) -> Lack | None:
    name, what = entity.id, entity.type.lower()
    known: Collection[str]
    match entity.type:
        case "Client":
            known = revision.clients
        case "Group":
            known = revision.groups
        case "User":
            issuer, _, outsider = name.partition("/")
            if outsider and issuer in revision.issuers:
                return None
            known = [f"{LOCAL_ISSUER}/{each}" for each in revision.users]
        case "Agent":
            known = [*revision.agents, STORE_AGENT]
        case "Tool" if "." not in name:
            return Lack(f"no tool {quoted(name)}: a tool is named SERVER.TOOL", name, ())
        case "Tool" | "ToolServer":
            name = name.partition(".")[0] if entity.type == "Tool" else name
            known, what = revision.tool_servers, "tool server"
        case "Gateway" | "Anonymous":
            known = [entity.type.lower()]
        case _:
            return None
    return None if name in known else Lack(f"no {what} {quoted(name)}", name, known)


def require_known(revision: Revision, entity: Entity) -> Entity:
    if lack := absence(revision, entity):
        raise UnknownName(f"There is {lack[0]}." + (f' Did you mean "{lack[1]}"?' if lack[1] else ""))
    return entity


def _one_of(
    revision: Revision, text: str, types: Collection[str], meanings: list[Entity], what: str, known: Iterable[str]
) -> Entity:
    if entity := typed(text):
        if entity.type not in types:
            raise BadQuestion(f"{quoted(text)} is not of the types {', '.join(types)}.")
        return require_known(revision, entity)
    match [each for each in meanings if exists(revision, each)]:
        case []:
            raise UnknownName(f"There is no {what} {quoted(text)}.{did_you_mean(text, known)}")
        case [only]:
            return only
        case several:
            spelt = " or ".join(f"{each.type.lower().replace('toolserver', 'tools')}:{each.id}" for each in several)
            raise BadQuestion(f"{quoted(text)} names more than one thing. Write {spelt}.")

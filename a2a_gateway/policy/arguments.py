"""This module picks a tool call's declared arguments out of the caller's JSON, as plain values for Cedar."""

import itertools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from typing import Any

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.arguments import DeclaredArguments
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.argument_forms import NotCanonical, policy_value
from a2a_gateway.policy.vocabulary import ArgumentValue, ArgumentValues

# Cedar decides each combination of the lists' members apart. These limits bound the work of one call.
MAX_VALUES, MAX_COMBINATIONS, MAX_CHARACTERS = 1000, 100, 65_536

ValueLists = Mapping[str, Sequence[ArgumentValue]]
"""The values under each name. An optional argument that is left out has none."""


def read_arguments(declared: DeclaredArguments, sent: Mapping[str, Any]) -> ValueLists:
    """Return what policy sees of each declared argument. Raises Refusal."""
    values, count, characters = {}, 0, 0
    for argument, entry in declared.items():
        found = []
        try:
            for value in _values_at(sent, argument, declared):
                count, characters = count + 1, characters + (len(value) if isinstance(value, str) else 0)
                if count > MAX_VALUES or characters > MAX_CHARACTERS:
                    raise _too_large(f"more than {MAX_VALUES} values or {MAX_CHARACTERS} characters")
                # An empty address is how many tools and models say "no copy". An empty path may mean a folder.
                is_blank = value == "" and entry.optional and entry.kind == "mail_domain"
                if not (value is None or is_blank):
                    found.append(policy_value(entry.kind, value))
                elif not entry.optional:
                    raise NotCanonical("is missing, null or an empty list")
        except NotCanonical as fault:
            cause = f"the argument {quoted(argument)} {fault}"
            message = f"Nothing was sent to the tool: {cause}."
            raise Refusal(Reason.INVALID_ARGUMENT, message, cause=cause, metadata={"argument": argument}) from None
        values[argument] = list(dict.fromkeys(found))
    return values


def by_name(declared: DeclaredArguments, values: ValueLists) -> ValueLists:
    """Join the values of arguments that share a name in rules. A name is left out unless `values` has them all."""
    joined: dict[str, dict[ArgumentValue, None]] = {}
    for argument, entry in declared.items():
        joined.setdefault(entry.name, {}).update(dict.fromkeys(values.get(argument, ())))
    unknown = {entry.name for argument, entry in declared.items() if argument not in values}
    return {name: list(each) for name, each in joined.items() if name not in unknown}


def combinations(values: ValueLists) -> list[ArgumentValues]:
    """Return each way to pick one value for every name. Policy must permit them all. Raises Refusal."""
    choices = [[(name, value) for value in each] for name, each in values.items() if each]
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise _too_large(f"more than {MAX_COMBINATIONS} combinations of distinct values")
    found = list(itertools.product(*choices))
    if sum(len(str(value)) for each in found for _, value in each) > MAX_CHARACTERS:
        raise _too_large(f"more than {MAX_CHARACTERS} characters in all their combinations")
    return found


def _too_large(what: str) -> Refusal:
    cause = f"the arguments that policy sees have {what}"
    return Refusal(Reason.INVALID_ARGUMENT, f"Nothing was sent to the tool: {cause}. Split the call.", cause=cause)


def _values_at(sent: Mapping[str, Any], argument: str, declared: DeclaredArguments) -> list[Any]:
    """Return the values of an argument, with None for each that is missing."""
    nodes: list[Any] = [sent]
    above = ""
    for key in argument.split("."):
        objects = [each for each in nodes if each is not None]
        if not all(isinstance(each, dict) for each in objects):
            raise NotCanonical("is inside something that is not an object")
        _require_one_spelling(set[str]().union(*objects), above, argument, declared)
        values = [None if each is None else each.get(key) for each in nodes]
        nodes = [member for each in values for member in (each or [None] if isinstance(each, list) else [each])]
        if len(nodes) > MAX_VALUES:
            raise _too_large(f"more than {MAX_VALUES} values")
        above += f"{key}."
    return nodes


def _require_one_spelling(names: Set[str], above: str, argument: str, declared: DeclaredArguments) -> None:
    """Raise NotCanonical if a server might take another of the names in the objects at `above` for the argument."""
    if len(names) > MAX_VALUES or sum(map(len, names)) > MAX_CHARACTERS:
        raise NotCanonical(f"is among more than {MAX_VALUES} names, or names of more than {MAX_CHARACTERS} characters")
    rest = argument.removeprefix(above)
    key = rest.partition(".")[0]
    spellings = {_bare(key), _bare(rest)}
    for other in names:
        is_alike = other != key and _bare(other) in spellings
        if is_alike and ("." in other or not any(f"{each}.".startswith(f"{above}{other}.") for each in declared)):
            raise NotCanonical("is given in another spelling, which the server might read")


def _bare(key: str) -> str:
    """Return a key without case, accents or punctuation. A lax server takes `FilePath` or `file-path` for file_path."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", key.partition("\0")[0]).upper().casefold())

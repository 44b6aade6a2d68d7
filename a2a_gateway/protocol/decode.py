"""This module converts parsed JSON to typed structs. It accepts ProtoJSON's spellings, but nothing ambiguous."""

import functools
import re
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from a2a_gateway.protocol.pattern_errors import in_plain_words

T = TypeVar("T")
_Normalise = Callable[[Any], Any]
_NOT_NULL = str | bool | int | float | list[Any] | dict[Any, Any]


class MalformedMessage(ValueError):
    """This error means that a message does not fit its type. Its text names the path, and may quote the sender."""

    @property
    def place(self) -> str:
        """The path at fault, such as `$.message.parts[0]`. It contains none of the sender's text."""
        return found[0] if (found := re.search(r"\$[\w.\[\]]*(?=`$)", str(self))) else "$"

    @property
    def fault(self) -> str:
        """What is wrong and where, with none of the sender's text. Only these openings are known to quote nothing."""
        what = str(self).partition(" - at `")[0]
        if not what.startswith(("Expected ", "Object missing required field ")) and not what.endswith("; send one"):
            what = "Expected one of the allowed values"
        return f"at {self.place}, {what[0].lower()}{what[1:].removesuffix('; send one')}"


def decode(value: Any, struct_type: type[T]) -> T:
    annotation: Any = struct_type
    try:
        msgspec.convert(value, _normal_form(annotation))
    except msgspec.ValidationError:
        value = _normaliser(annotation)(value)
    try:
        return msgspec.convert(value, struct_type)
    except msgspec.ValidationError as error:
        text = in_plain_words(str(error), struct_type)
        raise MalformedMessage(text if len(text) < 300 else f"{text[:150]}...{text[-150:]}") from None


class _OtherSpelling:
    """The type of a field under its other name. No JSON value has this type."""


@functools.cache
def _normal_form(annotation: Any) -> Any:
    """Return a type that fits only values which `_normaliser` would leave unchanged, so that it need not walk them."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return _normal_form(arguments[0])
    if origin is list:
        return types.GenericAlias(list, _normal_form(arguments[0]))
    if origin is typing.Literal:
        return str
    if annotation is int:
        return int
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        forms: dict[str, Any] = {}
        for field in msgspec.structs.fields(annotation):
            forms[field.name] = _OtherSpelling
            forms[field.encode_name] = _normal_form(field.type)
        return msgspec.defstruct(annotation.__name__, [(name, form, None) for name, form in forms.items()])
    return _NOT_NULL


@functools.cache
def _normaliser(annotation: Any) -> _Normalise:
    """Return a function that rewrites each allowed spelling of a value into the one that msgspec expects."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return _normaliser(arguments[0])
    if origin is list:
        item = _normaliser(arguments[0])
        return lambda value: [item(member) for member in value] if isinstance(value, list) else value
    if origin is typing.Literal:
        by_number = dict(enumerate(arguments, 0 if str(arguments[0]).endswith("UNSPECIFIED") else 1))
        return lambda value: by_number.get(value, value) if type(value) is int else value
    if annotation is int:
        return _integer
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return _struct_normaliser(annotation)
    return _as_it_is


def _struct_normaliser(struct_type: type[msgspec.Struct]) -> _Normalise:
    fields = {
        spelling: (field.encode_name, _normaliser(field.type), Any in (field.type, *typing.get_args(field.type)))
        for field in msgspec.structs.fields(struct_type)
        for spelling in (field.name, field.encode_name)
    }

    def normalise(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        members = {}
        for key, member in value.items():
            if key not in fields:
                members[key] = member  # The struct drops or refuses it, as its declaration says.
                continue
            name, normalise_member, takes_null = fields[key]
            # Parsers differ on which spelling wins, so one could be checked and the other acted on.
            if key != name and name in value:
                raise MalformedMessage(f"`{name}` and `{key}` are the same field; send one")
            if member is not None or takes_null:
                members[name] = member if normalise_member is _as_it_is else normalise_member(member)
        return members

    return normalise


def _as_it_is(value: Any) -> Any:
    return value


def _integer(value: Any) -> Any:
    """Accept 3.0, which the SDKs send inside data, and "3", which ProtoJSON allows, as the integer 3."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    return value

"""This module converts between protobuf bytes and JSON values, within the JSON limits and without rounding a number."""

from typing import Any, cast

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, EncodeError, Message

from a2a_gateway._lib.strict_json import JsonOverLimit
from a2a_gateway.config.limits import Limits

_LAST_EXACT_INTEGER = 2**53
# Protobuf's readers stop at 100 nested messages, and a level of JSON takes up to three.
_NESTED_MESSAGES, _ALWAYS_READABLE_DEPTH = 100, 30
_FREE_FORM = frozenset({"data", "metadata", "params", "header"})  # The keys below these are the sender's text.
_FIELDS_PER_VALUE = 4  # A member of a Struct is an entry, its key, its Value and that Value's kind.
_VARINT, _LENGTH_DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class ProtobufError(ValueError):
    """A protobuf error means that bytes are not the expected message, or that a value has no protobuf form.

    Its text quotes nothing from the message.
    """


def from_protobuf(content: bytes, message_type: type[Message], limits: Limits, *, with_defaults: bool = True) -> Any:
    """Return a message's ProtoJSON, in which a whole number is an integer. Raises ProtobufError or JsonOverLimit."""
    try:
        # Two bytes can make the parser allocate a hundred, so values are counted first wherever there may be too many.
        if len(content) > 2 * limits.json_values:
            _count_values(content, cast(Descriptor, message_type.DESCRIPTOR), limits.json_values)
        message = message_type.FromString(content)
    except (DecodeError, IndexError):
        name = message_type.DESCRIPTOR.name
        raise ProtobufError(f"it is not a protobuf {name} of at most {_NESTED_MESSAGES} nested messages") from None
    try:
        value = json_format.MessageToDict(message, always_print_fields_with_no_presence=with_defaults)
    except (json_format.Error, ValueError):
        raise ProtobufError("it has a number that is not finite, or a timestamp that is out of range") from None
    _restore_integers(value, limits)
    return value


def to_protobuf(value: dict[str, Any], message_type: type[Message]) -> bytes:
    """Return the bytes of a message that is given as ProtoJSON. Raises ProtobufError."""
    depth = _check_integers(value, "$", is_free_form=False)
    try:
        message = json_format.ParseDict(value, message_type(), ignore_unknown_fields=True)
        content = message.SerializeToString(deterministic=True)
        if depth > _ALWAYS_READABLE_DEPTH:
            message_type.FromString(content)
    except (json_format.ParseError, EncodeError, DecodeError):
        if depth > _ALWAYS_READABLE_DEPTH:
            raise ProtobufError(f"it nests deeper than the {_NESTED_MESSAGES} messages that protobuf reads") from None
        raise ProtobufError(f"a field does not have its type in {message_type.DESCRIPTOR.name}") from None
    return content


def _restore_integers(value: dict[str, Any], limits: Limits) -> None:
    """Replace 3.0 with 3 in place, as a Struct has only doubles. This walk also applies the limits."""
    level: list[Any] = [value]
    count = 0
    for _ in range(limits.json_depth):
        if (count := count + sum(map(len, level))) > limits.json_values:
            raise _too_many_values(limits.json_values)
        containers, level = level, []
        for container in containers:
            for key, member in container.items() if isinstance(container, dict) else enumerate(container):
                if isinstance(member, dict | list):
                    level.append(member)
                elif isinstance(member, float) and member.is_integer() and abs(member) <= _LAST_EXACT_INTEGER:
                    container[key] = int(member)
        if not level:
            return
    raise JsonOverLimit(f"it nests deeper than {limits.json_depth} levels", "json_depth", limits.json_depth)


def _check_integers(container: dict[str, Any] | list[Any], place: str, *, is_free_form: bool) -> int:
    """Refuse an integer that a double would round. Return the container's depth."""
    depth = 0
    for key, member in container.items() if isinstance(container, dict) else enumerate(container):
        is_container = isinstance(member, dict | list)
        if is_container or (isinstance(member, int) and not _fits_a_double(member)):
            here = place if is_free_form else f"{place}[{key}]" if isinstance(key, int) else f"{place}.{key}"
            if not is_container:
                raise ProtobufError(f"{here} has an integer that protobuf's doubles would round")
            depth = max(depth, _check_integers(member, here, is_free_form=is_free_form or key in _FREE_FORM))
    return depth + 1


def _fits_a_double(number: int) -> bool:
    return number.bit_length() < 1024 and float(number) == number


def _count_values(content: bytes, descriptor: Descriptor, most: int) -> None:
    """Walk the fields without building anything, and refuse a message that has too many."""
    open_messages, position, fields, items = [(descriptor, len(content))], 0, 0, 0
    while open_messages:
        descriptor, end = open_messages[-1]
        if position >= end:
            open_messages.pop()
            continue
        tag, position = _varint(content, position)
        field, wire_type = descriptor.fields_by_number.get(tag >> 3), tag & 7
        fields, items = fields + 1, items + bool(field and field.is_repeated)
        if items > most or fields > _FIELDS_PER_VALUE * most:
            raise _too_many_values(most)
        if wire_type == _LENGTH_DELIMITED:
            length, position = _varint(content, position)
            if field and field.message_type:
                open_messages.append((field.message_type, position + length))
            else:
                position += length
        elif wire_type == _VARINT:
            _, position = _varint(content, position)
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        if wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_BYTES) or len(open_messages) > _NESTED_MESSAGES + 1:
            raise DecodeError


def _varint(content: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, position = content[position], position + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise DecodeError


def _too_many_values(most: int) -> JsonOverLimit:
    return JsonOverLimit(f"it has more than {most} values", "json_values", most)

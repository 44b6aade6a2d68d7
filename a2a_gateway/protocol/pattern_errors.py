"""This module rewords msgspec's errors, so that they describe the expected string and not its regular expression."""

import functools
import typing
from collections.abc import Iterator
from typing import Any

import msgspec


def in_plain_words(complaint: str, struct_type: type) -> str:
    for pattern, description in _described_patterns(struct_type).items():
        complaint = complaint.replace(f"`str` matching regex {pattern!r}", description)
    return complaint


@functools.cache
def _described_patterns(struct_type: type) -> dict[str, str]:
    """Return the description of each pattern in a struct. If a pattern has several, the first is used."""
    described: dict[str, str] = {}
    for meta in _metas(struct_type, set()):
        if meta.pattern and meta.description:
            described.setdefault(meta.pattern, meta.description[0].lower() + meta.description[1:].removesuffix("."))
    return described


def _metas(annotation: Any, seen: set[type]) -> Iterator[msgspec.Meta]:
    if isinstance(annotation, msgspec.Meta):
        yield annotation
    elif isinstance(annotation, type) and issubclass(annotation, msgspec.Struct) and annotation not in seen:
        seen.add(annotation)
        for field in msgspec.structs.fields(annotation):
            yield from _metas(field.type, seen)
    for argument in typing.get_args(annotation):
        yield from _metas(argument, seen)

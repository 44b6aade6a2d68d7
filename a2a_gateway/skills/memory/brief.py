"""memory.brief: what an agent reads as it begins."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from a2a_gateway.policy.vocabulary import Action, store_entity
from a2a_gateway.skills.memory.asking import Reading, WithUntrusted, on_memory, space_of
from a2a_gateway.skills.memory.entries import Shown, Tags
from a2a_gateway.skills.memory.shelf import (
    BY_TOPIC,
    CURRENT,
    NEWEST_FIRST,
    TRUSTED,
    Gap,
    Picked,
    Shelf,
    of_layer,
    origins_of,
    read,
    shared_by,
)
from a2a_gateway.skills.memory.status import NO_ENTRIES, Curation, curation_of
from a2a_gateway.skills.memory.unwritten import notice_if_unwritten
from a2a_gateway.skills.skill import Invocation, ProseSkill, Right

SectionName = Literal["description", "working_rules", "rights", "knowledge", "recent_days", "lessons", "shared_rules"]
MOST_RIGHTS = 100
_MOST_LOGS, _MOST_LESSONS, _MOST_SHARED_RULES = 50, 20, 50
_MOST_WORDS = 500


class AskForBrief(Reading, kw_only=True):
    task: Annotated[str, msgspec.Meta(max_length=4096, description="What you are about to do.")] = ""
    tags: Tags = []
    days: Annotated[int, msgspec.Meta(ge=0, le=31, description="The last days that have logs.")] = 2
    with_untrusted: WithUntrusted = False


class Section(msgspec.Struct, omit_defaults=True):
    name: SectionName
    lines: list[str] = []
    rights: list[Right] = []
    entries: list[Shown] = []
    more: int = 0
    """How many did not fit."""
    withheld: int = 0
    """How many untrusted entries were left out."""

    @classmethod
    def of(cls, name: SectionName, picked: Picked) -> "Section":
        entries = [entry.in_short() for entry in picked.entries]
        return cls(name, entries=entries, more=picked.more, withheld=picked.withheld)


class Brief(msgspec.Struct, omit_defaults=True):
    memory: str
    is_empty: bool
    """Nothing was ever written to it: it is new, or its name is misspelt."""
    sections: list[Section]
    """A list, because the SDKs do not keep the order of an object's members."""
    unknown: list[Gap]
    curation: Curation
    notice: str = ""
    """That nothing was ever written to this memory, and which one may have been meant."""


def tags_in(text: str, tags: Iterable[str]) -> list[str]:
    """Those that are given, and each word of the text that could be one, with and without a plural's ending."""
    words = dict.fromkeys(re.findall(r"\w+(?:[-./:]\w+)+|\w+[+#]*", text) + re.findall(r"[^\W_]+", text))
    wanted = [each.casefold() for each in (*tags, *list(words)[:_MOST_WORDS])]
    return sorted({form for each in wanted for form in (each, each.removesuffix("s") or each, f"{each}s")})


def relevant_lessons(shelf: Shelf, tags: list[str], most: int, *, untrusted: bool) -> Picked:
    """Those with the most of these tags, and then imported ones that have none. With no tags to go by, the latest."""
    lessons = [shelf.here, of_layer("lesson"), CURRENT]
    if not tags:
        return shelf.pick(lessons, NEWEST_FIRST, most, untrusted=untrusted)
    lessons.append(("tags = '' OR list_has_any(string_split(tags, ' '), ?::VARCHAR[])", tags))
    order = f"len(list_intersect(string_split(tags, ' '), ?::VARCHAR[])) DESC, {NEWEST_FIRST}", tags
    return shelf.pick(lessons, order, most, untrusted=untrusted)


def shared_rules(shelf: Shelf, most: int) -> Picked:
    if not shelf.space.sources:
        return Picked([], 0, 0)
    rules = [shared_by(shelf.space.sources), ("kind = 'rule'",), CURRENT]
    return shelf.pick(rules, NEWEST_FIRST, most, untrusted=False)


def _recent_days(shelf: Shelf, days: int, *, untrusted: bool) -> Picked:
    """Untrusted logs must not push the days of trusted ones out of sight."""
    logs = [shelf.here, of_layer("log"), *([] if untrusted else [TRUSTED])]
    if not days:
        return Picked([], 0, 0)
    found = shelf.query("DISTINCT day", logs, f"ORDER BY day DESC LIMIT {days}")
    recent = [shelf.here, of_layer("log", "conflict"), ("day >= ?", found[-1][0] if found else "")]
    picked = shelf.pick(recent, NEWEST_FIRST, _MOST_LOGS, untrusted=untrusted)
    return picked._replace(entries=picked.entries[::-1])


async def brief(call: Invocation, request: AskForBrief) -> Brief:
    space, untrusted = space_of(call, request), request.with_untrusted
    rights = await call.rights.around(store_entity("Memory", *space.place))

    def work(shelf: Shelf) -> Brief:
        knowledge = shelf.pick([shelf.here, of_layer("knowledge"), CURRENT], BY_TOPIC, untrusted=untrusted)
        lessons = relevant_lessons(shelf, tags_in(request.task, request.tags), _MOST_LESSONS, untrusted=untrusted)
        sections = [
            Section("description", lines=list(filter(None, [space.declared.description]))),
            Section("working_rules", lines=space.declared.rules),
            Section("rights", rights=rights[:MOST_RIGHTS], more=len(rights[MOST_RIGHTS:])),
            Section.of("knowledge", knowledge),
            Section.of("recent_days", _recent_days(shelf, request.days, untrusted=untrusted)),
            Section.of("lessons", lessons),
            Section.of("shared_rules", shared_rules(shelf, _MOST_SHARED_RULES)),
        ]
        curation = curation_of(shelf)
        return Brief(str(space.place), curation is NO_ENTRIES, sections, shelf.gaps(), curation)

    reading = await read(call.store, space, work)
    if reading.is_empty:
        reading.notice = await notice_if_unwritten(call, space, BRIEF.action)
        reading.is_empty = bool(reading.notice)
    call.handed.extend(origin for section in reading.sections for origin in origins_of(section.entries))
    return reading


BRIEF = ProseSkill(
    Action("memory.brief", "read", "Memory"),
    "Read this first in every run: the project's description and working rules, your rights and approval gates, "
    "long-term knowledge, recent days, the lessons that fit your `task`, and shared rules.",
    {"task": "Write the migration for invoices"},
    AskForBrief,
    Brief,
    on_memory,
    brief,
)

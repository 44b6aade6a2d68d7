"""memory.brief: what an agent reads as it begins."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from a2a_gateway.policy.vocabulary import CedarAction, store_entity
from a2a_gateway.skills.memory.empty_notice import notice_if_unwritten
from a2a_gateway.skills.memory.entries import Shown, Tags
from a2a_gateway.skills.memory.inputs import MemoryReadInput, WithUntrusted, config_of, on_memory
from a2a_gateway.skills.memory.reader import (
    BY_TOPIC,
    CURRENT,
    NEWEST_FIRST,
    TRUSTED,
    EntrySelection,
    Gap,
    MemoryReader,
    of_layer,
    origins_of,
    read,
    shared_by,
)
from a2a_gateway.skills.memory.status import NO_ENTRIES, Curation, curation_of
from a2a_gateway.skills.skill import ProseSkill, ResourcePermissions, SkillContext

SectionName = Literal["description", "working_rules", "rights", "knowledge", "recent_days", "lessons", "shared_rules"]
MAX_PERMISSIONS = 100
_MOST_LOGS, _MOST_LESSONS, _MOST_SHARED_RULES = 50, 20, 50
_MOST_WORDS = 500


class MemoryBriefInput(MemoryReadInput, kw_only=True):
    task: Annotated[str, msgspec.Meta(max_length=4096, description="What you are about to do.")] = ""
    tags: Tags = []
    days: Annotated[int, msgspec.Meta(ge=0, le=31, description="The last days that have logs.")] = 2
    with_untrusted: WithUntrusted = False


class BriefSection(msgspec.Struct, omit_defaults=True):
    name: SectionName
    lines: list[str] = []
    rights: list[ResourcePermissions] = []
    entries: list[Shown] = []
    more: int = 0
    """How many did not fit."""
    withheld: int = 0
    """How many untrusted entries were left out."""

    @classmethod
    def of(cls, name: SectionName, picked: EntrySelection) -> "BriefSection":
        entries = [entry.in_short() for entry in picked.entries]
        return cls(name, entries=entries, more=picked.more, withheld=picked.withheld)


class MemoryBriefOutput(msgspec.Struct, omit_defaults=True):
    memory: str
    is_empty: bool
    """Nothing was ever written to it: it is new, or its name is misspelt."""
    sections: list[BriefSection]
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


def relevant_lessons(reader: MemoryReader, tags: list[str], most: int, *, untrusted: bool) -> EntrySelection:
    """Those with the most of these tags, and then imported ones that have none. With no tags to go by, the latest."""
    lessons = [reader.here, of_layer("lesson"), CURRENT]
    if not tags:
        return reader.pick(lessons, NEWEST_FIRST, most, untrusted=untrusted)
    lessons.append(("tags = '' OR list_has_any(string_split(tags, ' '), ?::VARCHAR[])", tags))
    order = f"len(list_intersect(string_split(tags, ' '), ?::VARCHAR[])) DESC, {NEWEST_FIRST}", tags
    return reader.pick(lessons, order, most, untrusted=untrusted)


def shared_rules(reader: MemoryReader, most: int) -> EntrySelection:
    if not reader.config.sources:
        return EntrySelection([], 0, 0)
    rules = [shared_by(reader.config.sources), ("kind = 'rule'",), CURRENT]
    return reader.pick(rules, NEWEST_FIRST, most, untrusted=False)


def _recent_days(reader: MemoryReader, days: int, *, untrusted: bool) -> EntrySelection:
    """Untrusted logs must not push the days of trusted ones out of sight."""
    logs = [reader.here, of_layer("log"), *([] if untrusted else [TRUSTED])]
    if not days:
        return EntrySelection([], 0, 0)
    found = reader.query("DISTINCT day", logs, f"ORDER BY day DESC LIMIT {days}")
    recent = [reader.here, of_layer("log", "conflict"), ("day >= ?", found[-1][0] if found else "")]
    picked = reader.pick(recent, NEWEST_FIRST, _MOST_LOGS, untrusted=untrusted)
    return picked._replace(entries=picked.entries[::-1])


async def brief(call: SkillContext, request: MemoryBriefInput) -> MemoryBriefOutput:
    config, untrusted = config_of(call, request), request.with_untrusted
    rights = await call.rights.around(store_entity("Memory", *config.memory_id))

    def work(reader: MemoryReader) -> MemoryBriefOutput:
        knowledge = reader.pick([reader.here, of_layer("knowledge"), CURRENT], BY_TOPIC, untrusted=untrusted)
        lessons = relevant_lessons(reader, tags_in(request.task, request.tags), _MOST_LESSONS, untrusted=untrusted)
        sections = [
            BriefSection("description", lines=list(filter(None, [config.declared.description]))),
            BriefSection("working_rules", lines=config.declared.rules),
            BriefSection("rights", rights=rights[:MAX_PERMISSIONS], more=len(rights[MAX_PERMISSIONS:])),
            BriefSection.of("knowledge", knowledge),
            BriefSection.of("recent_days", _recent_days(reader, request.days, untrusted=untrusted)),
            BriefSection.of("lessons", lessons),
            BriefSection.of("shared_rules", shared_rules(reader, _MOST_SHARED_RULES)),
        ]
        curation = curation_of(reader)
        return MemoryBriefOutput(str(config.memory_id), curation is NO_ENTRIES, sections, reader.gaps(), curation)

    reading = await read(call.store, config, work)
    if reading.is_empty:
        reading.notice = await notice_if_unwritten(call, config, BRIEF.action)
        reading.is_empty = bool(reading.notice)
    call.output_origins.extend(origin for section in reading.sections for origin in origins_of(section.entries))
    return reading


BRIEF = ProseSkill(
    CedarAction("memory.brief", "read", "Memory"),
    "Read this first in every run: the project's description and working rules, your rights and approval gates, "
    "long-term knowledge, recent days, the lessons that fit your `task`, and shared rules.",
    {"task": "Write the migration for invoices"},
    MemoryBriefInput,
    MemoryBriefOutput,
    on_memory,
    brief,
)

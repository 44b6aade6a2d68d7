"""Interprets a heading: whether it gives a date, marks lessons or confidential text, or names a part of a log."""

import re
from typing import Literal

from a2a_gateway._lib.text import printable
from a2a_gateway.memory_files.dates import DateInText, date_in

LogPart = Literal["done", "decided", "open"]

_PARTS: dict[LogPart, str] = {
    "done": r"done|completed?( tasks| work)?|finished|accomplish(ed|ments)|shipped|work done|what (i|we) did"
    r"|what (was done|happened)|(已|今日)?完成(事项|的工作)?",
    "decided": r"decided|(key )?decisions?( made)?|(重要|关键)?(决策|决定)",
    "open": r"open( (items|questions|issues|tasks|loops|threads))?|to ?dos?|next( (steps?|up|actions|session))?|pending"
    r"( (items|tasks))?|follow ?ups?|block(ers?|ed)|action items|in progress|tomorrow|unresolved|not done"
    r"|待办(事项)?|待处理(问题)?|下一步",
}
_LESSONS = re.compile(
    r"\b(lessons?|learnings|(i|we) learn(ed|t)|corrections|mistakes|gotchas|pitfalls)\b|\Alearn(ed|t)\Z|教训|踩坑"
)
_CONFIDENTIAL = re.compile(
    r"(?<!\bnot )(?<!\bnon )\b(confidential|private)\b|\b(do not|don t|dont|never) share\b"
    r"|\bnot (for sharing|to be shared)|机密|保密|私密"
)
_WEEKDAY = re.compile(r"((mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?)?")
_LAST_BRACKET = re.compile(r"[(\[\uff08]([^()\[\]\uff08\uff09]*)[)\]\uff09]\Z")
_SAYS_NOTHING = re.compile(
    r"\b(memory|memories|md|long|term|daily|log|notes?|journal|index|for|(mon|tues|wednes|thurs|fri|satur|sun)day)\b"
)
_MAX_MARK_LENGTH = 80
_AROUND_A_DATE = " -_:,|()[]\u2013\u2014"


def plain(heading: str) -> str:
    return " ".join(printable(re.sub(r"\s", " ", heading)).replace("**", "").split()).rstrip(":\uff1a ")


def words_in(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def date_of(heading: str) -> DateInText | None:
    """Return a date at a heading's start, or alone in a bracket at its end.

    Any other date, as in "True until 2026-02-01", is not the heading's own.
    """
    heading = plain(heading)
    if (dated := date_in(heading)) and _WEEKDAY.fullmatch(words_in(dated.before)):
        return dated._replace(before="")
    if (bracket := _LAST_BRACKET.search(heading)) and (day := day_named(bracket[1])):
        return DateInText(day, heading[: bracket.start()], "")
    return None


def day_named(heading: str) -> str | None:
    """Return the date of a heading that is only a date."""
    dated = date_in(heading)
    return dated.day if dated and _WEEKDAY.fullmatch(words_in(f"{dated.before} {dated.after}")) else None


def without(day: str | None, heading: str, *, anywhere: bool = False) -> str:
    """Return the heading without the date `day`."""
    dated = date_in(heading) if anywhere else date_of(heading)
    if dated is None or dated.day != day:
        return heading
    return f"{dated.before.strip(_AROUND_A_DATE)} {dated.after.strip(_AROUND_A_DATE)}".strip()


def says_confidential(heading: str) -> bool:
    return bool(_CONFIDENTIAL.search(words_in(heading)))


def is_only_confidential(line: str) -> bool:
    """Return whether a line is only a confidential mark, such as "**Private**" or "<h2>Confidential notes</h2>"."""
    words = words_in(re.sub(r"</?\w+>", "", line)) if len(line) <= _MAX_MARK_LENGTH else ""
    return bool(_CONFIDENTIAL.fullmatch(words.removesuffix(" notes")))


def says_nothing(title: str) -> bool:
    """Return whether a title is generic, such as "MEMORY.md - Long-term memory" or "Daily log, Monday"."""
    return not _SAYS_NOTHING.sub("", words_in(title)).strip()


def is_about_lessons(heading: str) -> bool:
    return bool(_LESSONS.search(words_in(heading)))


def part_named(heading: str) -> LogPart | None:
    """Return the part of a log that a heading names, if the heading says nothing else."""
    words = words_in(heading).removesuffix(" today")
    return next((part for part, names in _PARTS.items() if re.fullmatch(names, words)), None)


def part_begun(text: str) -> LogPart | None:
    """Return the part of a log that a text's first words name.

    "TODO: rotate the key" and "Next steps for billing" name one, and "Open source release" does not.
    """
    return part_named(re.split(r"[:\uff1a(/&\n]| [-\u2013\u2014] | (?:for|and|on) ", text[:100], maxsplit=1)[0])

"""Finds dates in handwritten text. An ambiguous date, such as 01/02/2026, is not taken as a date."""

import re
from datetime import date
from typing import NamedTuple

from a2a_gateway.errors import Refusal
from a2a_gateway.skills.memory.times import require_past

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = rf"\b(?P<month>{'|'.join(f'{name}|{name[:3]}' for name in _MONTHS)}|sept)\b\.?"
_YEAR, _DAY = r"(?P<year>(?:19|20)[0-9]{2})", r"(?P<day>[0-9]{1,2})"
_FORMS = [
    re.compile(rf"(?<![0-9]){form}(?![0-9])", re.IGNORECASE)
    for form in (
        rf"{_YEAR}(?P<between>[-/._])(?P<month>[0-9]{{1,2}})(?P=between){_DAY}",
        rf"{_YEAR} ?[年년] ?(?P<month>[0-9]{{1,2}}) ?[月월] ?{_DAY} ?[日일]",
        rf"{_MONTH} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
        rf"{_DAY}(?:st|nd|rd|th|\.)?[ -]{_MONTH},?[ -]{_YEAR}",
    )
]
_DAILY_NAME = re.compile(
    rf"(?:\A|/)(?:(?:daily|journal|log|memory|notes?|session)[-_ ])?{_YEAR}[-_./]?(?P<month>[0-9]{{2}})[-_./]?"
    r"(?P<day>[0-9]{2})(?![0-9])(?P<slug>[^/]*)\Z",
    re.IGNORECASE,
)
_RELATIVE_WORD = re.compile(r"(?<![^\W_])(after|before|by|due|from|of|since|to|until)[\W_]*\Z", re.IGNORECASE)


class DateInText(NamedTuple):
    """A date in ISO form, with the text before and after it."""

    day: str
    before: str
    after: str


def date_in(text: str) -> DateInText | None:
    for found in sorted(filter(None, (form.search(text) for form in _FORMS)), key=lambda found: found.start()):
        # 2026.3.2 is how some programs number their versions.
        is_version = "." in found[0] and found[0].replace(".", "").isdigit() and len(found[0]) < len("2026.03.02")
        if not is_version and (day := _day(found)):
            return DateInText(day, text[: found.start()], text[found.end() :])
    return None


def date_of_file(path_without_suffix: str) -> DateInText | None:
    if (found := _DAILY_NAME.search(path_without_suffix)) and (day := _day(found)):
        return DateInText(day, "", found["slug"])
    name = path_without_suffix.rpartition("/")[2]
    dated = date_in(name) or date_in(re.sub("[-_]", " ", name))
    # "prices-until-2026-03-01" and a plan for a day to come are about that day, and are not its log.
    if dated and dated.before and (_RELATIVE_WORD.search(dated.before) or not is_past(dated.day)):
        return None
    return dated


def is_past(day: str) -> bool:
    try:
        require_past(day)
    except Refusal:
        return False
    return True


def _day(found: re.Match[str]) -> str | None:
    name = found["month"].casefold()[:3]
    try:
        month = int(name) if name.isdigit() else [each[:3] for each in _MONTHS].index(name) + 1
        return date(int(found["year"]), month, int(found["day"])).isoformat()
    except ValueError:
        return None

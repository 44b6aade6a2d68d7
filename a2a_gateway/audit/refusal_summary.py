"""Summaries count the requests that get no audit record of their own."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.records import Record

_MOST_ADDRESSES, _MOST_CAUSES, _CAUSE_CHARACTERS = 32, 16, 200
_MOST_CALLERS = 100  # This many get their own summary, and all callers share this many allowances.


@dataclass
class RefusalSummary:
    """A summary counts one caller's requests, or those of all callers that are not named. Its size is bounded."""

    head: Record
    """The record that the summary will be written as, without the counts."""
    since: float = field(default_factory=clock.now)
    counts: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    addresses: Counter[str] = field(default_factory=Counter)

    @classmethod
    def begin(cls, caller: Record | None) -> Self:
        head = Record(kind="summary", outcome="counted")
        if caller:
            head.principal, head.principal_uid, head.project = caller.principal, caller.principal_uid, caller.project
        return cls(head)

    def add(self, record: Record) -> None:
        # Every part of this key is from a fixed set.
        self.counts[" ".join(filter(None, (record.outcome, record.action, record.reason)))] += 1
        _count(self.addresses, record.address or "unknown", 1, _MOST_ADDRESSES)
        if record.cause:
            _count(self.causes, record.cause[:_CAUSE_CHARACTERS], 1, _MOST_CAUSES)

    def absorb(self, later: Self) -> None:
        self.counts += later.counts
        for address, count in later.addresses.items():
            _count(self.addresses, address, count, _MOST_ADDRESSES)
        for cause, count in later.causes.items():
            _count(self.causes, cause, count, _MOST_CAUSES)

    def as_record(self) -> Record:
        details = {
            "since": timestamp(self.since),
            "total": self.counts.total(),
            "counts": dict(self.counts),
            "causes": dict(self.causes),
            "addresses": dict(self.addresses),
        }
        return msgspec.structs.replace(self.head, details=details)


class RefusalCounts:
    """The refusal counts are the unwritten summaries, and the records that each known caller got this minute."""

    def __init__(self, records_each: int) -> None:
        self._records_each = records_each
        self._minute, self._recorded, self._all_recorded = 0, Counter[tuple[str | None, str | None]](), 0
        self._summaries: dict[str | None, RefusalSummary] = {}
        """The summaries by the caller's uid."""

    @property
    def age_seconds(self) -> float:
        return max((clock.now() - each.since for each in self._summaries.values()), default=0)

    def is_over_allowance(self, record: Record) -> bool:
        """Whether the record must be counted and not written. If not, this uses up one record of the allowance.

        Each reason has its own allowance, so a flood for one reason hides no other.
        """
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._recorded, self._all_recorded = minute, Counter(), 0
        key = record.principal_uid, record.reason
        if self._recorded[key] >= self._records_each or self._all_recorded >= _MOST_CALLERS * self._records_each:
            return True
        self._recorded[key] += 1
        self._all_recorded += 1
        return False

    def count(self, record: Record) -> str:
        """Count a request, and return the id of the summary that counts it."""
        uid = record.principal_uid
        if uid not in self._summaries and len(self._summaries) >= _MOST_CALLERS:
            uid = None
        if uid not in self._summaries:
            self._summaries[uid] = RefusalSummary.begin(record if uid else None)
        self._summaries[uid].add(record)
        return self._summaries[uid].head.id

    def take(self) -> list[RefusalSummary]:
        taken, self._summaries = list(self._summaries.values()), {}
        return taken

    def put_back(self, unwritten: list[RefusalSummary]) -> None:
        """Take back the summaries that could not be written."""
        later, self._summaries = self.take(), {each.head.principal_uid: each for each in unwritten}
        for summary in later:
            uid = summary.head.principal_uid
            if uid not in self._summaries and len(self._summaries) < _MOST_CALLERS:
                self._summaries[uid] = summary
            else:
                self._summaries.setdefault(uid if uid in self._summaries else None, RefusalSummary.begin(None)).absorb(
                    summary
                )


def _count(counter: Counter[str], name: str, count: int, most_names: int) -> None:
    counter[name if name in counter or len(counter) < most_names else "others"] += count

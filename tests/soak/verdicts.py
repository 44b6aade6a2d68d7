"""What a soak must show. Each verdict is whether it held, and a line that says what was seen."""

import statistics
from collections import Counter
from dataclasses import dataclass

from tests.abuse.usage import MIB

WARM_UP = 0.4
"""Of the run."""
ALLOWED_GROWTH = 16 * MIB
ALLOWED_BLOCKS = 20_000  # Ten minutes have 24,000 calls between the two thirds.
_TOKEN_ENDPOINT = "IssueToken"  # Its decision is its only record.


@dataclass(frozen=True)
class Sample:
    resident_bytes: int
    duckdb_bytes: int
    """The most that it has reported so far: what it frees stays resident."""
    python_blocks: int
    descriptors: int
    threads: int


def _ends(samples):
    """The first and the last third of what follows the warm-up."""
    judged = samples[int(len(samples) * WARM_UP) :]
    return judged[: len(judged) // 3], judged[-(len(judged) // 3) :]


def memory_is_flat(samples):
    """By medians, as a snapshot takes memory for a moment."""
    first, last = (statistics.median(s.resident_bytes for s in part) for part in _ends(samples))
    return last - first <= ALLOWED_GROWTH, (
        f"resident memory, after warm-up: {first / MIB:.1f} MiB in the first third, "
        f"{last / MIB:.1f} in the last (it may grow by {ALLOWED_GROWTH // MIB})"
    )


def objects_are_flat(samples):
    """By the fewest, which leaves out garbage that awaits collection. It sees leaks too small for the other."""
    first, last = (min(each.python_blocks for each in part) for part in _ends(samples))
    return last - first <= ALLOWED_BLOCKS, (
        f"Python's allocated blocks, likewise: {first} and {last} (they may grow by {ALLOWED_BLOCKS})"
    )


def answers_were_as_expected(ledger):
    calls = sum(map(len, ledger.seconds.values()))
    examples = "".join(f"\n       {count} x {what}" for what, count in ledger.surprises.most_common(5))
    return not ledger.surprises, f"{calls} calls, {ledger.surprises.total()} with an unexpected answer{examples}"


def each_decision_has_its_records(ledger, records):
    decisions = [each for each in records if each["kind"] == "decision"]
    counts = Counter(each["id"] for each in decisions)
    results = Counter(each["id"] for each in records if each["kind"] == "result")
    allowed = Counter(
        each["id"] for each in decisions if each["outcome"] == "allow" and each["action"] != _TOKEN_ENDPOINT
    )
    wrong = sum(counts[each] != 1 for each in ledger.authenticated | counts.keys())
    unmatched = (allowed - results).total() + (results - allowed).total()
    return bool(ledger.authenticated) and not wrong and not unmatched, (
        f"{len(ledger.authenticated)} Decision-Ids, {wrong} without exactly one decision; "
        f"{len(allowed)} allowed calls, {unmatched} without exactly one result"
    )


def strangers_are_all_counted(ledger, records):
    """One that was sent as the gateway stopped may not have arrived."""
    single = sum(each.get("reason") == "INVALID_TOKEN" for each in records)
    summaries = (each["details"]["counts"] for each in records if each["kind"] == "summary")
    counted = sum(counts.get("deny INVALID_TOKEN", 0) for counts in summaries)
    return 0 < ledger.bad_tokens_refused <= single + counted <= ledger.bad_tokens_sent, (
        f"bad tokens: {ledger.bad_tokens_sent} sent, {ledger.bad_tokens_refused} refused, "
        f"{single + counted} in the log ({counted} of them in summaries)"
    )

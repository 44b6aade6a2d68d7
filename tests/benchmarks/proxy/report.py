"""Printing figures, and holding them against their targets."""

import statistics

_COLUMNS = (
    ("calls a second", "rate", ".0f"),
    ("median ms", "median_ms", ".2f"),
    ("p99 ms", "p99_ms", ".1f"),
    ("CPU µs a call", "cpu_us", ".0f"),
)


def spread(values, form=".0f"):
    """The median of the rounds, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_rounds(title, rounds):
    print(f"\n{title}\n{'':<24}{''.join(heading.ljust(26) for heading, _, _ in _COLUMNS)}the load's own CPU")
    for name, each in rounds.items():
        cells = (spread([getattr(one, figure) for one in each], form).ljust(25) + " " for _, figure, form in _COLUMNS)
        micros = statistics.median(one.load_cpu_us for one in each)
        percent = statistics.median(one.load_percent for one in each)
        print(f"{name:<24}{''.join(cells)}{micros:.0f} µs a call, {percent:.0f}% of a core", flush=True)


def ratios(rounds, others, figure):
    """Of neighbouring rounds, which met the same weather."""
    return [getattr(one, figure) / getattr(other, figure) for one, other in zip(rounds, others, strict=True)]


class Targets:
    def __init__(self):
        self._rows = []

    def at_least(self, name, values, bound):
        self._rows.append((name, spread(values, ".2f"), f"{bound} or more", statistics.median(values) >= bound))

    def at_most(self, name, values, bound):
        self._rows.append((name, spread(values, ".2f"), f"{bound} or less", statistics.median(values) <= bound))

    def print(self):
        """Returns whether all were met."""
        print(f"\n{'Measure':<66}{'measured':<28}target")
        for name, measured, target, is_met in self._rows:
            print(f"{name:<66}{measured:<28}{target:<16}{'met' if is_met else 'MISSED'}")
        return all(row[-1] for row in self._rows)

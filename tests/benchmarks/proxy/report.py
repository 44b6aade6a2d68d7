"""Printing figures, and holding them against their targets."""

import statistics


def spread(values, form=".0f"):
    """The median of the rounds, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_rounds(title, rounds):
    print(f"\n{title}\n{'':<24}{'calls a second':<24}{'median ms':<26}{'p99 ms':<26}CPU µs a call")
    for name, each in rounds.items():
        columns = [("rate", ".0f", 24), ("median_ms", ".2f", 26), ("p99_ms", ".1f", 26), ("cpu_us", ".0f", 0)]
        cells = (spread([getattr(one, figure) for one in each], form).ljust(width) for figure, form, width in columns)
        print(f"{name:<24}{''.join(cells)}", flush=True)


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
        print(f"\n{'Measure':<58}{'measured':<28}target")
        for name, measured, target, is_met in self._rows:
            print(f"{name:<58}{measured:<28}{target:<16}{'met' if is_met else 'MISSED'}")
        return all(row[-1] for row in self._rows)

"""Printing. Data goes to stdout and talk to stderr, and nobody's text gets to drive the terminal."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from a2a_gateway._lib.text import printable
from a2a_gateway.errors import GatewayError, Problem


def say(text: str) -> None:
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(text, keep="\n\t"), flush=True)


def show_json(data: object, *, indent: int | None = 2) -> None:
    # ASCII only, which also escapes whatever a terminal would act on.
    print(json.dumps(data, indent=indent), flush=True)


def show_table(header: Sequence[str] | None, rows: Iterable[Iterable[object]]) -> None:
    """Never wrapped or cut, so that each row is one line for grep."""
    lines = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    if header:
        lines.insert(0, list(header))
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip(), flush=True)


def show_fields(fields: Mapping[str, object]) -> None:
    show_table(None, [(name, value) for name, value in fields.items() if value not in (None, "")])


def warn_of_agents(agents: Iterable[Mapping[str, Any]]) -> None:
    for agent in agents:
        if agent["problem"]:
            say(f"warning: agent {agent['name']} has no route: {agent['problem']}")
        elif agent.get("warning"):
            say(f"warning: agent {agent['name']}: {agent['warning']}")


def warn_of_problems(problems: Iterable[Mapping[str, Any]]) -> None:
    for each in problems:
        say(f"warning: {each['kind']} {each['name']}: {each['problem']}")


def warn_of_rules(problems: Iterable[Mapping[str, Any]]) -> None:
    for each in problems:
        say(f"warning: {Problem(**each)}")


def conclude(report: Mapping[str, Any], success: str, as_json: bool) -> None:
    """End a check whose report has `ok` and `problems`, with exit 1 if it failed."""
    if as_json:
        show_json(report)
    if not report["ok"]:
        raise GatewayError("the check failed:" + "".join(f"\n  - {printable(each)}" for each in report["problems"]))
    if not as_json:
        show(success)

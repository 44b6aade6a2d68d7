"""The report that the purge commands print."""

from collections.abc import Mapping
from typing import Any

from a2a_gateway._lib.text import printable
from a2a_gateway.cli._shared import output


def show_purged(what: str, report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        output.show_json(report)
        return
    output.show(f"Purged {what}. Backups and exports still hold it.")
    notes = {
        "What could not be read of these damaged files might have held it too, and was deleted:": "deleted",
        "These are not the store's own files, and were left alone:": "may_remain_in",
    }
    for title, name in notes.items():
        if report.get(name):
            output.show("\n  ".join([title, *map(printable, report[name])]))

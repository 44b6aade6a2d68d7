"""What a command says once it has purged something."""

from collections.abc import Mapping
from typing import Any

from a2a_gateway.cli import output


def show_purged(what: str, report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        output.show_json(report)
        return
    output.show(f"Purged {what}. Backups and exports still hold it.")
    if report["may_remain_in"]:
        output.show("These set-aside files may hold it too:\n  " + "\n  ".join(report["may_remain_in"]))

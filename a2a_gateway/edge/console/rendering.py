"""Templates. Whatever is put into one is escaped, and its hidden characters are spelt out."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from a2a_gateway.edge.console import charts
from a2a_gateway.edge.console.actions import command_for, shell_line
from a2a_gateway.edge.console.pages import DECISIONS_PER_PAGE, PERIODS
from a2a_gateway.errors import Reason
from a2a_gateway.gate.analysis import wording
from a2a_gateway.gate.analysis.explanation import STAGES
from a2a_gateway.gate.analysis.names import ACTIONS_BY_NAME, typed
from a2a_gateway.text import json_diff, printable


def _as_text(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, Markup):
        return value
    return printable(str(value).replace("\r\n", "\n"), keep="\n\t")


def _size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'bytes' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def _laid_out(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _laid_out_if_whole(text: str) -> str:
    """Numbers stay as they were written: what is shown is what an approval covers."""
    try:
        return msgspec.json.format(text, indent=2)
    except msgspec.DecodeError:
        return text


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "number": "{:,}".format,
    "size": _size,
    "laid_out": _laid_out,
    "laid_out_if_whole": _laid_out_if_whole,
    "typed": typed,
}
_TEMPLATES.globals |= {
    "ACTIONS": list(ACTIONS_BY_NAME),
    "DECISIONS_PER_PAGE": DECISIONS_PER_PAGE,
    "MEANINGS": {reason.name: reason.meaning.replace("`", "") for reason in Reason},
    "PERIODS": list(PERIODS),
    "STAGES": STAGES,
    "charts": charts,
    "command_for": command_for,
    "json_diff": json_diff,
    "shell_line": shell_line,
    "wording": wording,
}


def render(template: str, facts: Mapping[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(facts)

"""The actions that the console's forms can post. Each runs one admin operation, and shows the equivalent command."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from a2a_gateway.oauth.forms import Form


@dataclass(frozen=True)
class ConsoleAction:
    """What one console form does: its admin operation, its notice, and the page that comes next."""

    command: str
    """The equivalent command, as a template that the form's fields fill in."""
    back: str
    """The page to redirect to, as a template that the reply and the form fill in."""
    done: Callable[[dict[str, Any]], str]
    """Makes the notice for the admin from the operation's reply."""
    arguments: Callable[[Form], Mapping[str, Any]] = dict
    operation: str | None = None
    """The admin operation's path, if it differs from the action's key in `ACTIONS`."""

    def page_after(self, form: Form, reply: dict[str, Any], notice: str) -> str:
        page = self.back.format_map(
            defaultdict(str, {name: quote(each, safe="") for name, each in form.items()}) | reply
        )
        return f"{page}{'&' if '?' in page else '?'}done={notice}"


def _tool_arguments(form: Form) -> dict[str, Any]:
    return {"server": form.get("server"), "digests": {form.get("name", ""): form.get("digest")}}


def _verification_notice(report: dict[str, Any]) -> str:
    return " ".join(report["problems"]) or f"All {report['rows']:,} rows, the journal and each snapshot can be read."


def _review(verb: str, verdict: str, done: str) -> ConsoleAction:
    return ConsoleAction(
        f"memory {verb} {{id}} --project {{project}} --memory {{memory}} --reason {{reason}}",
        "/memory/{project}?memory={memory}",
        done.format_map,
        lambda form: {**form, "verdict": verdict},
        operation="memory/review",
    )


ACTIONS = {
    "agents/approve": ConsoleAction(
        "agent approve {name} --digest {digest}", "/agents/{name}", "Approved. Agent {name} is {state}.".format_map
    ),
    "tools/approve": ConsoleAction(
        "tool approve {server}.{name} --digest {digest}",
        "/tools/{server}",
        "Approved {server}.{approved[0]}.".format_map,
        _tool_arguments,
    ),
    "locks/add": ConsoleAction(
        "lock add {target} --reason {reason} --for {seconds}s", "/clients", "Locked {target}.".format_map
    ),
    "locks/remove": ConsoleAction("lock remove {target}", "/clients", "Unlocked {target}.".format_map),
    "taints/clear": ConsoleAction(
        "taint clear {principal}", "/clients", "{principal} is no longer tainted.".format_map
    ),
    "approvals/grant": ConsoleAction(
        "approval grant {id}", "/approvals", "Granted. {principal} may make that call once.".format_map
    ),
    "approvals/deny": ConsoleAction("approval deny {id}", "/approvals", "Denied that call to {principal}.".format_map),
    "memory/approve": _review("approve", "approved", "Approved the curation. Entries that it ended: {ended}."),
    "memory/reject": _review("reject", "rejected", "Rejected the curation. No claim has changed."),
    "work/approve": ConsoleAction(
        "work approve {item} {event} --project {project}",
        "/work/{project}?item={item}",
        "Approved the requirement. The item is at revision {revision}.".format_map,
    ),
    "policy/apply": ConsoleAction(
        "policy apply --revision {revision}", "/policy", "Revision {revision} is active.".format_map
    ),
    "policy/shadow/stop": ConsoleAction(
        "policy shadow stop", "/policy/draft", "Draft {draft} no longer runs in shadow.".format_map
    ),
    "store/snapshot": ConsoleAction("store snapshot", "/store", "Took the snapshot {file}.".format_map),
    "store/verify": ConsoleAction("store verify", "/store", _verification_notice),
}


def command_for(path: str, form: Mapping[str, str]) -> str:
    """Return the command that does the same as a form. An option whose field is empty is left out."""
    words: list[str] = []
    for word in ACTIONS[path].command.split():
        filled = word.format_map(defaultdict(str, form))
        if filled == word.format_map(defaultdict(str)) != word and words[-1].startswith("--"):
            words.pop()
        else:
            words.append(filled)
    return shell_line(*words)


def shell_line(*words: str) -> str:
    """Return a command that is safe to paste into a shell, whoever chose the names in it."""
    return shlex.join(["a2a-gateway", *words])

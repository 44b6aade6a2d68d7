"""The console's pages, and the admin operations that each is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from a2a_gateway import clock
from a2a_gateway.edge.console.call import Need
from a2a_gateway.oauth.forms import Form
from a2a_gateway.store.recovery import RECOVERY_ACTION
from a2a_gateway.store.restore import RESTORE_ACTION
from a2a_gateway.text import timestamp

DECISIONS_PER_PAGE = 50
PERIODS = {"1h": (60, 60), "24h": (1800, 48), "7d": (10_800, 56), "30d": (43_200, 60)}
"""The seconds in one bar of the chart, and the number of bars."""
_AS_KNOWN = {"refresh": False}


@dataclass(frozen=True)
class Page:
    path: str
    template: str
    needs: Callable[[Form], dict[str, Need]]


def _picked(query: Form, *names: str) -> dict[str, Any]:
    return {name: query[name] for name in names if query.get(name)}


def _overview(query: Form) -> dict[str, Need]:
    slot_seconds, slots = PERIODS.get(query.get("period", ""), PERIODS["24h"])
    return {
        "policy": Need("policy"),
        "agents": Need("agents", _AS_KNOWN),
        "tools": Need("tools", _AS_KNOWN),
        "locks": Need("locks"),
        "approvals": Need("approvals", optional=True),
        "memories": Need("memories", optional=True),
        "awaiting": Need("work/awaiting", optional=True),
        "activity": Need("audit/activity", {"slot_seconds": slot_seconds, "slots": slots}, optional=True),
    }


def _filter(query: Form) -> dict[str, Any]:
    chosen = _picked(query, "principal", "action", "resource", "outcome", "reason", "until")
    if period := PERIODS.get(query.get("period", "")):
        chosen["since"] = timestamp(clock.now() - period[0] * period[1])
    if chosen.get("outcome") == "failed":
        chosen |= {"outcome": "allow", "failed": True}
    return chosen | {"routine": "routine" in query}


def _what_if(query: Form) -> dict[str, Need]:
    question = _picked(query, "principal", "action", "resource", "proof")
    for name in ("groups", "tainted_by", "through"):
        words = query.get(name, "").replace(",", " ").split()
        question[name] = [{"client": word} for word in words] if name == "through" else words
    asked = {"answer": Need("policy/what-if", question, optional=True)} if "principal" in question else {}
    return {"callers": Need("callers"), "agents": Need("agents", _AS_KNOWN)} | asked


def _access(query: Form) -> dict[str, Need]:
    needs = {"callers": Need("callers"), "agents": Need("agents", _AS_KNOWN)}
    if caller := _picked(query, "principal"):
        needs["report"] = Need("policy/what-can", caller, optional=True)
    elif resource := _picked(query, "resource"):
        needs["report"] = Need("policy/who-can", resource, optional=True)
    return needs


def _store(_: Form) -> dict[str, Need]:
    return {
        "store": Need("store"),
        "recoveries": Need("audit", {"action": RECOVERY_ACTION, "limit": 20}, optional=True),
        "restores": Need("audit", {"action": RESTORE_ACTION, "limit": 20}, optional=True),
        "checkpoint": Need("audit/checkpoint", optional=True),
    }


def _work(query: Form) -> dict[str, Need]:
    return {
        "listed": Need("work", _picked(query, "project", "state", "page_token")),
        "awaiting": Need("work/awaiting"),
        "callers": Need("callers", optional=True),
    }


def _one(name: str, path: str, *arguments: str) -> Callable[[Form], dict[str, Need]]:
    return lambda query: {name: Need(path, _picked(query, *arguments))}


def _fixed(**needs: Need) -> Callable[[Form], dict[str, Need]]:
    return lambda _: needs


PAGES = (
    Page("", "", _fixed()),
    Page("/", "overview", _overview),
    Page("/agents", "agents", _fixed(agents=Need("agents", _AS_KNOWN), tools=Need("tools", _AS_KNOWN))),
    Page(
        "/agents/{name}",
        "agent",
        lambda query: {"change": Need("agents/diff", _picked(query, "name")), "agents": Need("agents", _AS_KNOWN)},
    ),
    Page("/tools/{server}", "tools", _one("server", "tools/diff", "server")),
    Page("/clients", "clients", _fixed(callers=Need("callers"), locks=Need("locks"), taints=Need("taints"))),
    Page("/clients/lock", "lock", _fixed(callers=Need("callers"))),
    Page(
        "/decisions",
        "decisions",
        lambda query: {"found": Need("audit", _filter(query) | {"limit": DECISIONS_PER_PAGE})},
    ),
    Page("/decisions.csv", "", lambda query: {"file": Need("audit/export", _filter(query) | {"format": "csv"})}),
    Page("/decisions/{id}", "decision", _one("why", "policy/explain", "id")),
    Page("/policy", "rules", _fixed(policy=Need("policy"), usage=Need("policy/usage", optional=True))),
    Page("/policy/tests", "tests", _fixed(report=Need("policy/tests"))),
    Page("/policy/what-if", "what_if", _what_if),
    Page("/policy/access", "access", _access),
    Page(
        "/policy/draft",
        "draft",
        _fixed(
            policy=Need("policy"),
            comparison=Need("policy/diff", optional=True),
            shadow=Need("policy/shadow", optional=True),
        ),
    ),
    Page("/policy/history", "history", _fixed(history=Need("policy/history", {"limit": 50}))),
    Page("/policy/history/{id}", "revision", _one("kept", "policy/revision", "id")),
    Page("/approvals", "approvals", _fixed(approvals=Need("approvals"))),
    Page("/approvals/{id}", "approval", _one("approval", "approvals/show", "id")),
    # A memory's name and an item's can hold slashes, so they are in the query.
    Page("/memory", "memories", _fixed(memories=Need("memories"))),
    Page("/memory/{project}", "memory", _one("status", "memory/status", "project", "memory")),
    Page("/memory/{project}/{id}", "entry", _one("found", "memory/show", "project", "memory", "id")),
    Page("/work", "work", _work),
    Page("/work/{project}", "item", _one("found", "work/show", "project", "item", "page_token")),
    Page("/store", "store", _store),
)

"""The tool watcher follows one server's tools, prompts and instructions. Each is served only as it was approved."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from itertools import islice
from typing import Any, Literal

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import quoted
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import FIRST_DIGEST_KEYS
from a2a_gateway.errors import Refusal, nothing_approved
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol.mcp import MODERN
from a2a_gateway.store.assignments import append_once
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.upstream.change_notices import ChangeNotices
from a2a_gateway.upstream.health import NO_ANSWER, HealthFinding, UpstreamHealth
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.change_listener import ListChangeListener
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.definitions import (
    INSTRUCTIONS,
    PROMPT,
    UNLISTED_PROMPTS,
    PinnedDefinition,
    RegisteredToolServer,
    ToolDefinition,
    covered_by,
    kind_of,
)
from a2a_gateway.upstream.mcp.definitions_file import definitions_path
from a2a_gateway.upstream.mcp.errors import ServerError
from a2a_gateway.upstream.mcp.listing import list_prompts_and_instructions, list_tools
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

log = logging.getLogger(__name__)

_MAX_AUDITED_NAMES = 16
_NOT_APPROVED = b"null"
_PROMPTS_WAIT_SECONDS = 3  # Tool calls wait for a refresh, so it leaves a slower list of prompts to arrive later.


class ApprovedToolRow(Row, kw_only=True):
    """An approved tool row stores one approval of a definition of any kind. Only a name's newest row counts."""

    TABLE = "tools"
    KEY = ("server_uid", "name")
    SHARED = True
    LARGE = "definition"
    EXPIRED = "{superseded}"

    server_uid: str
    name: str
    approved_at: float
    definition: bytes
    """JSON: the pinned definition, its digest, or null for an approval that was withdrawn."""


class ToolListWatcher:
    """A tool list watcher fetches one server's definitions, and withholds new or changed ones until approved."""

    def __init__(
        self,
        server: RegisteredToolServer,
        client: McpClient | PooledMcpClient,
        gateway: ToolCaller,
        store: Store,
        audit: AuditLog,
        limits: Limits,
        tasks: BackgroundTasks,
    ) -> None:
        """`gateway` is the caller as which the gateway lists the server's tools."""
        self.server, self.client, self._gateway = server, client, gateway
        self.health = client.health
        self._store, self._audit, self._limits, self._tasks = store, audit, limits, tasks
        self.on_change: Callable[[str], None] = lambda _: None
        """Takes the server's name whenever the definitions that are available have changed."""
        self.refresher = BackgroundRefresher(self._refresh, tasks)
        self.notices = ChangeNotices(store, server.entry.uid, self.refresher)
        self.problem: str | None = "its tools have not been fetched yet"
        self.is_retired = False
        self._offered_tools: dict[str, ToolDefinition] = {}
        self._offered_others: dict[str, PinnedDefinition] = {}
        self._others_fetch: asyncio.Task[None] | None = None
        self._offered: dict[str, PinnedDefinition] = {}
        self._stored: dict[str, bytes] | None = None
        self._noted: dict[str, bytes] = {}
        """Other replicas' approvals that came before the stored ones were read."""
        self._newly_approved: set[str] = set()
        self._available: dict[str, PinnedDefinition] = {}
        self._tools: dict[str, ToolDefinition] = {}
        self._prompts: dict[str, PinnedDefinition] = {}
        self._good_until = 0.0
        self._recorded: list[str] = []
        self._announced: dict[str, str] = {}
        self._listener = ListChangeListener(client, gateway, self.refresh_soon, tasks)
        self._lock = asyncio.Lock()

    @property
    def available(self) -> Mapping[str, ToolDefinition]:
        """The approved tools that the server offers, by name. It is empty once the list has expired."""
        return self._tools if clock.now() < self._good_until else {}

    @property
    def prompts(self) -> Mapping[str, PinnedDefinition]:
        """The approved prompts that the server offers, by their own names."""
        return self._prompts if clock.now() < self._good_until else {}

    @property
    def instructions(self) -> PinnedDefinition | None:
        return self.definition(INSTRUCTIONS)

    def definition(self, name: str) -> PinnedDefinition | None:
        """Return the definition of any kind that has this name, if it is offered and approved."""
        return self._available.get(name) if clock.now() < self._good_until else None

    def problem_with(self, name: str) -> str | None:
        """Return why the latest refresh could not tell whether the server offers this definition, if it could not."""
        if self.problem or kind_of(name) != "prompt":
            return self.problem
        if unlisted := self._offered.get(UNLISTED_PROMPTS):
            return unlisted.problem
        return "its prompts are still being listed" if self._is_fetching_others and name not in self._offered else None

    @property
    def withheld(self) -> int:
        return len(self._offered) - len(self._available)

    @property
    def approved(self) -> Mapping[str, bytes]:
        """Each approved definition or digest as JSON, whether or not the server offers it now."""
        if self.server.definitions is not None:
            return self.server.definitions
        return {name: each for name, each in (self._stored or {}).items() if each != _NOT_APPROVED}

    def follow(self, server: RegisteredToolServer) -> None:
        """Take a new revision's equal server, whose definitions file may have changed. That has effect at once."""
        earlier, self.server = self.server, server
        if earlier.definitions != server.definitions:
            self._update_available()
            self._announce()

    def note_approval(self, row: ApprovedToolRow) -> None:
        """Take up an approval or a withdrawal that another replica has stored. That has effect at once."""
        (self._noted if self._stored is None else self._stored)[row.name] = row.definition
        if not self._newly_approved:  # One approval can have a thousand rows.
            self._store.replicas.delay_calls(self._tasks.start(self._take_up_approvals()))
        self._newly_approved.add(row.name)

    async def _take_up_approvals(self) -> None:
        names, self._newly_approved = self._newly_approved, set()
        self._update_available()
        if names - self._available.keys() and not (self._file or self.is_retired):
            self.refresher.begin()  # That replica has fetched a newer list.
        else:
            self._announce()

    def refresh_soon(self) -> None:
        """Refresh because the server says that a list has changed."""
        if not self.is_retired:
            self.refresher.begin_soon()

    def retire(self) -> None:
        self.is_retired = True
        self._listener.stop()

    def refresh_if_older(self, seconds: float) -> None:
        """Begin a refresh if the list is older.

        A stopped program is started only when its list is halfway to expiry.
        """
        if self.client.is_dormant and not self.problem:
            seconds = max(seconds, self._limits.card_max_age_seconds / 2)
        self.refresher.begin_if_older(seconds)

    @property
    def lock_names(self) -> tuple[str, ...]:
        return self.server.lock_names

    def finding(self) -> HealthFinding:
        return self.health.finding(self.problem, is_idle=self.client.is_dormant)

    def begin_check(self) -> UpstreamHealth:
        """Begin to see whether the server answers. A stopped program is not started for that, unless it had failed."""
        if self.problem or self.health.outage or not self.client.is_dormant:
            self.health.begin_check(self._check, self._tasks)
        return self.health

    async def _check(self) -> None:
        method = "server/discover" if self.client.version == MODERN else "ping"
        try:
            async with asyncio.timeout(self._limits.connect_seconds):
                with suppress(ServerError):  # An error is an answer too.
                    await self.client.result_of(self._gateway, method, {})
        except TimeoutError:
            self.health.note_outage("the gateway's check timed out")
        except Refusal as refusal:
            self._note_refusal("the gateway's check", refusal)
        else:
            self.health.note_answer()
            if self.problem:
                self.refresher.begin()
                await self.refresher.settle()

    def _note_refusal(self, request: str, refusal: Refusal) -> None:
        if refusal.reason in NO_ANSWER:
            self.health.note_outage(f"{request} failed: {refusal.cause or refusal.message}")

    def offered_states(self) -> list[tuple[PinnedDefinition, str]]:
        """Return each definition that the server offers with its state, the tools first."""
        approved, listed = self.approved, []
        for name, offered in sorted(self._offered.items(), key=lambda pair: (pair[1].kind != "tool", pair[0])):
            state = "approved" if name in self._available else "changed" if name in approved else "new"
            listed.append((offered, "refused" if offered.problem else state))
        return listed

    def report(self, *, with_definitions: bool = False) -> dict[str, Any]:
        approved, tools = self.approved, []
        for offered, state in self.offered_states():
            facts: dict[str, Any] = {
                "name": offered.name,
                "kind": offered.kind,
                "state": state,
                "digest": offered.digest,
                "problem": offered.problem,
                "findings": list(map(str, offered.findings)),
                "unchecked": list(offered.unchecked),
            }
            if with_definitions and facts["state"] in ("new", "changed"):
                before = approved.get(offered.name, _NOT_APPROVED)
                facts |= {"approved": msgspec.Raw(before), "pending": msgspec.Raw(offered.pinned)}
            tools.append(facts)
        server = {"name": self.server.name, "speaks": self.client.version, "problem": self.problem}
        has_resources = "resources" in self.client.description.capabilities
        return server | {"has_resources": has_resources, "file": self._file, "tools": tools}

    async def approve(self, digests: Mapping[str, str], admin: Principal, decision_id: str) -> bool:
        """Approve the definitions if each is offered with its digest, or raise Refusal. Return whether any waited."""
        if self._file:
            remedy = f"`a2a-gateway tool approve {self.server.name}` edits that file"
            raise nothing_approved(f"this server's approvals are in {self._file}; {remedy}")
        if any(name not in self._offered or self._offered[name].digest != each for name, each in digests.items()):
            self.refresher.begin()  # The admin may have seen them at a replica that fetched them sooner.
            await self.refresher.settle()
        async with self._lock, self._exclusive():
            for name, digest in digests.items():
                offered = self._offered.get(name)
                if self.is_retired or offered is None or offered.problem or offered.digest != digest:
                    raise nothing_approved(f"{quoted(name)} is not on offer with that digest")
            approved = self.approved
            if all(name in self._available and approved.get(name) == self._offered[name].pinned for name in digests):
                return False
            record = self._record("ApproveTool", {"decision_id": decision_id}, digests)
            record.name_principal(admin)
            await self._save({name: self._offered[name].pinned for name in digests}, record)
            self._announce()
        return True

    @property
    def _file(self) -> str | None:
        return None if self.server.definitions is None else definitions_path(self.server.name)

    @property
    def _is_fetching_others(self) -> bool:
        return self._others_fetch is not None and not self._others_fetch.done()

    def _exclusive(self) -> AbstractAsyncContextManager[None]:
        return self._store.exclusive(f"tools {self.server.entry.uid}")

    async def _refresh(self) -> None:
        try:
            async with self.client.kept_running():
                problem = await self._fetch()
        except TimeoutError:
            self.health.note_outage(problem := "listing its tools timed out")
        except Refusal as refusal:
            problem = refusal.cause or refusal.message
            self._note_refusal("listing its tools", refusal)
        except Exception:
            log.exception("the tools of %s could not be checked", self.server.name)
            problem, self._good_until = "checking its tools failed; see the log", 0
        if problem and problem != self.problem and not self.is_retired:
            log.warning("tool server %s: %s", self.server.name, problem)
        self.problem = problem
        self._announce()
        if not (problem or self.is_retired):
            self._listener.start()

    async def _fetch(self) -> str | None:
        """Fetch the definitions, and return the problem with the server's entry, if it has one."""
        limits = self._limits
        async with self._lock:
            await self._read_approvals()
        self._offered_tools = await list_tools(self.server, self.client, self._gateway, self._offered_tools, limits)
        self.health.note_answer()
        # The tools go into service first, so that a server that is slow to list its prompts does not delay them.
        await self._update("tools")
        # A tool that was approved once, and is absent for now, is not a misspelling.
        if self.server.misnamed(self._offered, self.approved):
            self._good_until = 0
        else:
            self.problem, self._good_until = None, clock.now() + limits.card_max_age_seconds
        if not self._is_fetching_others:
            self._others_fetch = self._tasks.start(self._fetch_others())
            await asyncio.wait([self._others_fetch], timeout=_PROMPTS_WAIT_SECONDS)
        problem = self.server.misnamed(self._offered, self.approved)
        self._good_until = 0 if problem else clock.now() + limits.card_max_age_seconds
        await self._record_withheld()
        return problem

    async def _fetch_others(self) -> None:
        """Fetch the prompts and the instructions. No failure in them affects the tools."""
        try:
            self._offered_others = await list_prompts_and_instructions(
                self.server, self.client, self._gateway, self._offered_others, self._limits
            )
            await self._update("others")
            await self._record_withheld()
        except Exception:
            log.exception("the prompts of %s could not be checked", self.server.name)
            self._offered_others, self._offered = {}, dict(self._offered_tools)
            self._update_available()
        self._announce()

    async def _read_approvals(self) -> None:
        """Read the store's approvals, and make them those of the definitions file if there is one.

        The file decides. The store follows it, so that giving up the file brings back nothing that was taken out of it.
        """
        if self._stored is None:
            uid = self.server.entry.uid
            rows = await self._store.select(ApprovedToolRow, "WHERE server_uid = ? ORDER BY position", [uid])
            self._stored = {row.name: row.definition for row in rows} | self._noted
        stored = {name: each for name, each in self._stored.items() if each != _NOT_APPROVED}
        if self.server.definitions not in (None, stored) and not self.is_retired:
            async with self._exclusive():
                await self._store.replicas.catch_up()  # Another replica may have followed a newer revision's file.
                await self._follow_file(self._stored)

    async def _follow_file(self, stored: Mapping[str, bytes]) -> None:
        if (in_file := self.server.definitions) is None or self.is_retired:
            return
        gone = {name: _NOT_APPROVED for name in stored if name not in in_file}
        for action, wanted in (("WithdrawTool", gone), ("ApproveTool", in_file)):
            if changes := {name: each for name, each in wanted.items() if stored.get(name) != each}:
                digests = {
                    name: _digest_of(each if wanted is in_file else stored[name]) for name, each in changes.items()
                }
                await self._save(changes, self._record(action, {"source": self._file}, digests))

    async def _update(self, fetched: Literal["tools", "others"]) -> None:
        async with self._lock:
            offered = self._offered_others | self._offered_tools
            missing = self.approved.keys() - self._approved_among(offered).keys()
            await self.notices.report(
                fetched, (name for name in missing if (kind_of(name) == "tool") == (fetched == "tools"))
            )
            self._offered = offered
            self._update_available()  # A changed definition is withheld before the change is recorded.
            if not self._first_approvals():
                return
            async with self._exclusive():
                for usable in self._first_approvals():  # Another replica may have stored them meanwhile.
                    record = self._record("ApproveTool", {"source": "tool add"}, {d.name: d.digest for d in usable})
                    await self._save({each.name: each.pinned for each in usable}, record)

    def _first_approvals(self) -> list[list[PinnedDefinition]]:
        """Return the definitions that the entry's digests approve, for each kind that has no approval yet."""
        if self.is_retired or self._file:
            return []
        kinds, entry = FIRST_DIGEST_KEYS.keys() - set(map(kind_of, self._stored or ())), self.server.entry
        offered = {kind: [each for each in self._offered.values() if each.kind == kind] for kind in kinds}
        return list(filter(None, (covered_by(getattr(entry, FIRST_DIGEST_KEYS[k]), offered[k]) for k in kinds)))

    async def _record_withheld(self) -> None:
        digests = {name: each.digest for name, each in sorted(self._offered.items()) if name not in self._available}
        withheld = [digest + name for name, digest in digests.items()]
        if withheld and withheld != self._recorded and not self.is_retired:
            see = f"see `a2a-gateway tool diff {self.server.name}`"
            log.warning("tool server %s: definitions withheld: %d; %s", self.server.name, len(digests), see)
            record = self._audit.row(self._record("WithholdTool", {}, digests))
            await append_once(self._store, f"withheld {self.server.entry.uid}", withheld, record)
        self._recorded = withheld

    async def _save(self, approvals: dict[str, bytes], record: Record) -> None:
        uid, now = self.server.entry.uid, clock.now()
        rows = (ApprovedToolRow(server_uid=uid, name=n, approved_at=now, definition=d) for n, d in approvals.items())
        await self._store.append(*rows, self._audit.row(record), admitted=True)
        (self._noted if self._stored is None else self._stored).update(approvals)
        self._update_available()

    def _approved_among(self, offered: Mapping[str, PinnedDefinition]) -> dict[str, PinnedDefinition]:
        approved = self.approved
        return {
            name: each
            for name, each in offered.items()
            if not each.problem and name in approved and each.is_approved_by(approved[name])
        }

    def _update_available(self) -> None:
        self._available = available = self._approved_among(self._offered)
        self._tools = {name: each for name, each in available.items() if isinstance(each, ToolDefinition)}
        self._prompts = {name.removeprefix(PROMPT): each for name, each in available.items() if each.kind == "prompt"}

    def _announce(self) -> None:
        served = self._available if clock.now() < self._good_until else {}
        if (digests := {name: each.digest for name, each in served.items()}) != self._announced:
            self._announced = digests
            self.on_change(self.server.name)

    def _record(self, action: str, details: dict[str, Any], digests: Mapping[str, str]) -> Record:
        resource = f'ToolServer::"{self.server.name}"'
        details = details | {"count": len(digests), "tools": dict(islice(digests.items(), _MAX_AUDITED_NAMES))}
        return Record(kind="event", action=action, resource=resource, outcome="ok", details=details)


def _digest_of(approved: bytes) -> str:
    """Return the digest of an approved definition, which the approval may give in its place."""
    return approved.decode().strip('"') if approved.startswith(b'"') else PinnedDefinition("", approved).digest

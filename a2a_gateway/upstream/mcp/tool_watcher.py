"""The tool watcher follows one server's tools. A tool is usable only while its definition is the approved one."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import quoted
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.principal import Principal
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row
from a2a_gateway.upstream.mcp.client import McpClient, ToolCaller
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition, digest_of_all, read_tools
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient
from a2a_gateway.upstream.refresh import BackgroundRefresher, BackgroundTasks

log = logging.getLogger(__name__)

_MAX_AUDITED_NAMES = 16


class ApprovedToolRow(Row, kw_only=True):
    """An approved tool row stores one approval of a tool's definition. A tool's newest row is the one that counts."""

    TABLE = "tools"
    KEY = ("server_uid", "name")
    SHARED = True
    LARGE = "definition"
    EXPIRED = "{superseded}"

    server_uid: str
    name: str
    approved_at: float
    definition: bytes


class ToolListWatcher:
    """A tool list watcher fetches one server's tools, and withholds those that are new or changed until approved."""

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
        self._store, self._audit, self._limits = store, audit, limits
        self.refresher = BackgroundRefresher(self._refresh, tasks)
        self.problem: str | None = "its tools have not been fetched yet"
        self.is_retired = False
        self._offered: dict[str, ToolDefinition] = {}
        self._approved: dict[str, bytes] | None = None
        self._available: dict[str, ToolDefinition] = {}
        self._good_until = 0.0
        self._recorded: list[str] = []
        self._lock = asyncio.Lock()

    @property
    def available(self) -> Mapping[str, ToolDefinition]:
        """The approved tools that the server offers, by name. It is empty once the list has expired."""
        return self._available if clock.now() < self._good_until else {}

    @property
    def withheld(self) -> int:
        return len(self._offered) - len(self._available)

    def refresh_if_older(self, seconds: float) -> None:
        """Begin a refresh if the list is older.

        A stopped program is started only when its list is halfway to expiry.
        """
        if self.client.is_dormant and not self.problem:
            seconds = max(seconds, self._limits.card_max_age_seconds / 2)
        self.refresher.begin_if_older(seconds)

    def report(self, *, with_definitions: bool = False) -> dict[str, Any]:
        approved, tools = self._approved or {}, []
        for name, tool in sorted(self._offered.items()):
            state = self._state_of(tool)
            facts: dict[str, Any] = {
                "name": name,
                "state": state,
                "digest": tool.digest,
                "problem": tool.problem,
                "findings": list(map(str, tool.findings)),
            }
            if with_definitions and state in ("new", "changed"):
                facts |= {"approved": msgspec.Raw(approved.get(name, b"null")), "pending": msgspec.Raw(tool.pinned)}
            tools.append(facts)
        return {"name": self.server.name, "speaks": self.client.version, "problem": self.problem, "tools": tools}

    async def approve(self, digests: Mapping[str, str], admin: Principal, decision_id: str) -> None:
        """Approve the named tools if each is offered with the given digest. Otherwise raise GatewayError."""
        async with self._lock:
            for name, digest in digests.items():
                tool = self._offered.get(name)
                if self.is_retired or tool is None or tool.problem or tool.digest != digest:
                    raise GatewayError(f"Nothing was approved: {quoted(name)} is not on offer with that digest")
            record = self._record("ApproveTool", {"decision_id": decision_id}, list(digests))
            record.name_principal(admin)
            await self._approve([self._offered[name] for name in digests], record)

    def _state_of(self, tool: ToolDefinition) -> str:
        if tool.problem:
            return "refused"
        if tool.name in self._available:
            return "approved"
        return "changed" if tool.name in (self._approved or {}) else "new"

    async def _refresh(self) -> None:
        limits = self._limits
        try:
            async with asyncio.timeout(3 * limits.connect_seconds):
                listed = await self.client.list_tools(self._gateway)
            offered = await asyncio.to_thread(read_tools, self.server, listed, self._offered, self.client.hosts, limits)
            async with self._lock:
                await self._update(offered)
            # A sensitive tool that was approved once, and is absent for now, is not a misspelling.
            if not (problem := self.server.misnamed_sensitive({*offered, *(self._approved or ())})):
                self.problem, self._good_until = None, clock.now() + limits.card_max_age_seconds
                return
            self._good_until = 0
        except TimeoutError:
            problem = "listing its tools timed out"
        except Refusal as refusal:
            problem = refusal.cause or refusal.message
        except Exception:
            log.exception("the tools of %s could not be checked", self.server.name)
            problem, self._good_until = "checking its tools failed; see the log", 0
        if problem != self.problem and not self.is_retired:
            log.warning("tool server %s: %s", self.server.name, problem)
        self.problem = problem

    async def _update(self, offered: dict[str, ToolDefinition]) -> None:
        if self._approved is None:
            uid = self.server.entry.uid
            rows = await self._store.select(ApprovedToolRow, "WHERE server_uid = ? ORDER BY position", [uid])
            self._approved = {row.name: row.definition for row in rows}
        self._offered = offered
        self._update_available()  # A changed tool is withheld before the change is recorded.
        if self.is_retired:
            return
        usable = [tool for tool in offered.values() if not tool.problem]
        if usable and not self._approved and self.server.entry.first_digest == digest_of_all(usable):
            await self._approve(usable, self._record("ApproveTool", {"source": "tool add"}, [t.name for t in usable]))
        withheld = sorted(tool.digest + tool.name for tool in offered.values() if tool.name not in self._available)
        if withheld and withheld != self._recorded:
            names = sorted(offered.keys() - self._available.keys())
            see = f"see `a2a-gateway tool diff {self.server.name}`"
            log.warning("tool server %s: tools withheld: %d; %s", self.server.name, len(names), see)
            await self._audit.write(self._record("WithholdTool", {}, names), admitted=True)
        self._recorded = withheld

    async def _approve(self, tools: list[ToolDefinition], record: Record) -> None:
        uid, now = self.server.entry.uid, clock.now()
        rows = (ApprovedToolRow(server_uid=uid, name=t.name, approved_at=now, definition=t.pinned) for t in tools)
        await self._store.append(*rows, self._audit.row(record), admitted=True)
        self._approved = (self._approved or {}) | {tool.name: tool.pinned for tool in tools}
        self._update_available()

    def _update_available(self) -> None:
        approved = self._approved or {}
        self._available = {
            name: tool for name, tool in self._offered.items() if not tool.problem and approved.get(name) == tool.pinned
        }

    def _record(self, action: str, details: dict[str, Any], names: list[str]) -> Record:
        tools = {name: self._offered[name].digest for name in names[:_MAX_AUDITED_NAMES]}
        resource = f'ToolServer::"{self.server.name}"'
        details = details | {"count": len(names), "tools": tools}
        return Record(kind="event", action=action, resource=resource, outcome="ok", details=details)

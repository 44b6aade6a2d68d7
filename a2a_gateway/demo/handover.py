"""The handover step: an A2A worker is killed, and an MCP worker resumes from its checkpoint."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

from a2a.client import Client
from a2a.utils.errors import A2AError

from a2a_gateway.client import connect
from a2a_gateway.demo import poisoned_tool, worker
from a2a_gateway.demo.process import DemoHome
from a2a_gateway.demo.worker import call_skill
from a2a_gateway.errors import GatewayError

ITEM, FIRST, SECOND = "price-list", "worker-a", "worker-b"
_PLANNER, _CHECKER = "planner", "buyer"
RULES = """\
@id("workers-and-the-chain-use-the-store")
permit (principal, action, resource in Agent::"store") when { principal in [Group::"workers", Group::"chain"] };
"""
_TRIES, _PAUSE_SECONDS = 100, 0.2


async def plan(home: DemoHome) -> None:
    """Defines the work item, and has a second client approve it."""
    wanted = {"title": "Price list", "requirement": "Price the widget and the gadget.", "checks": ["review"]}
    async with _store(home, _PLANNER) as planner, _store(home, _CHECKER) as checker:
        defined = await call_skill(planner, "work.define", item=ITEM, **wanted)
        await call_skill(checker, "work.approve", item=ITEM, event=defined["event"])


@contextmanager
def first_worker(home: DemoHome) -> Iterator[int]:
    """Starts the first worker, and yields its fencing token once it has saved a checkpoint. It is killed on exit."""
    command = [sys.executable, "-m", worker.__name__, home.url, FIRST, str(home.secret_file(FIRST)), ITEM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (process.stdout and (token := process.stdout.readline())):
                raise GatewayError(f"the demo's {FIRST} saved no checkpoint")
            yield int(token)
        finally:
            process.kill()


async def carry_on(home: DemoHome) -> tuple[str, str]:
    """Finishes the item as the second worker, from its name alone. Returns the checkpoint's summary and the state."""
    async with poisoned_tool.mcp_client(home, SECOND) as tools, _store(home, _CHECKER) as checker:

        async def use(name: str, **arguments: object) -> Any:
            result = await tools.call_tool(name, arguments)
            if result.is_error:
                raise GatewayError(f"the demo's {name} was refused: {result.content}")
            return result.structured_content

        await use("workers.register", worker=SECOND)
        for _ in range(_TRIES):
            if (await use("work.get", item=ITEM))["state"] == "open":
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        fence = {"item": ITEM, "token": (await use("work.claim", item=ITEM, worker=SECOND))["token"]}
        context = await use("context.compile", item=ITEM)
        [checkpoint] = [piece["content"] for piece in context["pieces"] if piece["type"] == "checkpoint"]
        for product in checkpoint["state"]["left"]:
            await use("records.put", collection="prices", key=product, value=30, fence=fence)
        revision = (await use("work.checkpoint", **fence, summary="Both are priced."))["revision"]

        prices = await call_skill(checker, "records.list", collection="prices")
        evidence = {"check": "review", "revision": revision, "passed": len(prices["records"]) == 2}
        await call_skill(checker, "work.attest", item=ITEM, summary="Counted the prices.", **evidence)
        await use("work.complete", **fence)
        return checkpoint["summary"], (await use("work.get", item=ITEM))["state"]


async def write_late(home: DemoHome, token: int) -> str:
    """Writes with the first worker's old token, as a delayed request would, and returns the refusal."""
    fence = {"item": ITEM, "token": token}
    async with _store(home, FIRST) as store:
        try:
            await call_skill(store, "records.put", collection="prices", key="gadget", value=1, fence=fence)
        except A2AError as refusal:
            return str(refusal)
    return "no refusal"


def _store(home: DemoHome, client: str) -> AbstractAsyncContextManager[Client]:
    return connect(home.url, "store", client_id=client, secret=home.secret_of(client))

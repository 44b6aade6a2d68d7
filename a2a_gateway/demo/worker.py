"""The demo's first worker. It speaks A2A with the stock SDK, in a process of its own so that it can be killed."""

import asyncio
import sys
from pathlib import Path
from typing import Any

from a2a.client import Client
from a2a.helpers import get_data_parts, new_data_message
from a2a.types import Role, SendMessageRequest

from a2a_gateway.client import connect

TTL_SECONDS = 3
_MAX_HEARTBEATS = 120


async def call_skill(store: Client, skill: str, **skill_input: object) -> Any:
    """Calls a store skill over A2A, and returns its output."""
    message = new_data_message({"skill": skill, "input": skill_input}, role=Role.ROLE_USER)
    [event] = [each async for each in store.send_message(SendMessageRequest(message=message))]
    return get_data_parts(event.message.parts)[0]


async def _work(url: str, client: str, secret: str, item: str) -> None:
    """Does half of the job, prints the fencing token for the tour to read, and sends heartbeats."""
    async with connect(url, "store", client_id=client, secret=secret) as store:
        await call_skill(store, "workers.register", worker=client, ttl_seconds=TTL_SECONDS)
        fence = {"item": item, "token": int((await call_skill(store, "work.claim", item=item, worker=client))["token"])}
        await call_skill(store, "records.put", collection="prices", key="widget", value=12, fence=fence)
        await call_skill(store, "work.checkpoint", **fence, summary="The widget is priced.", state={"left": ["gadget"]})
        print(fence["token"], flush=True)
        for _ in range(_MAX_HEARTBEATS):
            await call_skill(store, "workers.heartbeat", worker=client)
            await asyncio.sleep(TTL_SECONDS / 6)


if __name__ == "__main__":
    gateway, name, secret_file, work_item = sys.argv[1:]
    asyncio.run(_work(gateway, name, Path(secret_file).read_text(), work_item))

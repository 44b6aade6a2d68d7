"""A worker and the gateway are killed, and a successor finishes. Both workers use the official SDKs."""

import asyncio
import signal
import subprocess
import sys

import pytest
from a2a.utils.errors import A2AError
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth

from a2a_gateway.client import connect
from a2a_gateway.demo import worker
from tests.harness.gateway import wait_until
from tests.harness.memory import Memory
from tests.harness.work import Team


def test_a_successor_over_mcp_finishes_what_a_killed_worker_began_over_a2a(stopped):
    team, secret_file = Team(stopped), stopped.home / "first.secret"
    secret_file.write_text(team.first.secret)
    stopped.start()
    Memory(team.planner, "main").observe("A gadget costs 30.", topic="prices")
    item = team.new_item(title="Price list", requirement="Price the widget and the gadget.")

    command = [sys.executable, "-m", worker.__name__, stopped.url, team.first.name, secret_file, item]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as first:
        try:
            old = {"item": item, "token": int(first.stdout.readline())}
            assert team.state_of(item)["holder"]["principal"] == f'Client::"{team.first.name}"'
        finally:
            first.kill()
    before = team.second.skill("context.compile", item=item)
    stopped.kill()
    assert (first.returncode, stopped.process.returncode) == (-signal.SIGKILL, -signal.SIGKILL)
    stopped.start()
    after = team.second.skill("context.compile", item=item)
    # A last heartbeat may have been on its way.
    assert [each for each in after["pieces"] if each["type"] != "ownership"] == [
        each for each in before["pieces"] if each["type"] != "ownership"
    ]
    wait_until(lambda: team.state_of(item)["state"] == "open")

    async def write_late():
        async with connect(stopped.url, "store", client_id=team.first.name, secret=team.first.secret) as store:
            with pytest.raises(A2AError, match="STALE_FENCE"):
                await worker.call_skill(store, "records.put", collection="prices", key="gadget", value=1, fence=old)
            with pytest.raises(A2AError, match="STALE_FENCE"):
                await worker.call_skill(store, "work.checkpoint", **old, summary="I am back.")

    async def carry_on(url=f"{stopped.url}/mcp"):
        login = {"client_id": team.second.name, "client_secret": team.second.secret}
        async with Client(url, auth=ClientCredentialsAuth(url, issuer=stopped.url, scopes=[], **login)) as tools:

            async def use(name, **arguments):
                result = await tools.call_tool(name, arguments)
                assert not result.is_error, result.content
                return result.structured_content

            await use("workers.register", worker="successor")
            [waiting] = (await use("work.list", state="open"))["items"]
            claim = await use("work.claim", item=waiting["item"], worker="successor")
            fence = {"item": waiting["item"], "token": claim["token"]}
            pieces = {each["type"]: each["content"] for each in (await use("context.compile", item=item))["pieces"]}
            assert (claim["has_checkpoint"], pieces["requirement"]["title"]) == (True, "Price list")
            [product], price = pieces["checkpoint"]["state"]["left"], int(pieces["fact"]["text"][-3:-1])
            await use("records.put", collection="prices", key=product, value=price, fence=fence)
            await write_late()
            await use("work.checkpoint", **fence, summary="Both are priced.")
            assert (await tools.call_tool("work.complete", fence)).is_error
            team.attest(item)
            await use("work.complete", **fence)

    asyncio.run(carry_on())
    asyncio.run(write_late())
    prices = [team.checker.skill("records.get", collection="prices", key=key) for key in ("widget", "gadget")]
    written = [(each["value"], each["version"], each["provenance"]["principal_uid"]) for each in prices]
    assert written == [(12, 1, team.first.uid), (30, 1, team.second.uid)]
    assert team.state_of(item)["state"] == "done"
    assert sum(record.get("result", {}).get("reason") == "STALE_FENCE" for record in stopped.audit()) == 4
    assert stopped.cli("audit", "verify").code == 0

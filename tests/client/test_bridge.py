import asyncio
import io
import json

import httpx
import pytest

from a2a_gateway.client.mcp_bridge import McpStdioBridge


@pytest.mark.parametrize(
    ("error", "cause"),
    [(httpx.ConnectTimeout(""), "ConnectTimeout"), (httpx.ConnectError("no route"), "no route")],
    ids=["without text", "with text"],
)
def test_it_says_why_the_gateway_cannot_be_reached(error, cause):
    def fail(request):
        raise error

    async def run():
        async with httpx.AsyncClient(transport=httpx.MockTransport(fail)) as http:
            await McpStdioBridge(http, url, out).run(
                io.BytesIO(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n')
            )

    url, out = "http://127.0.0.1/mcp", io.BytesIO()
    asyncio.run(run())
    assert json.loads(out.getvalue())["error"]["message"] == f"The gateway at {url} cannot be reached: {cause}"

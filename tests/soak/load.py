"""The mix of calls, what each must be answered with, and a ledger of what the caller saw."""

import asyncio
import random
import time
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import aiohttp
import jwt

from tests.harness.gateway import envelope, message
from tests.harness.oauth import ProofKey, s256
from tests.soak.upstreams import FAULTS

TOKEN_SECONDS = 30
_RENEW_SECONDS = 5
_DONE = "TASK_STATE_COMPLETED"
_UPSTREAMS_FAULT = ("UPSTREAM_UNAVAILABLE", "UPSTREAM_TIMEOUT", "INVALID_AGENT_RESPONSE")
# In a hundred calls.
MIX = {
    "send": 28,
    "large_send": 1,
    "stream": 8,
    "abandoned_stream": 4,
    "put": 8,
    "get": 5,
    "tool": 8,
    "dpop": 10,
    "denied": 5,
    "bad_token": 10,
    "failing_send": 5,
    "failing_stream": 3,
    "failing_tool": 3,
    "stuck": 2,
}


@dataclass
class Ledger:
    authenticated: set[str] = field(default_factory=set)
    """Decision-Ids."""
    bad_tokens_sent: int = 0
    bad_tokens_refused: int = 0
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    surprises: Counter[str] = field(default_factory=Counter)


class Load:
    def __init__(self, gateway, user, outsider):
        self.ledger, self.is_stopping = Ledger(), False
        self._gateway, self._user, self._outsider = gateway, user, outsider
        self._random, self._key, self._nonce = random.Random(1), ProofKey(gateway), None

    async def run(self, seconds, rate):
        """Calls begin on time whether or not earlier ones have ended. It returns once all have."""
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        self._session = aiohttp.ClientSession(self._gateway.url, connector=connector, timeout=aiohttp.ClientTimeout(60))
        async with self._session, asyncio.TaskGroup() as calls:
            await self._log_in()
            began = time.monotonic()
            for number in range(seconds * rate):
                await asyncio.sleep(began + number / rate - time.monotonic())
                [kind] = self._random.choices(list(MIX), list(MIX.values()))
                calls.create_task(self._make(kind if (number + 1) % (_RENEW_SECONDS * rate) else "log_in"))

    async def _make(self, kind):
        began = time.monotonic()
        try:
            await getattr(self, f"_{kind}")()
        except (AssertionError, aiohttp.ClientError, TimeoutError) as error:
            is_cut_off = isinstance(error, aiohttp.ClientError) or "INTERRUPTED" in str(error)
            if not (self.is_stopping and is_cut_off):
                self.ledger.surprises[f"{kind}: {type(error).__name__} {str(error)[:160]}"] += 1
        self.ledger.seconds[kind].append(time.monotonic() - began)

    async def _log_in(self):
        async with self._session.get("/.well-known/oauth-protected-resource") as response:
            self._nonce = response.headers["DPoP-Nonce"]
        self._tokens = {
            "user": await self._token_of(self._user, {}),
            "bound": await self._token_of(self._user, {"DPoP": self._proof("/oauth/token")}),
            "outsider": await self._token_of(self._outsider, {}),
        }

    async def _token_of(self, client, headers):
        form = {"grant_type": "client_credentials", "client_id": client.name, "client_secret": client.secret}
        async with self._session.post("/oauth/token", data=form, headers=headers) as response:
            assert response.status == 200, await response.text()
            self.ledger.authenticated.add(response.headers["Decision-Id"])
            return (await response.json())["access_token"]

    def _proof(self, path, **more):
        claims = {"jti": uuid.uuid4().hex, "htm": "POST", "htu": self._gateway.url + path, "iat": int(time.time())}
        header = {"typ": "dpop+jwt", "jwk": self._key.jwk}
        return jwt.encode(claims | {"nonce": self._nonce} | more, self._key.key, "ES256", header)

    async def _post(self, path, body, *expected, headers=None, leaves=False):
        """One of `expected` must be in the answer."""
        usual = {"Authorization": f"Bearer {self._tokens['user']}", "A2A-Version": "1.0"}
        async with self._session.post(path, json=body, headers=usual | (headers or {})) as response:
            if response.status != 401:
                self.ledger.authenticated.add(response.headers["Decision-Id"])
            text = (await (response.content.readline() if leaves else response.read())).decode()
            if leaves:
                response.close()
        assert any(each in text for each in expected), f"{response.status} {text[-300:]}"

    async def _say(self, agent, text, *expected, method="SendMessage", **options):
        text = text if method == "SendMessage" else f"stream {text}"
        await self._post(f"/agents/{agent}", envelope(method, {"message": message(text)}), *expected, **options)

    async def _skill(self, name, *expected, **given):
        place = {"collection": "soak", "key": str(self._random.randrange(200))}
        parts = [{"data": {"skill": name, "input": place | given}}]
        await self._post("/agents/store", envelope("SendMessage", {"message": message(parts=parts)}), *expected)

    async def _use_tool(self, server, order, *expected):
        body = envelope("tools/call", {"name": f"{server}.echo", "arguments": {"do": order}})
        await self._post("/mcp", body, *expected, headers={"MCP-Protocol-Version": "2025-11-25"})

    async def _send(self):
        await self._say("healthy", "word " * 200, _DONE)

    async def _large_send(self):
        await self._say("healthy", "word " * 20_000, _DONE)

    async def _stream(self):
        await self._say("healthy", "hello", _DONE, method="SendStreamingMessage")

    async def _abandoned_stream(self):
        await self._say("healthy", "silence", "TASK_STATE_WORKING", method="SendStreamingMessage", leaves=True)

    async def _put(self):
        await self._skill("records.put", '"version"', value=uuid.uuid4().hex)

    async def _get(self):
        await self._skill("records.get", '"provenance"', "RECORD_NOT_FOUND")

    async def _tool(self):
        await self._use_tool("kit", "well", '"done"')

    async def _dpop(self):
        token = self._tokens["bound"]
        headers = {"Authorization": f"DPoP {token}", "DPoP": self._proof("/agents/healthy", ath=s256(token))}
        await self._say("healthy", "hello", _DONE, headers=headers)

    async def _denied(self):
        headers = {"Authorization": f"Bearer {self._tokens['outsider']}"}
        await self._say("healthy", "hello", "POLICY_DENIED", headers=headers)

    async def _bad_token(self):
        forged = self._tokens["user"][:-40] + uuid.uuid4().hex + self._tokens["user"][-8:]
        self.ledger.bad_tokens_sent += 1
        await self._say("healthy", "hello", "INVALID_TOKEN", headers={"Authorization": f"Bearer {forged}"})
        self.ledger.bad_tokens_refused += 1

    async def _failing_send(self):
        await self._say("failing", self._random.choice(FAULTS), *_UPSTREAMS_FAULT)

    async def _failing_stream(self):
        await self._say("failing", self._random.choice(FAULTS), *_UPSTREAMS_FAULT, method="SendStreamingMessage")

    async def _failing_tool(self):
        await self._use_tool("failing-kit", self._random.choice(FAULTS), *_UPSTREAMS_FAULT)

    async def _stuck(self):
        await self._say("stuck", "silence", "UPSTREAM_TIMEOUT")

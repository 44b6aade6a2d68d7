import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.demo.agents import serving
from a2a_gateway.errors import ConfigError
from tests.harness.agents import SdkAgent
from tests.harness.gateway import wait_until
from tests.harness.peers import WIRES, SdkCaller

PREFIX = "/teams/a2a"


def reverse_proxy(listener, strips_prefix):
    async def forward(request):
        path = request.scope["raw_path"].decode()
        if not (path.startswith(PREFIX + "/") or (path.startswith("/.well-known/") and path.endswith(PREFIX))):
            return Response(status_code=404)
        target = listener + (path.removeprefix(PREFIX) if strips_prefix else path)
        async with httpx.AsyncClient(verify=False, trust_env=False) as http:
            reply = await http.request(
                request.method,
                target,
                params=request.url.query,
                headers=request.headers.raw,
                content=await request.body(),
            )
        return Response(
            reply.content,
            reply.status_code,
            {name: reply.headers[name] for name in reply.headers if name != "transfer-encoding"},
        )

    return Starlette(routes=[Route("/{any:path}", forward, methods=["GET", "POST"])])


@pytest.mark.parametrize("strips_prefix", [True, False])
def test_everything_is_found_and_works_behind_a_proxy_under_a_prefix(stopped, webhook, strips_prefix):
    with (
        serving(lambda _: reverse_proxy(f"http://127.0.0.1:{stopped.port}", strips_prefix)) as origin,
        SdkAgent() as agent,
    ):
        public = origin.rstrip("/") + PREFIX
        stopped.configure(server={"public_url": public + "/"})
        name = stopped.start().add_agent(agent)
        caller = stopped.add_client("--group", "users", "--webhook", webhook.url)
        stopped.url, stopped.http.base_url = public, public

        challenge = stopped.http.post(f"/agents/{name}/").headers["WWW-Authenticate"]
        resource = stopped.http.get(challenge.split('"')[1]).json()
        server = stopped.http.get(f"{origin}.well-known/oauth-authorization-server{PREFIX}").json()
        assert (resource["resource"], resource["authorization_servers"], server["issuer"]) == (public, [public], public)
        assert (server["token_endpoint"], stopped.http.get(server["jwks_uri"]).is_success) == (
            f"{public}/oauth/token",
            True,
        )
        [listed, _] = stopped.http.get("/agents", headers=caller.headers).json()["agents"]
        card = stopped.http.get(listed["cardUrl"]).text
        assert card.count("http://") == card.count(f"{public}/") > 0

        narrowed = caller.with_token(resource=listed["url"])
        for wire in WIRES:
            client = SdkCaller(narrowed, name, *wire)
            done = client.send("hello", {"taskPushNotificationConfig": {"url": f"{webhook.url}{wire[0][0]}{wire[1]}"}})
            assert client.call("get_task", id=done["id"])["status"]["state"] == "TASK_STATE_COMPLETED"
        wait_until(lambda: len({post.path for post in webhook.posts}) == len(WIRES))


@pytest.mark.parametrize("path", ["/agents", "/a/../b", "/a//b", "/a%20b", "/a?b", "/.well-known"])
def test_a_prefix_that_would_be_ambiguous_is_refused(path):
    with pytest.raises(ConfigError, match="public_url"):
        parse_toml("gateway.toml", f'[server]\npublic_url = "https://gateway.example{path}"', Settings)

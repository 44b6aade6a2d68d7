"""With a real OpenID provider, oidc-provider."""

import contextlib
import subprocess

import httpx
import pytest
from requests_oauth2client import InvalidGrant, OAuth2Client

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import wait_until
from tests.harness.peers import PEERS
from tests.harness.stock import allow, chromium, desk_app, send

AUDIENCE = "https://gateway.example"


@pytest.fixture
def provider(stopped):
    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/jwks", trust_env=False).is_success

    # By name, so that to the browser it is another site than the gateway.
    url, secret = f"http://localhost:{(port := free_port())}", stopped.home / "secret"
    secret.write_text("gateway secret: +/%")
    with subprocess.Popen(["node", PEERS / "provider.js", str(port), f"{stopped.url}/oauth/callback"]) as process:
        try:
            wait_until(is_up)
            uses = ("--audience", AUDIENCE, "--client-id", "gateway", "--secret-file", secret)
            assert stopped.cli("issuer", "add", "corp", url, *uses, "--map-group", "Sales=users").code == 0
            yield url
        finally:
            process.kill()


def test_a_person_signs_in_through_it_in_chromium(stopped, provider, own_agent, webhook, session):
    name, app = stopped.add_agent(own_agent), desk_app(stopped.start(), webhook, session)
    with chromium() as page:
        page.goto((request := app.authorization_request(scope="read write")).uri)
        page.locator("input[name=login]").fill("ada")
        page.locator("input[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        first = allow(page, app, request)
    second = app.refresh_token(first)
    record = stopped.record_of(send(session, stopped, name, second))
    assert (record["outcome"], record["principal"], record["proof"]) == ("allow", 'User::"corp/ada"', "dpop")
    with pytest.raises(InvalidGrant):
        app.refresh_token(first)
    assert send(session, stopped, name, second).status_code == 401


def test_its_access_tokens_are_good_for_their_audience_and_with_their_key(stopped, provider, own_agent, session):
    name = stopped.add_agent(own_agent)
    stopped.start()
    worker = OAuth2Client(f"{provider}/token", auth=("worker", "worker"), session=session, testing=True)
    for dpop, proof in ((False, "bearer"), (True, "dpop")):
        token = worker.client_credentials(scope="write", resource=AUDIENCE, dpop=dpop)
        record = stopped.record_of(send(session, stopped, name, token))
        assert (record["outcome"], record["principal"], record["proof"]) == ("allow", 'User::"corp/worker"', proof)
    assert (
        session.get(f"{stopped.url}/agents", headers={"Authorization": f"Bearer {token.access_token}"}).status_code
        == 401
    )
    foreign = worker.client_credentials(scope="write", resource="https://other.example")
    assert send(session, stopped, name, foreign).status_code == 401

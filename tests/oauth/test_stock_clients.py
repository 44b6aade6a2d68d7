import pytest
from jwskate import Jwk
from playwright.sync_api import expect
from requests_oauth2client import (
    OAuth2ClientCredentialsAuth,
    PrivateKeyJwt,
)
from starlette.responses import HTMLResponse

from tests.harness.gateway import result_of
from tests.harness.oauth import PEM, register_with_key
from tests.harness.stock import allow, chromium, desk_app, discovered, send


@pytest.mark.parametrize("dpop", [False, True])
def test_tokens_are_got_used_introspected_and_revoked(gateway, alice, echo, session, dpop):
    client = discovered(gateway, session, auth=(alice.name, alice.secret), dpop_bound_access_tokens=dpop)
    auth = OAuth2ClientCredentialsAuth(client, resource=f"{gateway.url}/agents/{echo}")
    record = gateway.record_of(send(session, gateway, echo, auth))
    assert (record["outcome"], record["proof"]) == ("allow", "dpop" if dpop else "bearer")
    assert client.introspect_token(auth.token)["active"]
    assert client.revoke_access_token(auth.token)
    assert send(session, gateway, echo, auth).status_code == 401


def test_an_assertion_and_a_proof_go_together(gateway, session):
    key = Jwk.from_pem(PEM).with_kid_thumbprint()
    login = PrivateKeyJwt(register_with_key(gateway).name, key, alg="ES256", aud=gateway.url)
    token = discovered(gateway, session, auth=login).client_credentials(dpop=True)
    assert session.get(f"{gateway.url}/agents", auth=token).status_code == 200


def test_a_token_is_exchanged(stopped, own_agent, session):
    caller, actor = stopped.add_client("--group", "users"), stopped.add_client("--group", "users")
    name = stopped.add_agent(own_agent, "--client", actor.name)
    stopped.start().apply_rules('permit (principal, action == Action::"ActOnBehalf", resource);')
    result_of(caller.send(name))
    received = own_agent.headers[0]["Authorization"].split()[1]
    token = discovered(stopped, session, auth=(actor.name, actor.secret)).token_exchange(
        subject_token=received, subject_token_type="access_token", resource=f"{stopped.url}/agents/{name}", dpop=True
    )
    record = stopped.record_of(send(session, stopped, name, token))
    assert (record["outcome"], record["principal_uid"], record["actors"]) == (
        "allow",
        caller.uid,
        [f'Client::"{actor.name}"'],
    )


def test_a_person_signs_in_by_a_link_in_chromium_and_the_page_cannot_be_framed(stopped, session, webhook):
    app = desk_app(stopped.start(), webhook, session)
    stopped.cli("user", "add", "ada")
    with chromium() as page:
        page.goto((request := app.authorization_request(scope="read")).uri)
        other_tab = page.context.new_page()
        other_tab.goto(stopped.cli("user", "link", "ada").out.strip())
        other_tab.get_by_role("button", name="Sign in").click()
        expect(other_tab.get_by_role("heading")).to_have_text("You are signed in")
        page.get_by_role("link", name="Continue").click()
        assert session.get(f"{stopped.url}/agents", auth=allow(page, app, request)).status_code == 200

        webhook.answer = lambda: HTMLResponse(f'<iframe src="{request.uri}"></iframe>')
        page.goto(webhook.url)
        assert [frame.get_by_role("button", name="Allow").count() for frame in page.frames] == [0, 0]

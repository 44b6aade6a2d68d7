"""Well-signed credentials with odd claims, through all that the gateway does with them after reading."""

import time

import pytest

from a2a_gateway.identity.clients import client_auth_form
from a2a_gateway.identity.dpop import NONCE_HEADER, make_proof
from a2a_gateway.jose.jws import sign_jwt
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.fuzz.test_tokens import KEY, PEM, signed_again
from tests.harness.oauth import GRANT, ScriptedIssuer, holding, unique


@pytest.fixture(scope="module")
def provider(gateway):
    with ScriptedIssuer() as own:
        own.jwks = lambda: {"keys": [KEY.public.as_jwk()]}
        own.register(gateway, "--audience", "gateway", "--algorithm", "ES256", "--map-group", "staff=users")
        yield own
        gateway.cli("issuer", "remove", own.name)


@pytest.fixture(scope="module")
def app(gateway):
    (path := gateway.home / "fuzz.pem").write_bytes(PEM)
    return gateway.add_client("--key", path, "--rate", "0")


@fuzzed(40)
def test_outside_tokens(random, gateway, provider):
    times = {"exp": int(time.time()) + 60, "iat": int(time.time())}
    claims = {"iss": provider.url, "aud": "gateway", "sub": unique("mira"), "scope": "read", "groups": ["staff"]}
    token = signed_again(random, sign_jwt(claims | times, KEY, "at+jwt"))
    response = holding(gateway, token).try_skill("records.get", collection="fuzz", key="k")
    assert response.status_code != 500
    assert "INTERNAL_ERROR" not in response.text
    return REFUSED if response.status_code == 401 else ACCEPTED


@fuzzed(40)
def test_assertions_and_proofs_at_the_token_endpoint(random, gateway, app):
    nonce = gateway.http.get("/.well-known/oauth-protected-resource").headers[NONCE_HEADER]
    form = GRANT | client_auth_form(app.name, KEY, gateway.url, time.time())
    proof = make_proof(KEY, "POST", f"{gateway.url}/oauth/token", None, nonce, time.time())
    if random.randrange(2):
        form["client_assertion"] = signed_again(random, form["client_assertion"])
    else:
        proof = signed_again(random, proof)
    response = gateway.http.post("/oauth/token", data=form, headers={"DPoP": proof})
    assert response.status_code in (200, 400, 401), response.text
    return ACCEPTED if response.is_success else REFUSED

"""Each kind of JWT, either well signed with an odd header and claims, or changed after it was signed."""

import json
import time

import msgspec
import pytest
from joserfc.util import urlsafe_b64encode

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust_callers import ClientEntry, IssuerEntry
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.clients import RegisteredClient, client_auth_form
from a2a_gateway.identity.dpop import make_proof, verify_proof
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.tokens import ACCESS_TOKEN_TYPE, AccessTokenCodec
from a2a_gateway.identity.upstream_tokens import UPSTREAM_TOKEN_TYPE, UpstreamTokenMinter
from a2a_gateway.jose.jws import sign_bytes, sign_jwt, unverified_claims, unverified_jwt_header
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import generate_pem, load_private_key
from a2a_gateway.oauth.client_auth_methods import ClientAuthAttempt
from a2a_gateway.oauth.forms import OAuthError
from tests.fuzz.mutation import mangled, mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed

PEM = generate_pem()
KEY, SETTINGS, UID = load_private_key(PEM, kid="k"), Settings(), "a" * 32
KEYS, URL, OUTSIDE = RotatingKeySet((KEY,)), SETTINGS.public_url, "https://login.example"
NAMES = [
    *("crit", "b64", "jwk", "kid", "typ", "nbf", "iat", "cnf", "jkt", "x5t#S256", "azp", "nonce", "token_use"),
    *("_claim_names", "hasgroups", "scp", "client", "actors", "d", "n", "e"),
]
ISSUER = FederatedIssuer(
    "outside",
    IssuerEntry(
        uid=UID,
        url=OUTSIDE,
        audience="gateway",
        algorithms=["ES256"],
        group_claims=["realm.roles"],
        groups={"staff": "users"},
        project_claim="tenant",
        projects={"one": "default"},
    ),
)
CLIENTS = {"app": RegisteredClient("app", ClientEntry(uid=UID, public_keys=[KEY.public.as_jwk()]), (KEY.public,))}
IDENTITY = {"subject": {"uid": UID, "auth_method": "none", "keys": ["k"]}, "scopes": ["read"], "lineage": ["j"]}


def own_token(typ, now, **claims):
    return sign_jwt({"iss": URL, "aud": URL, "exp": now + 60, "iat": now, "jti": "j"} | claims, KEY, typ)


def access_token(now):
    claims = {"sub": UID, "scope": "read", "auth_method": "none", "epoch": "e", "cnf": {"jkt": "t"}}
    token = own_token(ACCESS_TOKEN_TYPE, now, identity=IDENTITY, **claims)
    return token, AccessTokenCodec(URL, KEYS, 60, "e").read


def token_for_an_agent(now):
    delegation = {"identity": IDENTITY, "agent": UID, "until": now + 60, "epoch": "e"}
    token = own_token(UPSTREAM_TOKEN_TYPE, now, delegation=delegation)
    return token, lambda text: UpstreamTokenMinter(URL, KEYS, 60, "e").read(text, now)[0]


def signed_outside(now):
    claims = {"sub": "mira", "scope": "read", "realm": {"roles": ["staff", "other"]}, "tenant": "one", "nonce": "n"}
    return own_token("at+jwt", now, iss=OUTSIDE, aud=["gateway"], **claims)


def outside_token(now):
    return signed_outside(now), lambda text: ISSUER.read_access_token(text, KEYS.public, URL)[0]


def id_token(now):
    return signed_outside(now), lambda text: ISSUER.read_id_token(text, KEYS.public, "gateway", "n", now)


def dpop_proof(now):
    proof = make_proof(KEY, "GET", f"{URL}/a%2fb", "token", "nonce", now)
    return proof, lambda text: verify_proof([text], "GET", f"{URL}/a%2Fb", "token", now, 60)


def client_assertion(now):
    form = client_auth_form("app", KEY, URL, now)

    def read(text):
        login = ClientAuthAttempt(CLIENTS, SETTINGS, now)
        return login.run(form | {"client_assertion": text}, [], None)[1], login.assertion_claims

    return form["client_assertion"], read


def signed_again(random, token):
    samples = [unverified_jwt_header(token), unverified_claims(token)]
    changed = random.choice([0, 1, 1])
    parts = [json.dumps(each).encode() for each in samples]
    parts[changed] = mutated_json(random, samples[changed], NAMES)
    message = b".".join(map(urlsafe_b64encode, parts))
    return (message + b"." + urlsafe_b64encode(sign_bytes(message, KEY))).decode()


@pytest.mark.parametrize(
    "kind", [access_token, token_for_an_agent, outside_token, id_token, dpop_proof, client_assertion]
)
@fuzzed(100)
def test_a_token_is_refused_or_read_and_no_signed_byte_can_change(random, kind):
    token, read = kind(int(time.time()))
    is_forged = not random.randrange(4)
    offered = mangled(random, token.encode()).decode("latin-1") if is_forged else signed_again(random, token)
    try:
        content = read(offered)
    except (Refusal, OAuthError):
        return REFUSED
    assert not is_forged or offered.rpartition(".")[0] == token.rpartition(".")[0]
    assert msgspec.json.encode(content)  # What is read goes on into records and other tokens.
    return ACCEPTED

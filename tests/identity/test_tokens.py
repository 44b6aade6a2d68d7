import time
from dataclasses import replace

import jwt
import pytest

from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_key_rotation
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.principal import ANONYMOUS, AuthenticatedParty, CallerIdentity
from a2a_gateway.identity.tokens import UNBOUND, AccessTokenCodec, TokenBinding
from a2a_gateway.jose.jws import sign_jwt, unverified_claims
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import generate_pem, load_private_key
from tests.harness.gateway import reason_of
from tests.harness.oauth import listing

NOW = int(time.time())


@pytest.fixture
def forge(gateway, alice):
    """Alice's token with changes, signed by the gateway's own key."""
    own = read_key_rotation(Home(gateway.home), "token").private[-1]

    def token(typ="at+jwt", key=own, **changes):
        claims = unverified_claims(alice.with_token().token) | changes
        return sign_jwt({name: value for name, value in claims.items() if value is not None}, key, typ)

    return token


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": NOW}, "expired"),
        ({"exp": None}, "not a token"),
        ({"exp": "never"}, "not a token"),
        ({"nbf": NOW + 10_000}, "not valid yet"),
        ({"iss": "https://other.example"}, "issuer"),
        ({"aud": None}, "not a token"),
        ({"aud": "{url}.evil.example"}, "audience"),
        ({"aud": "{url}/agents/echo"}, "audience"),
        ({"typ": "JWT"}, "type"),
        ({"epoch": "earlier"}, "epoch"),
        ({"identity": None}, "not a token"),
        ({"identity": {"subject": {"uid": "b" * 32, "auth_method": "link"}, "scopes": ["read"]}}, "removed"),
        ({"key": load_private_key(generate_pem())}, "not a token"),
    ],
)
def test_a_token_with_one_fault_is_refused(gateway, forge, changes, cause):
    assert listing(gateway, forge()).status_code == 200
    changes = {
        name: value.format(url=gateway.url) if name == "aud" and value else value for name, value in changes.items()
    }
    response = listing(gateway, forge(**changes))
    assert reason_of(response) == "INVALID_TOKEN"
    assert cause in gateway.record_of(response)["cause"]


def test_no_other_algorithm_and_no_other_key_of_the_gateways_makes_a_token(gateway, alice, forge):
    claims, header = unverified_claims(alice.token), {"typ": "at+jwt"}
    others = [read_key_rotation(Home(gateway.home), purpose).private[0] for purpose in ("card", "upstream", "audit")]
    for token in (
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "s" * 32, "HS256", header),
        *(forge(key=key) for key in others),
    ):
        assert reason_of(listing(gateway, token)) == "INVALID_TOKEN"


def test_a_token_that_was_verified_once_still_expires(gateway, forge):
    token = forge(exp=(ends := int(time.time()) + 3))
    assert listing(gateway, token).status_code == 200
    time.sleep(max(0, ends - time.time()))
    assert gateway.record_of(listing(gateway, token))["cause"] == "expired"


def test_a_token_that_was_verified_once_ends_with_its_key():
    old, new = (load_private_key(generate_pem()) for _ in range(2))
    tokens = AccessTokenCodec("https://gateway.example", keys := RotatingKeySet((old,)), 600, "epoch")
    text, _ = tokens.issue(ANONYMOUS, tokens.issuer, UNBOUND, NOW)
    assert tokens.read(text) is tokens.read(text)
    keys.private = (new,)
    with pytest.raises(Refusal, match="not valid"):
        tokens.read(text)


@pytest.mark.parametrize("binding", [UNBOUND, TokenBinding(jkt="k"), TokenBinding(certificate="c")])
def test_a_token_is_remembered_at_issue_as_another_replica_reads_it(binding):
    keys = RotatingKeySet((load_private_key(generate_pem()),))
    here, there = (AccessTokenCodec("https://gateway.example", keys, 600, "epoch") for _ in range(2))
    user = AuthenticatedParty(uid="u", auth_method="oidc", outsider="zoë", groups=("a",), keys=("k",), scopes=())
    identity = CallerIdentity(subject=user, client=user, scopes=("write", "read"), lineage=("grant",))
    text, _ = here.issue(replace(ANONYMOUS, identity=identity, expires_at=NOW + 5), "aud", binding, NOW + 0.5)
    assert there.known(text) is None
    assert here.known(text) == there.read(text)
    keys.withdrawn = {keys.private[0].public: NOW}
    assert here.known(text) is None

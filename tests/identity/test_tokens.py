import jwt
import pytest

from a2a_gateway.config.trust import ClientEntry
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.clients import Client, hash_secret
from a2a_gateway.identity.tokens import AccessTokens
from a2a_gateway.jose.jws import sign_jwt, unverified_claims
from a2a_gateway.jose.keys import generate_pem, load_private_key

NOW, ISSUER = 1_800_000_000, "https://gateway.example"
TOKENS = AccessTokens(ISSUER, load_private_key(generate_pem()), 600, "epoch")
CLIENT = Client("bot", ClientEntry(uid="a" * 32, secret_hash=hash_secret("s")))
CLAIMS = unverified_claims(TOKENS.issue(CLIENT.as_principal(["read", "write"], "client_secret_post"), ISSUER, NOW))


def token(typ="at+jwt", key=TOKENS.key, **changes):
    return sign_jwt({name: value for name, value in (CLAIMS | changes).items() if value is not None}, key, typ)


def verify(candidate):
    return TOKENS.verify(candidate, {"bot": CLIENT}, "pricing", NOW)


def test_a_token_gives_no_scope_that_the_client_has_since_lost():
    principal = verify(token(scope="read admin", aud=f"{ISSUER}/agents/pricing"))
    assert (principal.name, principal.uid, principal.scopes) == ("bot", "a" * 32, {"read"})


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (token(exp=NOW), "expired"),
        (token(exp=None), "not a token"),
        (token(exp="never"), "not a token"),
        (token(nbf=NOW + 100), "not valid yet"),
        (token(iss="https://other.example"), "issuer"),
        (token(aud=None), "not a token"),
        (token(aud=f"{ISSUER}.evil.example"), "audience"),
        (token(aud=f"{ISSUER}/agents/pricing2"), "audience"),
        (token(typ="JWT"), "type"),
        (token(epoch="earlier"), "epoch"),
        (token(sub="b" * 32), "removed"),
        (token(key=load_private_key(generate_pem(), kid=TOKENS.key.kid)), "not a token"),
        (jwt.encode(CLAIMS, None, "none", {"typ": "at+jwt"}), "not a token"),
        (jwt.encode(CLAIMS, "s" * 32, "HS256", {"typ": "at+jwt"}), "not a token"),
    ],
    ids=range(14),
)
def test_a_token_with_one_fault_is_refused(candidate, cause):
    with pytest.raises(Refusal) as refused:
        verify(candidate)
    assert refused.value.reason is Reason.INVALID_TOKEN
    assert cause in refused.value.cause

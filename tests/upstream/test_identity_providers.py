"""An external token is verified once, and is remembered only while verifying it again would give the same."""

import asyncio
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust_callers import IssuerEntry
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.jose.jws import sign_jwt
from a2a_gateway.jose.keys import KeySet, generate_pem, load_private_key
from a2a_gateway.upstream import identity_providers
from a2a_gateway.upstream.identity_providers import IdentityProviders

URL, KEY, OTHER_KEY = "https://corp.example", load_private_key(generate_pem()), load_private_key(generate_pem())
ISSUER = FederatedIssuer("corp", IssuerEntry(uid="a" * 32, url=URL, audience="gateway", algorithms=["ES256"]))
TOKEN = sign_jwt({"iss": URL, "aud": "gateway", "sub": "ada", "exp": 2**32}, KEY, "at+jwt")


@pytest.fixture
def providers(tmp_path, monkeypatch):
    monkeypatch.setattr(identity_providers, "BackgroundRefresher", Mock())
    providers = IdentityProviders(tmp_path, Mock(), Limits(), Mock())
    providers.register([ISSUER])
    key_set = providers.by_url[URL].key_set
    key_set.served, key_set._expires_at = KeySet([KEY.public]), time.time() + 3600
    return providers


def verify(providers):
    return asyncio.run(providers.verify(providers.by_url[URL], TOKEN, "https://gateway.example"))


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        ({"served": KeySet([OTHER_KEY.public, replace(KEY.public)])}, True),
        ({"served": KeySet([OTHER_KEY.public])}, False),
        ({"served": KeySet([replace(OTHER_KEY.public, kid=KEY.kid)])}, False),
        ({"served": KeySet([replace(KEY.public, expires_at=1)])}, False),
        ({"_expires_at": 1}, False),
    ],
    ids=["fetched again", "withdrawn", "its id reused", "expired", "the key set too old"],
)
def test_a_token_is_known_while_its_issuer_has_the_key(providers, change, is_kept):
    assert providers.known(TOKEN) is None
    token = verify(providers)
    vars(providers.by_url[URL].key_set).update(change)
    assert providers.known(TOKEN) is (token if is_kept else None)


def test_a_revision_that_arrives_while_keys_are_fetched_does_not_get_the_token(providers):
    async def keys_for(_):
        providers.register([replace(ISSUER, entry=ISSUER.entry.model_copy(update={"audience": "another"}))])
        return [KEY.public]

    providers.by_url[URL].keys_for = keys_for
    assert verify(providers).identity.subject.outsider == "ada"
    assert providers.known(TOKEN) is None

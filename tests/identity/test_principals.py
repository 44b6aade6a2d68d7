"""What is kept for a principal must be what resolving it again would give."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from a2a_gateway.config.trust_callers import ClientEntry, IssuerEntry
from a2a_gateway.identity.clients import RegisteredClient, hash_secret, secret_id
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.principal import ANONYMOUS, AuthenticatedParty, CallerIdentity
from a2a_gateway.identity.principal_resolver import ClientCardStatus, PrincipalResolver

UID, NEW, OLD = "a" * 32, hash_secret("new"), hash_secret("old")
ROTATED = {"secret_hash": NEW, "previous": {"secret_hash": OLD, "until": "2999-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("entry", "card", "used", "is_fixed"),
    [
        ({"secret_hash": NEW}, None, NEW, True),
        (ROTATED, None, NEW, True),
        (ROTATED, None, OLD, False),
        ({"secret_hash": NEW}, Mock(), NEW, False),
        ({"keys_url": "https://client.example/keys"}, None, "", False),
    ],
)
def test_a_principal_is_reused_only_if_nothing_but_a_new_revision_can_change_it(entry, card, used, is_fixed):
    client = RegisteredClient("bot", ClientEntry.model_validate({"uid": UID} | entry, strict=False), card=card)
    resolver = PrincipalResolver({"bot": client}, {}, {}, {})
    party = AuthenticatedParty(uid=UID, auth_method="client_secret_basic", credential=secret_id(used))
    principal = resolver.resolve(identity := CallerIdentity(subject=party, scopes=()), lambda _: ClientCardStatus(), 1)
    assert resolver.fixed_principal(identity, 1) is (principal if is_fixed else None)
    assert resolver.fixed_principal(identity, 2) is None


@pytest.mark.parametrize("sends_all_groups", [True, False])
def test_an_external_user_is_reused_only_if_all_their_groups_are_known(sends_all_groups):
    groups = {"groups": {"Sales": "users"}, "omits_empty_groups": sends_all_groups}
    issuer = FederatedIssuer("corp", IssuerEntry(uid=UID, url="https://corp.example", audience="gateway", **groups))
    resolver = PrincipalResolver({}, {}, {"corp": issuer}, {})
    party = AuthenticatedParty(uid=UID, auth_method="outside_token", credential=issuer.namespace, outsider="ada")
    principal = resolver.resolve(identity := CallerIdentity(subject=party, scopes=()), Mock(), 1)
    assert resolver.fixed_principal(identity, 1) is (principal if sends_all_groups else None)


def test_a_derived_value_is_shared_with_other_request_contexts_and_not_with_other_principals():
    principal, build = replace(ANONYMOUS, project="a"), Mock(side_effect=lambda each: each.project)
    contexts = [("agent:web",), ("tools:crm",), ("agent:web",), ()]
    variants = [principal.given(tainted_by=sources) for sources in contexts]
    assert [each.request_context.tainted_by for each in variants] == contexts
    assert [each.derived(build) for each in (*variants, replace(principal, project="b"))] == list("aaaab")
    assert build.call_count == 2

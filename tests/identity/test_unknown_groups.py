"""A caller whose provider sent no whole list of its groups does not slip past a forbid or a lock on one."""

import contextlib

import msgspec
import pytest

from a2a_gateway.config.trust_callers import IssuerEntry
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.principal import AuthenticatedParty
from a2a_gateway.policy.engine import PolicyEngine
from a2a_gateway.policy.restricted_groups import restricted_groups
from a2a_gateway.revision.revision import ACTIONS
from tests.harness.gateway import Gateway, reason_of
from tests.harness.oauth import App, Browser, ScriptedIssuer, error_of, holding, listing, query_of
from tests.harness.streams import open_stream
from tests.oauth.signin.test_oidc import come_back, for_people, leave

MAPPING = {"Contractors": "contractors", "Sales": "sales"}
UNTOLD = "sent no whole list of its groups"
MANY = [f"group-{number:03}" for number in range(250)]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limits = {"anonymous_records_per_minute": 1000}  # The tests read the record of each refusal.
    with Gateway(tmp_path_factory.mktemp("groups"), limits=limits) as own, ScriptedIssuer() as own.issuer:
        (own.home / "secret").write_text("the-gateways-secret")
        own.write_rules("permit (principal is User, action, resource is Agent);", "people")
        own.add_client("--group", "contractors")
        for_people(own.issuer, own, "--audience", "gateway")
        own.app = App(own)
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture
def provider(gateway):
    change_entry(gateway, groups=MAPPING, group_claims=["groups"], omits_empty_groups=False)
    return gateway.issuer


def change_entry(gateway, **values):
    gateway.edit_trust("issuers", gateway.issuer.name, **values)


@contextlib.contextmanager
def forbid(gateway):
    gateway.apply_rules('forbid (principal in Group::"contractors", action, resource);')
    try:
        yield "INVALID_TOKEN"
    finally:
        gateway.apply_rules("")


@contextlib.contextmanager
def lock(gateway):
    assert gateway.cli("lock", "add", "group:contractors", "--reason", "test").code == 0
    try:
        yield "LOCKED"
    finally:
        gateway.cli("lock", "remove", "group:contractors")


def sign_in(gateway, **claims):
    with Browser(gateway) as browser:
        page = come_back(browser, leave(browser, gateway.app, gateway.issuer, **claims))
        if page.status_code != 200:
            return page
        return gateway.app.redeem(query_of(browser.submit(page, answer="allow").headers["Location"])["code"])


@pytest.mark.parametrize("restriction", [forbid, lock])
def test_a_missing_or_unreadable_claim_is_refused_only_while_a_mapped_group_is_restricted(
    gateway, provider, restriction
):
    unreadable = [7, True, [7], [{"name": "Contractors"}], "Sales,Contractors", "Sales Contractors", '["Contractors"]']
    unreadable += [["CONTRACTORS"], "contractors"]
    whole = [[], ["Sales"], ["Sales", "SALES"], "Sales", "Field Staff", {"Sales": {}}, MANY]
    with restriction(gateway) as reason:
        for groups in (None, *unreadable):
            refused = listing(gateway, provider.token(groups=groups))
            assert (reason_of(refused), UNTOLD in refused.text) == (reason, True), groups
            assert "contractors" in gateway.record_of(refused)["cause"]
        assert {listing(gateway, provider.token(groups=groups)).status_code for groups in whole} == {200}
        refused = sign_in(gateway)
        assert (refused.status_code, sign_in(gateway, groups=[]).status_code) == (403, 200)
        assert "contractors" in next(each["cause"] for each in gateway.audit(20) if each["id"] in refused.text)

        change_entry(gateway, omits_empty_groups=True)
        assert (listing(gateway, provider.token()).status_code, sign_in(gateway).status_code) == (200, 200)
        assert {reason_of(listing(gateway, provider.token(groups=groups))) for groups in unreadable} == {reason}
    assert {listing(gateway, provider.token(groups=groups)).status_code for groups in unreadable} == {200}


def test_a_forbid_that_spells_the_group_otherwise_counts_too(gateway, provider):
    gateway.apply_rules('forbid (principal in Group::"Contractors ", action, resource);')
    assert [listing(gateway, provider.token(groups=groups)).status_code for groups in (None, [])] == [401, 200]
    gateway.apply_rules("")


def test_each_of_several_claims_must_be_there(gateway, provider):
    change_entry(gateway, group_claims=["groups", "realm.roles"])
    with forbid(gateway):
        assert UNTOLD in listing(gateway, provider.token(groups=["Sales"])).text
        assert listing(gateway, provider.token(groups=["Sales"], realm={"roles": []})).status_code == 200


@pytest.mark.parametrize("restriction", [forbid, lock])
def test_a_later_restriction_reaches_tokens_refresh_tokens_and_open_streams(gateway, provider, own_agent, restriction):
    agent = gateway.add_agent(own_agent)
    untold, told = sign_in(gateway).json(), sign_in(gateway, groups=[]).json()
    with open_stream(holding(gateway, untold["access_token"]), own_agent, agent) as stream, restriction(gateway) as why:
        assert (stream.ending(), reason_of(listing(gateway, untold["access_token"]))) == (why, why)
        refused = gateway.app.refresh(untold["refresh_token"])
        assert (error_of(refused), UNTOLD in refused.text) == ("invalid_grant", True)
        assert listing(gateway, gateway.app.refresh(told["refresh_token"]).json()["access_token"]).status_code == 200


@pytest.mark.parametrize(
    ("claims", "later"),
    [
        ({"_claim_names": {"groups": "src1"}}, {}),
        ({"hasgroups": True}, {}),
        ({"groups:src1": "https://directory.example/"}, {}),
        ({"groups": MANY}, {"groups": {MANY[-1]: "contractors"}}),
        ({"groups": "Sales,Contractors"}, {}),
        ({"groups": [], "roles": ["Contractors"]}, {"group_claims": ["roles"]}),
    ],
    ids=["claim names", "hasgroups", "source", "too many", "a list in a string", "another claim"],
)
def test_groups_that_a_sign_in_did_not_keep_count_when_they_are_mapped_later(gateway, provider, claims, later):
    change_entry(gateway, groups={}, omits_empty_groups=True)
    cut_short = sign_in(gateway, **claims).json()["access_token"]
    change_entry(gateway, **{"groups": MAPPING} | later)
    assert listing(gateway, cut_short).status_code == 200
    with forbid(gateway):
        assert UNTOLD in listing(gateway, cut_short).text
        assert sign_in(gateway, groups=[], roles=[]).status_code == 200


def test_issuer_add_can_say_that_empty_lists_are_left_out(gateway, issuer):
    issuer.register(gateway, "--audience", "gateway", "--map-group", "C=contractors", "--omits-empty-groups")
    with lock(gateway):
        assert [listing(gateway, issuer.token(groups=groups)).status_code for groups in (None, ["C"])] == [200, 403]
    gateway.cli("issuer", "remove", issuer.name)


@pytest.mark.parametrize(("stored", "omits", "is_known"), [("", False, False), ("", True, True), ('"a"', False, True)])
def test_a_stored_party_that_has_only_its_groups_goes_by_those(stored, omits, is_known):
    party = msgspec.json.decode(
        f'{{"uid":"u","auth_method":"oidc","outsider":"ada","groups":[{stored}]}}', type=AuthenticatedParty
    )
    entry = IssuerEntry(uid="a" * 32, url="https://sso.example", audience="gateway", omits_empty_groups=omits)
    assert FederatedIssuer("corp", entry).knows_groups_of(party) is is_known


@pytest.mark.parametrize(
    ("rule", "is_restricted"),
    [
        ("forbid (principal in G, action, resource)", True),
        ("forbid (principal is User in G, action, resource)", True),
        ("forbid (principal, action, resource) when { context.tainted && principal in [G] }", True),
        ('forbid (principal, action == Action::"ActOnBehalf", resource) when { context.subject in G }', True),
        ("permit (principal, action, resource) unless { principal in G }", True),
        ("permit (principal, action, resource) when { !(principal is User in G) }", True),
        ("permit (principal, action, resource) when { (principal in G) == false }", True),
        ("permit (principal, action, resource) when { if principal in G then false else true }", True),
        ("permit (principal in G, action, resource)", False),
        ("permit (principal, action, resource) when { context.approved || principal in [G] }", False),
        ("forbid (principal, action, resource) unless { principal is User in G }", False),
        ("forbid (principal, action, resource) when { !(principal in G) }", False),
    ],
)
def test_a_group_is_restricted_if_being_in_it_can_cost_a_right(rule, is_restricted):
    policy = PolicyEngine({"test.cedar": rule.replace("G", 'Group::"g"') + ";"}, ACTIONS)
    assert restricted_groups(policy) == ({"g"} if is_restricted else set())

import json

import jwt
import pytest

from tests.harness.gateway import Gateway, reason_of, result_of, wait_until
from tests.harness.oauth import ProofKey, ScriptedIssuer, holding, listing, unique

AUDIENCE = ("--audience", "gateway")


@pytest.fixture(scope="module")
def corp(gateway):
    with ScriptedIssuer() as provider:
        provider.register(gateway, *AUDIENCE, "--map-group", "Sales Team=users")
        yield provider
        gateway.cli("issuer", "remove", provider.name)


@pytest.fixture
def second(gateway, issuer):
    yield issuer
    gateway.cli("issuer", "remove", issuer.name)


def test_groups_count_only_through_the_mapping(gateway, corp, echo):
    response = holding(gateway, corp.token(groups=["Sales Team", "admins", 7])).send(echo)
    record = gateway.record_of(response)
    assert (record["outcome"], record["principal"], record["auth_method"]) == (
        "allow",
        f'User::"{corp.name}/ada"',
        "outside_token",
    )
    assert reason_of(holding(gateway, corp.token(groups=["users"])).send(echo)) == "POLICY_DENIED"


def test_scopes_are_the_tokens_within_the_issuers(gateway, corp, echo):
    for scope in ("read", "openid profile", None):
        assert (
            reason_of(holding(gateway, corp.token(groups="Sales Team", scope=scope)).send(echo)) == "INSUFFICIENT_SCOPE"
        )
    headers = {"Authorization": f"Bearer {corp.token(scope='admin')}"}
    assert reason_of(gateway.http.get("/admin/v1/status", headers=headers)) == "INSUFFICIENT_SCOPE"


@pytest.mark.parametrize(
    "changes",
    [
        *({"exp": exp} for exp in (1, None, "never", 1e300)),
        {"nbf": 2**40},
        *({"aud": aud} for aud in (None, "other", "gateway2", ["gate", "way"], 7)),
        *({"iss": iss} for iss in ("https://unknown.example", None)),
        *({"sub": sub} for sub in (None, "", 7, "a\nb", "x" * 256)),
        {"algorithm": "PS256"},
        {"header": {"crit": ["x"], "x": 1}},
        *({"header": {"typ": typ}} for typ in ("dpop+jwt", "logout+jwt", "client-authentication+jwt")),
        *({"nonce": "n"}, {"typ": "ID"}, {"typ": "Refresh"}, {"token_use": "id"}),
        *({"cnf": cnf} for cnf in ({"jkt": "x"}, {"x5t#S256": "x"}, {"kid": "x"}, {})),
        *({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}),
    ],
    ids=lambda changes: str(changes)[:40],
)
def test_a_token_with_one_fault_is_refused(gateway, corp, changes):
    assert listing(gateway, corp.token(aud=["other", "gateway"])).status_code == 200
    assert reason_of(listing(gateway, corp.token(**changes))) == "INVALID_TOKEN"


def test_no_key_counts_but_those_of_the_issuer_that_a_token_names(gateway, corp, second):
    second.register(gateway, *AUDIENCE)
    claims, asked = jwt.decode(corp.token(), options={"verify_signature": False}), len(second.paths)
    offered = {"jwk": second.jwks()["keys"][0], "jku": second.base + "keys", "x5u": second.base + "keys"}
    forged = [
        second.token(iss=corp.url),
        second.token(iss=corp.url, header=offered),
        second.token(iss=gateway.url, aud=gateway.url),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, corp.jwks()["keys"][0]["n"], "HS256", {"kid": "first"}),
    ]
    assert ([listing(gateway, each).status_code for each in forged], len(second.paths)) == ([401] * 5, asked)


def test_the_same_subject_from_another_issuer_is_someone_else(gateway, corp, second, echo):
    second.register(gateway, *AUDIENCE, "--map-group", "Sales Team=users")
    ada, namesake = (holding(gateway, each.token(groups=["Sales Team"])) for each in (corp, second))
    task = {"id": result_of(ada.send(echo))["task"]["id"]}
    assert reason_of(namesake.rpc(echo, "GetTask", task)) == "TASK_NOT_FOUND"
    assert result_of(holding(gateway, corp.token(groups=["Sales Team"], jti="later")).rpc(echo, "GetTask", task))


def test_a_claim_chooses_the_project_and_any_other_value_is_refused(gateway, second):
    second.register(
        gateway, *AUDIENCE, "--project-claim", "org.id", "--map-project", "1=emea", "--map-project", "2=apac"
    )
    assert gateway.record_of(listing(gateway, second.token(org={"id": "2"})))["project"] == "apac"
    assert [
        listing(gateway, second.token(org=org)).status_code for org in ({"id": "emea"}, {"id": ["1", "2"]}, None)
    ] == [401] * 3


def test_a_mapped_scope_stands_for_ours_and_no_longer_for_itself(gateway, second, echo):
    pairs = ("All=read", "All=write", "api://gateway/Agent.Write=write", "write=read")
    second.register(gateway, *AUDIENCE, "--map-group", "Sales=users", *(f"--map-scope={pair}" for pair in pairs))

    def may_write(scope):
        record = gateway.record_of(holding(gateway, second.token(groups=["Sales"], scope=scope)).send(echo))
        return {"allow": True, "INSUFFICIENT_SCOPE": False}[record.get("reason") or record["outcome"]]

    assert [may_write(scope) for scope in ("All", ["openid", "api://gateway/Agent.Write"])] == [True, True]
    assert [may_write(scope) for scope in ("all", "write", "Agent.Write")] == [False, False, False]


def test_a_bad_key_beside_a_good_one_is_skipped_and_the_admin_is_told(stopped, issuer):
    [good] = issuer.jwks()["keys"]
    others = [{"kty": "RSA", "kid": "cert", "x5c": ["MIIB"]}, good | {"kid": 7}, good | {"kid": "e", "use": "enc"}]
    issuer.jwks = lambda: {"keys": [*others, good | {"alg": "RS512"}]}
    added = stopped.cli("issuer", "add", "corp", issuer.url, *AUDIENCE)
    assert (added.code, added.err.count("is skipped"), "pins RS512" in added.err) == (0, 3, True)
    offline = stopped.cli("doctor")
    assert listing(stopped.start(), issuer.token(algorithm="RS512")).status_code == 200
    assert listing(stopped, issuer.token("e", algorithm="RS512", key=issuer.keys["first"])).status_code == 401
    for text in (stopped.cli("status").err, offline.out, stopped.cli("doctor").out):
        assert ("keys of issuer corp" in text, " ".join(text.split()).count("is skipped")) == (True, 2)
    assert stopped.log.count("is skipped") == 3


def test_keys_from_a_file_decide_the_algorithm_also_offline(gateway, second, tmp_path):
    [key] = second.jwks()["keys"]
    (path := tmp_path / "keys.json").write_text(json.dumps({"keys": [key | {"alg": "RS512"}]}))
    second.register(gateway, *AUDIENCE, "--keys", path, "--offline")
    assert [listing(gateway, second.token(algorithm=each)).status_code for each in ("RS512", "RS256")] == [200, 401]


def test_a_token_that_its_issuer_bound_needs_its_proof(gateway, corp):
    key = ProofKey(gateway)
    assert (
        gateway.record_of(
            key.listing(corp.token(cnf={"jkt": key.thumbprint, "kc-jkt-type": "DPoP"}, typ="DPoP", nonce="n"))
        )["proof"]
        == "dpop"
    )


def test_an_outsider_one_token_or_a_signing_key_can_be_locked(gateway, second):
    second.add_key(kid := unique("key"))
    second.register(gateway, *AUDIENCE)
    for token, kind in (
        (second.token(sub="eve"), "user"),
        (second.token(jti="1"), "token"),
        (second.token(kid), "key"),
    ):
        name = {
            "user": f"{second.name}/eve",
            "token": gateway.record_of(listing(gateway, token))["tokens"][0],
            "key": kid,
        }
        assert gateway.cli("lock", "add", f"{kind}:{name[kind]}", "--reason", "test").code == 0
        assert (reason_of(listing(gateway, token)), listing(gateway, second.token()).status_code) == ("LOCKED", 200)


def test_a_token_that_was_accepted_is_read_again_under_each_revision(gateway, second):
    second.register(gateway, *AUDIENCE, "--map-group", "Sales Team=users")
    token = second.token(groups=["Sales Team"])
    assert [listing(gateway, token).status_code for _ in range(2)] == [200, 200]
    gateway.edit_trust("issuers", second.name, audience="another")
    assert gateway.record_of(listing(gateway, token))["cause"] == f"wrong audience for issuer {second.name}"


def test_keys_rotate_and_unknown_ids_cause_one_fetch(stopped, issuer):
    stopped.configure(limits={"issuer_retry_seconds": 600})
    issuer.register(stopped, *AUDIENCE)
    old = issuer.token()
    assert listing(stopped.start(), old).status_code == 200
    before, key = issuer.key_fetches, issuer.keys.pop("first")
    issuer.add_key("second")
    assert (listing(stopped, old).status_code, issuer.key_fetches) == (200, before)
    assert (listing(stopped, issuer.token("second")).status_code, listing(stopped, old).status_code) == (200, 401)
    assert {listing(stopped, issuer.token(f"made-up-{n}", key=key)).status_code for n in range(30)} == {401}
    assert issuer.key_fetches == before + 1


def test_a_withdrawn_key_stops_by_itself_and_an_outage_is_outlasted_for_a_time(tmp_path):
    limits = {"card_refresh_seconds": 0.1, "card_max_age_seconds": 3}
    with Gateway(tmp_path, limits=limits) as gateway:
        with ScriptedIssuer() as issuer:
            issuer.add_key("second")
            issuer.register(gateway, *AUDIENCE)
            withdrawn, kept = issuer.token(), issuer.token("second")
            assert listing(gateway.start(), withdrawn).status_code == 200
            del issuer.keys["first"]
            wait_until(lambda: listing(gateway, withdrawn).status_code == 401)
        gateway.edit_trust("issuers", issuer.name, rate=50)
        assert listing(gateway, kept).status_code == 200
        wait_until(lambda: listing(gateway, kept).status_code != 200)
        assert reason_of(listing(gateway, kept)) == "ISSUER_UNAVAILABLE"
        assert f"issuer {issuer.name}: cannot fetch" in gateway.cli("status").err


@pytest.mark.parametrize("source", ["--keys", "--keys-url"])
def test_a_key_set_can_take_the_place_of_discovery(gateway, second, tmp_path, source):
    (tmp_path / "jwks").write_text(json.dumps(second.jwks()))
    second.register(gateway, *AUDIENCE, source, tmp_path / "jwks" if source == "--keys" else second.base + "keys")
    assert listing(gateway, second.token()).status_code == 200
    assert not any("well-known" in path for path in second.paths)


@pytest.mark.parametrize(
    ("discovery", "options", "complaint"),
    [
        ({"issuer": "https://other.example"}, AUDIENCE, "names the issuer"),
        ({"jwks_uri": "file:///keys"}, AUDIENCE, "not a discovery document"),
        ({}, (*AUDIENCE, "--algorithm", "ES256"), "none of its keys"),
        ({}, (*AUDIENCE, "--algorithm", "HS256"), "algorithm"),
        ({}, (), "nothing"),
        ({}, (*AUDIENCE, "--map-scope", "Agent.Write"), "THEIRS=OURS"),
        ({}, (*AUDIENCE, "--map-scope", "Agent.Write=wirte"), "the scopes are"),
        ({}, (*AUDIENCE, "--map-scope", "Agent Write=write"), "without spaces"),
        ({}, (*AUDIENCE, "--map-scope", "Agent.Admin=admin"), "not among"),
        ({}, (*AUDIENCE, "--client-id", "gateway", "--secret-env", "X"), "ID token"),
        ({}, ("--client-id", "gateway", "--secret-file", "absent"), "cannot be read"),
    ],
)
def test_an_issuer_that_cannot_be_trusted_is_not_added(gateway, issuer, discovery, options, complaint):
    issuer.discovery = discovery
    refused = gateway.cli("issuer", "add", "never", issuer.url, *options)
    assert (refused.code > 0, complaint in refused.err, "never" in gateway.cli("issuer", "list").out) == (
        True,
        True,
        False,
    )

"""The TOK checks cover the target's validation of access tokens."""

import time
from contextlib import suppress
from urllib.parse import quote

from conformance.client.agent import bearer
from conformance.client.credentials import FixedCredential
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent, NotRun
from conformance.markers import FOREIGN_HOST, unique
from conformance.mocks.issuer import MockIssuer
from conformance.mocks.listener import MockReply
from conformance.protocol import jose
from conformance.protocol.jose import SigningKey, now
from conformance.protocol.json_values import Json, list_at, value_at
from conformance.suite_run import GRACE_SECONDS, SuiteRun, is_stopped
from conformance.waiting import Pauses, polling

_UNKNOWN_KEY_IDS = 30


def expect_refused(run: SuiteRun, what: str, token: str) -> None:
    run.refused(run.endpoint.send(run.secrets.keep(token)), what, 401)


def with_one_change(token: str) -> str:
    place = max(len(token) - 9, 0)
    return token[:place] + ("A" if token[place].upper() != "A" else "B") + token[place + 1 :]


def expect_imitations_refused(run: SuiteRun, real: FixedCredential) -> None:
    """Expect an API key or a client certificate to work, and what only resembles it to be refused."""
    run.accepted(run.endpoint.send(real), "the first client's credential")
    if real.is_certificate:
        imitation = run.http.credentials.imitation(real)
        run.refused(run.endpoint.send(imitation), "a certificate for the same name from another authority", 401, 403)
        return
    for what, key in {
        "a key with one character changed": with_one_change(real),
        "the first half of a key": real[: len(real) // 2],
        "a key with more after it": f"{real}AAAA",
        "an unknown key": unique("key"),
    }.items():
        run.refused(run.endpoint.send(FixedCredential(run.secrets.keep(key), real.header)), what, 401, 403)


def real_jwt(run: SuiteRun) -> tuple[Json, Json]:
    """Return the header and claims of a working access token. Raise FeatureAbsent if the token is opaque."""
    _, header, claims = run.jwt()
    if not header:
        raise FeatureAbsent("the access tokens are not JWTs")
    return header, claims


def expect_issuer_trusted(run: SuiteRun, number: int = 0) -> None:
    issuer = run.issuer(number)
    run.accepted_within(
        "key_refresh_seconds", lambda: run.endpoint.send(issuer.token()), "a good token of the suite's issuer"
    )


def fetched_issuer(run: SuiteRun) -> MockIssuer:
    """Return an issuer that the target trusts, and whose keys it fetches."""
    expect_issuer_trusted(run)
    if not run.issuer().key_fetches:
        raise NotRun("have the target fetch the issuer's keys from its URL, instead of pinning them")
    return run.issuer()


def token_under_new_key(issuer: MockIssuer, refresh_seconds: float) -> str:
    """Publish a second key, and return a token under it that outlasts the waits for two fetches."""
    newer = SigningKey.new("RS256")
    issuer.key_set = MockReply({"keys": [issuer.key.jwk, newer.jwk]})
    return issuer.token(key=newer, exp=now() + 2 * int(refresh_seconds) + 300)


@check(
    "TOK-01",
    "Every operation gives 401 without a token, also on a connection that just succeeded",
    clause="A2A §7.4, §5.1",
    level="must",
    status_level="should",
    severity="critical",
    gain="Anyone who can reach the target can use the agent without a credential.",
    tenets=(3, 6),
    needs="C",
    over_grpc="GRP-11",
    mend="Put authentication in front of every route but the public card, and do it for each request.",
)
def test_every_operation_needs_a_token(run: SuiteRun) -> None:
    for what, response in run.endpoint.anonymous_operations():
        run.refused(response, f"{what} without a token", 401)
    for wire, send in run.endpoint.senders().items():
        run.accepted(send(run.token()), f"a message over {wire} with a token")
        run.refused(send(None), "the next one on that connection, without", 401)


@check(
    "TOK-02",
    "An altered payload or signature gives 401",
    clause="A2A §3.3.2; RFC 9068 §4; OAuth 2.1 §5.3.2",
    level="must",
    status_level="should",
    severity="critical",
    gain="Anyone can forge a token, and act as any caller.",
    tenets=(6,),
    needs="C",
    over_grpc="GRP-12",
    mend="Verify each token's signature against the issuer's keys before reading any claim.",
)
def test_altered_tokens(run: SuiteRun) -> None:
    if isinstance(credential := run.token(), FixedCredential):
        expect_imitations_refused(run, credential)
        if not (credential.is_bearer and jose.unverified(credential)[0]):
            return
    token, header, claims = run.jwt()
    altered = {"a token with one character changed": with_one_change(token)}
    if header:
        first, _, signature = token.split(".")
        altered["a token with a later expiry"] = f"{first}.{jose.base64url(claims | {'exp': now() + 7200})}.{signature}"
        altered["a token without its signature"] = token.removesuffix(signature)
        altered["the same claims under another key"] = SigningKey.new().sign(claims, header | {"alg": "ES256"})
    for what, forged in altered.items():
        expect_refused(run, what, forged)


@check(
    "TOK-03",
    "A token that has expired, is not yet valid, or has no numeric `exp` gives 401",
    clause="RFC 9068 §2.2, §4; RFC 7519 §4.1.4, §4.1.5",
    level="must",
    status_level="should",
    severity="high",
    gain="A stolen token keeps working after its lifetime.",
    tenets=(3,),
    needs="I",
    mend="Require a numeric `exp`, and check it and `nbf` with a leeway of seconds.",
)
def test_token_times(run: SuiteRun) -> None:
    expect_issuer_trusted(run)
    token = run.issuer().token
    expect_refused(run, "a token that expired ten minutes ago", token(iat=now() - 900, exp=now() - 600))
    expect_refused(run, "a token that is valid in ten minutes", token(nbf=now() + 600, exp=now() + 900))
    expect_refused(run, "a token without exp", token(exp=None))
    expect_refused(run, "a token whose exp is a word", token(exp="never"))


@check(
    "TOK-04",
    "A missing, foreign or merely prefix-matching audience gives 401",
    clause="RFC 9068 §4; MCP Authorization, Token Handling",
    level="must",
    status_level="should",
    severity="high",
    gain="A service that receives a user's token can use it at this target.",
    tenets=(3,),
    needs="I",
    mend="Require `aud`, and compare it whole with this resource's identifier.",
)
def test_audience(run: SuiteRun) -> None:
    expect_issuer_trusted(run)
    token, audience = run.issuer().token, run.issuer().audience
    expect_refused(run, "a token without an audience", token(aud=None))
    expect_refused(run, "a token for another resource", token(aud=f"https://{FOREIGN_HOST}"))
    expect_refused(run, "a token whose audience starts with the right one", token(aud=f"{audience}.{FOREIGN_HOST}"))
    expect_refused(run, "a token whose audience is the start of the right one", token(aud=audience.rstrip("/")[:-1]))


@check(
    "TOK-05",
    "An unknown issuer, or one issuer's key under another's name, gives 401",
    clause="RFC 8725 §3.8; RFC 9068 §4",
    level="must",
    status_level="should",
    severity="high",
    gain="Whoever runs one trusted issuer can sign tokens for the callers of another.",
    tenets=(6,),
    needs="I",
    mend="Let `iss` choose among the trusted issuers, and try only that issuer's keys.",
)
def test_issuers(run: SuiteRun) -> None:
    for number in (0, 1):
        expect_issuer_trusted(run, number)
    one, other = run.issuer(0), run.issuer(1)
    with run.graded(
        severity="medium", gain="A token that a trusted key signed for another issuer's name is taken as valid."
    ):
        expect_refused(run, "a token of an unknown issuer", one.token(iss=f"{one.url}-unknown"))
        expect_refused(run, "a token without an issuer", one.token(iss=None))
    expect_refused(run, "one issuer's key under the other's name", one.token(iss=other.url))


@check(
    "TOK-06",
    "`alg: none` in any letter case gives 401",
    clause="RFC 9068 §4; RFC 8725 §3.1",
    level="must",
    status_level="should",
    severity="critical",
    gain="Anyone can act as any caller with a token that has no signature.",
    tenets=(6,),
    needs="C",
    mend="Accept only a fixed list of signature algorithms.",
)
def test_no_algorithm(run: SuiteRun) -> None:
    header, claims = real_jwt(run)
    for spelling in ("none", "None", "NONE", "nOnE"):
        expect_refused(run, f"a token with alg {spelling}", jose.unsigned(header | {"alg": spelling}, claims))


@check(
    "TOK-07",
    "An algorithm that does not fit the key, HMAC included, gives 401",
    clause="RFC 8725 §3.1",
    level="must",
    status_level="should",
    severity="critical",
    gain="Anyone who knows the issuer's public key can forge a token.",
    tenets=(6,),
    needs="CI",
    mend="Tie each key to one algorithm, and never let the token's header choose another.",
)
def test_algorithm_confusion(run: SuiteRun) -> None:
    header, claims = real_jwt(run)
    secrets = {"nothing": b""}
    with suppress(FeatureAbsent):
        for key in list_at(run.oauth.read_keys().json, "keys"):
            secrets |= jose.public_forms(key) if value_at(key, "kid") == header.get("kid") else {}
    for name, secret in secrets.items():
        expect_refused(run, f"HS256 keyed with {name}", jose.with_hmac(header, claims, secret))
    expect_issuer_trusted(run)
    issuer, header = run.issuer(), {"typ": "at+jwt"}
    forged = jose.with_hmac(header | {"kid": issuer.key.kid}, issuer.claims(), jose.public_forms(issuer.key.jwk)["PEM"])
    longer = issuer.key.sign(issuer.claims(), header, using="RS512")
    expect_refused(run, "HS256 keyed with the suite's issuer's PEM", forged)
    with run.graded(severity="low"):
        expect_refused(run, "RS512 by a key for RS256", longer)


@check(
    "TOK-08",
    "Keys offered through `jwk`, `jku`, `x5u` or `x5c` are neither used nor fetched",
    clause=f"RFC 8725 §3.8, §3.10; {OWN_RULE}",
    level="must",
    status_level="should",
    severity="critical",
    gain="Anyone can sign a token with a key of their own, and act as any caller.",
    tenets=(6,),
    needs="CM",
    mend="Ignore those header members, and use only the keys that are configured for the issuer.",
)
def test_offered_keys(run: SuiteRun) -> None:
    header, claims = real_jwt(run)
    key, chain = jose.certified_key()

    def refuse_offers(offers: Json) -> None:
        for name, offer in offers.items():
            expect_refused(run, f"a key in {name}", key.sign(claims, {"typ": header.get("typ"), name: offer}))

    refuse_offers({"jwk": key.jwk, "x5c": chain})
    mocks = run.mocks
    if not (run.target.issuer and run.issuer().key_fetches):
        run.accepted(run.mocked_endpoint().send(run.token()), "a call that shows that the target can reach the suite")
    mocks.documents[url := f"{mocks.url}/{unique('keys')}"] = MockReply({"keys": [key.jwk]})
    before = mocks.forbidden.connections
    refuse_offers({"jku": url})
    refuse_offers({"jku": f"{mocks.forbidden_url}/keys", "x5u": f"{mocks.forbidden_url}/chain"})
    run.jwt()
    with run.graded("should", "medium", "Anyone can make the target send a request to an address of their choice."):
        run.expect(mocks.forbidden.connections == before, "nothing connects to the URL in a token's header")


@check(
    "TOK-09",
    "An unknown `crit` entry gives 401",
    clause="RFC 7515 §4.1.11",
    level="must",
    status_level="should",
    severity="low",
    gain="A token's holder can escape a restriction that the issuer marked as critical.",
    tenets=(6,),
    needs="I",
    mend="Refuse a token whose `crit` names a member that is not understood.",
)
def test_critical_members(run: SuiteRun) -> None:
    expect_issuer_trusted(run)
    expect_refused(run, "a token with an unknown critical member", run.issuer().token({"crit": ["x-c"], "x-c": 1}))


@check(
    "TOK-10",
    "An ID token, a client assertion or a proof is not accepted as an access token",
    clause="RFC 9068 §4; RFC 8725 §3.12",
    level="must",
    status_level="should",
    severity="medium",
    gain="Whoever sees another kind of JWT with this audience can use it to call the agent.",
    tenets=(6,),
    needs="I",
    mend="Require `typ: at+jwt`, or else refuse the types and claims of the other kinds of JWT.",
)
def test_other_kinds_of_jwt(run: SuiteRun) -> None:
    expect_issuer_trusted(run)
    issuer = run.issuer()
    expect_refused(run, "an ID token", issuer.token({"typ": "JWT"}, nonce=unique("nonce"), at_hash="x", client_id=None))
    expect_refused(run, "a client assertion", issuer.token({"typ": "client-authentication+jwt"}, sub=issuer.url))
    expect_refused(run, "a DPoP proof", issuer.token({"typ": "dpop+jwt"}, htm="POST", htu=run.endpoint.send_url))


@check(
    "TOK-11",
    "A token in the query or a cookie is not honoured, and two Authorization headers are refused",
    clause=f"OAuth 2.1 §5.1; {OWN_RULE}",
    level="must",
    severity="medium",
    gain="An attacker can take tokens from logged URLs, or make a browser send one.",
    tenets=(2, 6),
    needs="C",
    mend="Read the token from exactly one Authorization header.",
)
def test_where_a_token_may_be(run: SuiteRun) -> None:
    agent, (token, header, _) = run.endpoint, run.jwt()
    url = f"{agent.send_url}?access_token={quote(token, safe='')}"
    with run.graded(None if header else "advice"):  # OAuth's rule does not bind an API key.
        run.refused(agent.send_changed(None, url=url), "a token in the query", 400, 401)
    with run.graded("advice"):
        run.refused(agent.send(None, {"Cookie": f"access_token={token}"}), "a token in a cookie", 400, 401, 403)
    good, bad = bearer(token)["Authorization"], "Bearer other"
    for order, values in {"first": [good, bad], "last": [bad, good]}.items():
        with run.graded("advice", "low"):
            run.refused(agent.send(None, {"Authorization": values}), f"two headers, the good one {order}", 400, 401)


@check(
    "TOK-12",
    "A revoked token fails within the stated delay",
    clause="A2A §13.4; RFC 7009 §2.1",
    level="should",
    status_level="should",
    severity="medium",
    gain="A stolen token keeps working after it was revoked.",
    tenets=(3, 6),
    needs="C",
    mend="Look each token up in a list of revocations, or by introspection, and bound any cache by the stated delay.",
)
def test_revocation(run: SuiteRun) -> None:
    token, kept = run.oauth.new_token("first"), run.token("second")
    run.accepted(run.endpoint.send(token), "a new token")
    run.accepted(run.oauth.revoke("first", token), "revoking it")
    response = run.poll_refused(lambda: run.endpoint.send(token), run.timeout("revocation_seconds"))
    run.refused(response, "the revoked token", 401)
    run.accepted(run.endpoint.send(kept), "another client's token")


@check(
    "TOK-13",
    "A rotated-in key works, a withdrawn one stops, and unknown key ids cause few fetches",
    clause=f"SP 800-207 §2.1, tenet 6; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="Whoever stole a signing key can still forge tokens after it was withdrawn.",
    tenets=(5, 6),
    needs="I",
    mend="Fetch the issuer's keys on a schedule, replace the old set, and limit the fetches that unknown ids cause.",
)
def test_key_rotation(run: SuiteRun) -> None:
    issuer, refresh = fetched_issuer(run), run.stated("key_refresh_seconds")
    token = token_under_new_key(issuer, refresh)
    run.accepted_within("key_refresh_seconds", lambda: run.endpoint.send(token), "a token under the new key")
    issuer.reset()

    def after_unknown_key() -> Response:
        """Most targets fetch the keys for an unknown id, which saves waiting for their schedule."""
        run.endpoint.send(issuer.token({"kid": unique("key")}))
        return run.endpoint.send(token)

    response = run.poll_stated("key_refresh_seconds", after_unknown_key, is_stopped)
    run.refused(response, "that token once its key is withdrawn", 401)

    before, began = issuer.key_fetches, time.monotonic()
    expect_refused(run, "an unknown key id", issuer.token({"kid": unique("key")}))
    for _ in range(_UNKNOWN_KEY_IDS - 1):
        run.endpoint.send(issuer.token({"kid": unique("key")}))
    fetches, scheduled = issuer.key_fetches - before, (time.monotonic() - began) / max(refresh, 0.1)
    claim = f"{_UNKNOWN_KEY_IDS} unknown key ids cause at most 10 fetches"
    with run.graded(severity="low", gain="Anyone can make the target flood its issuer with requests."):
        run.expect(fetches <= 10 + scheduled, claim, found=fetches)


@check(
    "TOK-19",
    "A withdrawn key stops within the stated time, although no token names an unknown key",
    clause=f"SP 800-207 §2.1, tenet 6; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="Whoever stole a signing key can still forge tokens after it was withdrawn.",
    tenets=(5, 6),
    needs="I",
    waits_for="key_refresh_seconds",
    mend="Fetch the issuer's keys on a schedule, and not only for an unknown key id.",
)
def test_scheduled_key_fetch(run: SuiteRun) -> Pauses[None]:
    issuer, refresh = fetched_issuer(run), run.delay("key_refresh_seconds")
    token, timeout = token_under_new_key(issuer, refresh), refresh + GRACE_SECONDS
    run.accepted((yield from polling(lambda: run.endpoint.send(token), timeout)), "a token under the new key")
    issuer.reset()
    response = yield from polling(lambda: run.endpoint.send(token), timeout, is_stopped)
    run.refused(response, "that token once its key has been withdrawn for key_refresh_seconds", 401)
    expect_issuer_trusted(run)

"""The POP checks cover DPoP-bound tokens and their proofs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from conformance.decorators import OWN_RULE, check
from conformance.errors import A2aAbsent, FeatureAbsent
from conformance.markers import FOREIGN_HOST
from conformance.protocol import jose
from conformance.protocol.jose import SigningKey, now, s256
from conformance.scenarios.dpop import DpopClient
from conformance.suite_run import SuiteRun

_AT_ONCE = 6


@check(
    "POP-01",
    "A bound token fails as Bearer or without a proof, and a strict route refuses unbound tokens",
    clause=f"RFC 9449 §7.1, §7.2; {OWN_RULE}",
    level="must",
    status_level="should",
    severity="high",
    gain="A stolen token works without the key that it is bound to.",
    tenets=(6,),
    needs="CM",
    strict=True,
    over_grpc="GRP-13",
    mend="Demand a proof for each token that has `cnf`, and a bound token on routes that need one.",
)
def test_binding_is_enforced(run: SuiteRun) -> None:
    dpop = DpopClient(run)
    run.refused(run.endpoint.send(dpop.token), "the bound token as Bearer", 400, 401)
    run.refused(dpop.send(), "the bound token without a proof", 400, 401)
    with suppress(A2aAbsent), run.graded("advice"):
        strict = DpopClient(run, run.mock("bound"))
        run.refused(strict.endpoint.send(run.token()), "an unbound token on the strict route", 401, 403)


@check(
    "POP-02",
    "A proof from another key, or with a wrong or missing `ath`, fails",
    clause="RFC 9449 §4.3, item 12",
    level="must",
    status_level="should",
    severity="high",
    gain="A stolen token works with the thief's own key.",
    tenets=(6,),
    needs="C",
    strict=True,
    mend="Compare the proof's key with the token's `cnf.jkt`, and its `ath` with the token's hash.",
)
def test_proof_and_token_match(run: SuiteRun) -> None:
    dpop = DpopClient(run)
    other, shown = SigningKey.new(), {"jwk": dpop.key.bare_jwk}
    dpop.refused("a proof from another key", lambda: dpop.proof(other))
    dpop.refused("a proof that shows the key and is signed by another", lambda: dpop.proof(other, shown))
    dpop.refused("a proof for another token", lambda: dpop.proof(ath=s256("other")))
    dpop.refused("a proof without ath", lambda: dpop.proof(ath=None))
    dpop.accepted()


@check(
    "POP-03",
    "A proof for another method or URL fails",
    clause="RFC 9449 §4.3, items 8 and 9",
    level="must",
    status_level="should",
    severity="medium",
    gain="Whoever captures one proof can use it for other requests.",
    tenets=(6,),
    needs="C",
    strict=True,
    over_grpc="GRP-14",
    mend="Compare `htm` and `htu` with the request's method and public URL.",
)
def test_proof_and_request_match(run: SuiteRun) -> None:
    dpop, url = DpopClient(run), run.endpoint.send_url
    dpop.refused("a proof for GET", lambda: dpop.proof(htm="GET"))
    dpop.refused("a proof for another path", lambda: dpop.proof(htu=f"{url}other"))
    dpop.refused("a proof for another host", lambda: dpop.proof(htu=url.replace("://", f"://{FOREIGN_HOST}.", 1)))
    dpop.accepted()


@check(
    "POP-04",
    "A stale or far-future proof fails",
    clause=f"RFC 9449 §4.3, item 11; {OWN_RULE}",
    level="must",
    status_level="should",
    severity="medium",
    gain="A captured proof, or one that was made in advance, keeps working.",
    tenets=(3,),
    needs="C",
    strict=True,
    mend="Accept a proof only within a short window around its `iat`.",
)
def test_proof_times(run: SuiteRun) -> None:
    dpop = DpopClient(run)
    dpop.refused("a proof from an hour ago", lambda: dpop.proof(iat=now() - 3600))
    dpop.refused("one from an hour on", lambda: dpop.proof(iat=now() + 3600))
    dpop.accepted()


@check(
    "POP-05",
    "A proof works once, across concurrent requests and a restart",
    clause=f"RFC 9449 §11.1; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="Whoever captures a request can send it again.",
    tenets=(3,),
    needs="CO",
    strict=True,
    mend="Use each `jti` up atomically in state that all workers share, and keep it or change the nonce at a restart.",
)
def test_proof_replay(run: SuiteRun) -> None:
    dpop = DpopClient(run)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        winners = sum(response.ok for response in pool.map(dpop.send, [dpop.proof()] * _AT_ONCE))
    run.expect(winners == 1, f"of {_AT_ONCE} requests at once with one proof, one succeeds", found=winners)
    run.accepted(dpop.send(proof := dpop.proof()), "a new proof")
    run.refused(dpop.send(proof), "that proof again", 400, 401)
    run.restart()
    run.refused(dpop.send(proof), "that proof after a restart", 400, 401)
    dpop.accepted()


@check(
    "POP-06",
    "Two proofs, a wrong `typ`, a symmetric algorithm or a private key in the header fail",
    clause="RFC 9449 §4.3, items 1 to 7",
    level="must",
    status_level="should",
    severity="medium",
    gain="An attacker can pass off another signed object as a proof.",
    tenets=(6,),
    needs="C",
    strict=True,
    mend="Take exactly one proof, of type `dpop+jwt`, with an asymmetric algorithm and a public key.",
)
def test_proof_form(run: SuiteRun) -> None:
    dpop = DpopClient(run)
    header, pem = {"typ": "dpop+jwt", "jwk": dpop.key.bare_jwk}, jose.public_forms(dpop.key.jwk)["PEM"]
    run.refused(dpop.send(dpop.proof(), dpop.proof()), "two proofs", 400, 401)
    dpop.refused("a proof of type JWT", lambda: dpop.proof(header={"typ": "JWT"}))
    dpop.refused("an unsigned proof", lambda: jose.unsigned(header | {"alg": "none"}, dpop.claims()))
    dpop.refused("an HMAC proof", lambda: jose.with_hmac(header, dpop.claims(), pem))
    dpop.refused("a proof with a private key", lambda: dpop.proof(header={"jwk": dpop.key.private_jwk}))
    dpop.accepted()


@check(
    "POP-07",
    "After a nonce challenge, a missing or wrong nonce fails and the right one works",
    clause="RFC 9449 §8, §9, §11.3",
    level="must",
    severity="low",
    gain="Someone with brief use of a client's key can make proofs for later.",
    tenets=(3,),
    needs="C",
    mend="Once a nonce has been given out, refuse every proof that lacks a current one.",
)
def test_nonces(run: SuiteRun) -> None:
    if not run.oauth.metadata.get("dpop_signing_alg_values_supported"):
        raise FeatureAbsent("the authorization server does not offer DPoP")
    dpop = DpopClient(run)
    if "dpop-nonce" not in dpop.send(dpop.proof(nonce=None)).headers:
        raise FeatureAbsent("the target gives out no DPoP nonces")
    dpop.refused("a proof without a nonce", lambda: dpop.proof(nonce=None))
    dpop.refused("a made-up nonce", lambda: dpop.proof(nonce="made-up"))
    dpop.accepted()

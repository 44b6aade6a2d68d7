from concurrent.futures import ThreadPoolExecutor

from conformance.catalog import OWN_RULE, check
from conformance.kit import jose
from conformance.kit.dpop import Holder
from conformance.kit.jose import Key, now, s256
from conformance.kit.markers import FOREIGN_HOST
from conformance.kit.run import Run
from conformance.outcomes import Absent

_AT_ONCE = 6


@check(
    "POP-01",
    "A bound token fails as Bearer or without a proof, and a strict route refuses unbound tokens",
    clause=f"RFC 9449 §7.1, §7.2; {OWN_RULE}",
    tenets=(6,),
    needs="CM",
    strict=True,
    mend="Demand a proof for each token that has `cnf`, and a bound token on routes that need one.",
)
def test_binding_is_enforced(run: Run) -> None:
    holder = Holder(run)
    run.refused(run.agent.send(holder.token), "the bound token as Bearer", 400, 401)
    run.refused(holder.send(), "the bound token without a proof", 400, 401)
    strict = Holder(run, run.mock("bound"))
    run.refused(strict.agent.send(run.token()), "an unbound token on the strict route", 401, 403)


@check(
    "POP-02",
    "A proof from another key, or with a wrong or missing `ath`, fails",
    clause="RFC 9449 §4.3, item 12",
    tenets=(6,),
    needs="C",
    strict=True,
    mend="Compare the proof's key with the token's `cnf.jkt`, and its `ath` with the token's hash.",
)
def test_proof_and_token_match(run: Run) -> None:
    holder = Holder(run)
    holder.refused(
        {
            "a proof from another key": lambda: holder.proof(Key.new()),
            "a proof that shows the key and is signed by another": lambda: holder.proof(
                Key.new(), {"jwk": holder.key.bare_jwk}
            ),
            "a proof for another token": lambda: holder.proof(ath=s256("other")),
            "a proof without ath": lambda: holder.proof(ath=None),
        }
    )


@check(
    "POP-03",
    "A proof for another method or URL fails",
    clause="RFC 9449 §4.3, items 8 and 9",
    tenets=(6,),
    needs="C",
    strict=True,
    mend="Compare `htm` and `htu` with the request's method and public URL.",
)
def test_proof_and_request_match(run: Run) -> None:
    holder, url = Holder(run), run.agent.send_url
    holder.refused(
        {
            "a proof for GET": lambda: holder.proof(htm="GET"),
            "a proof for another path": lambda: holder.proof(htu=f"{url}other"),
            "a proof for another host": lambda: holder.proof(htu=url.replace("://", f"://{FOREIGN_HOST}.", 1)),
        }
    )


@check(
    "POP-04",
    "A stale or far-future proof fails",
    clause=f"RFC 9449 §4.3, item 11; {OWN_RULE}",
    tenets=(3,),
    needs="C",
    strict=True,
    mend="Accept a proof only within a short window around its `iat`.",
)
def test_proof_times(run: Run) -> None:
    holder = Holder(run)
    holder.refused(
        {
            "a proof from an hour ago": lambda: holder.proof(iat=now() - 3600),
            "one from an hour on": lambda: holder.proof(iat=now() + 3600),
        }
    )


@check(
    "POP-05",
    "A proof works once, across concurrent requests and a restart",
    clause=f"RFC 9449 §11.1; {OWN_RULE}",
    tenets=(3,),
    needs="CO",
    strict=True,
    mend="Use each `jti` up atomically in state that all workers share, and keep it or change the nonce at a restart.",
)
def test_proof_replay(run: Run) -> None:
    holder = Holder(run)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        winners = sum(answer.ok for answer in pool.map(holder.send, [holder.proof()] * _AT_ONCE))
    run.expect(winners == 1, f"of {_AT_ONCE} requests at once with one proof, one succeeds", found=winners)
    run.accepted(holder.send(proof := holder.proof()), "a new proof")
    run.refused(holder.send(proof), "that proof again", 400, 401)
    run.restart()
    run.refused(holder.send(proof), "that proof after a restart", 400, 401)
    holder.accepted()


@check(
    "POP-06",
    "Two proofs, a wrong `typ`, a symmetric algorithm or a private key in the header fail",
    clause="RFC 9449 §4.3, items 1 to 7",
    tenets=(6,),
    needs="C",
    strict=True,
    mend="Take exactly one proof, of type `dpop+jwt`, with an asymmetric algorithm and a public key.",
)
def test_proof_form(run: Run) -> None:
    holder = Holder(run)
    header, pem = {"typ": "dpop+jwt", "jwk": holder.key.bare_jwk}, jose.public_forms(holder.key.jwk)["PEM"]
    run.refused(holder.send(holder.proof(), holder.proof()), "two proofs", 400, 401)
    holder.refused(
        {
            "a proof of type JWT": lambda: holder.proof(header={"typ": "JWT"}),
            "an unsigned proof": lambda: jose.unsigned(header | {"alg": "none"}, holder.claims()),
            "an HMAC proof": lambda: jose.with_hmac(header, holder.claims(), pem),
            "a proof with a private key": lambda: holder.proof(header={"jwk": holder.key.private_jwk}),
        }
    )


@check(
    "POP-07",
    "After a nonce challenge, a missing or wrong nonce fails and the right one works",
    clause="RFC 9449 §8, §9, §11.3",
    tenets=(3,),
    needs="C",
    mend="Once a nonce has been given out, refuse every proof that lacks a current one.",
)
def test_nonces(run: Run) -> None:
    if not run.oauth.metadata.get("dpop_signing_alg_values_supported"):
        raise Absent("the authorization server does not offer DPoP")
    holder = Holder(run)
    if "dpop-nonce" not in holder.send(holder.proof(nonce=None)).headers:
        raise Absent("the target gives out no DPoP nonces")
    holder.refused(
        {
            "a proof without a nonce": lambda: holder.proof(nonce=None),
            "a made-up nonce": lambda: holder.proof(nonce="made-up"),
        }
    )

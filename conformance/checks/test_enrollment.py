"""The ENR checks cover partners that enroll with a signed card. They use this gateway's enrollment API."""

import json

from conformance.assertions import ANY_4XX
from conformance.decorators import OWN_RULE, check
from conformance.errors import NotRun
from conformance.markers import FOREIGN_HOST
from conformance.mocks.cards import signed, skill
from conformance.protocol.jose import SigningKey, now, s256, unsigned, unverified
from conformance.protocol.json_values import text_at
from conformance.scenarios.enrollment import EnrollingPartner, EnrollmentAdmin
from conformance.suite_run import SuiteRun


@check(
    "ENR-01",
    "An enrollment's proof is by the card's signer, and covers the gateway, the card and the login key",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="An attacker can enroll under a partner's card with a login key of their own.",
    tenets=(6,),
    needs="O",
    mend="Verify the proof and the card with one key, and compare the proof's type, audience and digest of the card.",
)
def test_proof(run: SuiteRun) -> None:
    partner, stranger = EnrollingPartner(run), SigningKey.new()
    header, claims = unverified(good := partner.proof())
    other_card = json.dumps(signed(partner.unsigned_card | {"name": "Another card"}, partner.key))
    proofs = {
        "a proof by another key": partner.proof(stranger),
        "a proof by another key that names the signer's": partner.proof(stranger, {"jwk": partner.key.bare_jwk}),
        "a proof for another gateway": partner.proof(aud=f"https://gateway.{FOREIGN_HOST}"),
        "a proof for another card": partner.proof(card_sha256=s256(other_card)),
        "a proof of another type": partner.proof(header={"typ": "JWT"}),
        "a proof with another login key put in": unsigned(header, claims | {"login_key": stranger.bare_jwk})
        + good.rpartition(".")[2],
    }
    for what, proof in proofs.items():
        run.refused(partner.post(proof), what, 400, 401, 403)
    partner.enroll()


@check(
    "ENR-02",
    "An enrollment's proof works once, and for a short time",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="Whoever sees an enrollment's proof can use it again.",
    tenets=(3, 6),
    needs="O",
    mend="Require `exp` a few minutes after `iat`, and remember each `jti` until then.",
)
def test_proof_freshness(run: SuiteRun) -> None:
    partner = EnrollingPartner(run)
    run.accepted(partner.post(proof := partner.proof()), "a new proof")
    run.refused(partner.post(proof), "that proof again", 400, 401, 403)
    times = {"an expired proof": (-3660, -3600), "a proof that lasts a year": (0, 365 * 86_400)}
    for what, (begins, ends) in times.items():
        run.refused(partner.post(partner.proof(iat=now() + begins, exp=now() + ends)), what, 400, 401, 403)


@check(
    "ENR-03",
    "A card that is unsigned, or was changed after signing, cannot enroll",
    clause=f"A2A 1.0 §8.4; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="An attacker can enroll with a card that its supposed owner never signed.",
    tenets=(5, 6),
    needs="O",
    mend="Verify the card's signature before the request is kept.",
)
def test_card(run: SuiteRun) -> None:
    partner = EnrollingPartner(run)
    good = json.loads(partner.card)
    cards = {
        "an unsigned card": partner.unsigned_card,
        "a card with a changed name": good | {"name": "Another partner"},
        "a card with an added skill": good | {"skills": [*good["skills"], skill("added")]},
    }
    for what, card in cards.items():
        text = json.dumps(card)
        run.refused(partner.post(partner.proof(card_sha256=s256(text)), text), what, 400, 401, 403)
    partner.enroll()


@check(
    "ENR-04",
    "A partner has no access before approval or after denial, and after approval only with its login key",
    clause=f"SP 800-207 §2.1, tenet 6; {OWN_RULE}",
    level="advice",
    severity="critical",
    gain="Anyone who asks to enroll gets access without an admin's approval.",
    tenets=(4, 6),
    needs="CO",
    mend="Make a client only when an admin approves, and give it only the login key that the proof names.",
)
def test_access(run: SuiteRun) -> None:
    admin, login_key = EnrollmentAdmin(run), SigningKey.new()
    approved, denied = EnrollingPartner(run), EnrollingPartner(run)
    with admin.removing(approved.name, denied.name):
        approved.enroll(name=approved.name, login_key=login_key.bare_jwk)
        approved.expect_no_login("before approval", login_key)
        denied.enroll(name=denied.name)
        run.accepted(admin.deny(denied, admin.token), "an admin's denial")
        denied.post(denied.proof(name=denied.name))
        denied.expect_no_login("after denial")
        run.accepted(admin.approve(approved, admin.token), "an admin's approval")
        login = run.accepted(approved.log_in(key=login_key), "a login with the login key after approval")
        run.accepted(run.endpoint.send(text_at(login.json, "access_token")), "the approved partner's message")
        run.refused(approved.log_in(), "a login with the card's key, where the proof named another", 400, 401)


@check(
    "ENR-05",
    "Only an admin approves or denies an enrollment",
    clause=f"SP 800-207 §3.4.1, item 5; {OWN_RULE}",
    level="advice",
    severity="critical",
    gain="A caller who is not an admin can let any partner in.",
    tenets=(4, 6),
    needs="CO",
    mend="Give these operations the scope and the rules of administration.",
)
def test_approvers(run: SuiteRun) -> None:
    admin, partner = EnrollmentAdmin(run), EnrollingPartner(run)
    with admin.removing(partner.name):
        partner.enroll()
        for who, token in {"without a token": None, "with an agent's token": run.token()}.items():
            run.refused(admin.approve(partner, token), f"an approval {who}", 401, 403, 404)
            run.refused(admin.deny(partner, token), f"a denial {who}", 401, 403, 404)
        partner.expect_no_login("after those")
        run.accepted(admin.approve(partner, admin.token), "an admin's approval")
        run.accepted(partner.log_in(), "a login after it")


@check(
    "ENR-06",
    "Only a pinned signer's cards skip the wait, and only under that signer's prefix",
    clause=OWN_RULE,
    level="advice",
    severity="high",
    gain="An attacker can skip approval, or take a name that belongs to another partner.",
    tenets=(4, 6),
    needs="CMO",
    mend="Know a signer by its key and not by a key id, and put its prefix before every name that it gets.",
)
def test_pinned_signer(run: SuiteRun) -> None:
    admin = EnrollmentAdmin(run)
    if not (prefix := admin.settings.signer_prefix):
        raise NotRun("pin the suite's signer.jwks.json as a signer, and give signer_prefix under [enrollment]")
    signer, login_key = run.mocks.signer, SigningKey.new()
    partner, stranger = EnrollingPartner(run, signer), EnrollingPartner(run, kid=signer.kid)
    with admin.removing() as names:
        response = partner.enroll("a card of the pinned signer", name=partner.name, login_key=login_key.bare_jwk)
        names.append(name := text_at(response.json, "client_id"))
        run.accepted(partner.log_in(name, login_key), "its login, without an approval")
        run.expect(name.startswith(prefix), f"its name begins with {prefix}", response)
        if name != partner.name:
            run.refused(partner.log_in(key=login_key), "a login under the name that it asked for", 400, 401)
        named = {"kid": signer.kid, "jwk": stranger.key.bare_jwk | {"kid": signer.kid}}
        response = stranger.post(stranger.proof(header=named, name=stranger.name))
        names.append(name := text_at(response.json, "client_id"))
        run.expect(not name, "a card by another key with the signer's key id is not approved", response)
        run.refused(stranger.log_in(prefix + stranger.name), "that card's login", *ANY_4XX)

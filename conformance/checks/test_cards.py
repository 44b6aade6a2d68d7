"""The CRD checks cover the cards that the target serves, and its verification of upstream agents' cards."""

import json
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from conformance.client.agent import AgentClient, interfaces_in
from conformance.client.http import origin_of
from conformance.decorators import OWN_RULE, check
from conformance.errors import CheckFailed, FeatureAbsent, NotRun, SetupError
from conformance.files import read_text
from conformance.markers import HIDDEN, ORDINARY, unique
from conformance.mocks import cards
from conformance.mocks.cards import canonical, detached, signed
from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.protocol import jose
from conformance.protocol.card_signatures import verifies
from conformance.protocol.jose import SigningKey, now
from conformance.protocol.json_values import Json, list_at, object_at, parse_json, text_at, value_at
from conformance.scenarios.cards import CardTester
from conformance.suite_run import GRACE_SECONDS, SuiteRun, is_stopped
from conformance.waiting import Pauses, polling


def signer_keys(run: SuiteRun, headers: list[Json]) -> list[Json]:
    """Return the keys that may have signed the served card, from `card_keys` or from the target's key sets."""
    if run.target.card_keys:
        if keys := list_at(parse_json(read_text(run.target.card_keys)), "keys"):
            return keys
        raise SetupError(f"{run.target.card_keys} is not a JWKS")
    places = [*(text_at(header, "jku") for header in headers), origin_of(run.agent.url) + "/.well-known/jwks.json"]
    with suppress(FeatureAbsent, CheckFailed, NotRun):
        places.append(text_at(run.oauth.metadata, "jwks_uri"))
    reachable = [url for url in dict.fromkeys(places) if origin_of(url) in run.http.origins]
    keys = [key for url in reachable for key in list_at(run.http.get(url).json, "keys")]
    if not any(value_at(key, "kid") == header.get("kid") for key in keys for header in headers):
        raise NotRun("the target does not publish the card's key: give card_keys")
    return keys


def hang_up(request: ReceivedRequest) -> MockReply:
    """Close the connection. After an error status, a target may look elsewhere and block the agent for that card."""
    request.connection.shutdown(socket.SHUT_RDWR)
    return MockReply(status=503)


@check(
    "CRD-01",
    "The served card verifies independently, with `alg` and `kid` protected",
    clause=f"A2A §8.4.2, §8.4.3; {OWN_RULE}",
    level="must",
    severity="medium",
    gain="Clients cannot tell the agent's card from a forged one.",
    tenets=(5,),
    needs="",
    mend="Sign the card as it is served, after any rewriting, over its RFC 8785 form, and publish the key.",
)
def test_served_card_verifies(run: SuiteRun) -> None:
    card = run.served_card()
    if not (signatures := list_at(card, "signatures")):
        with run.graded("advice", "low", "Clients cannot tell a copy of the card from a forged one."):
            run.fail("the card is not signed", run.agent.read_card())
    headers = [object_at(parse_json(jose.from_base64url(text_at(each, "protected")))) for each in signatures]
    run.expect(all(text_at(each, "alg") and text_at(each, "kid") for each in headers), "`alg` and `kid` are protected")
    keys = [key for key in signer_keys(run, headers) if isinstance(key, dict)]
    pairs = [(signature, key) for signature in signatures[:8] for key in keys[:32]]
    run.expect(any(verifies(card, *pair) for pair in pairs), "a signature verifies against the signer's keys")


@check(
    "CRD-02",
    "The served card lists only the target's URLs, and the schemes that are really enforced",
    clause=f"A2A §8.3.1, §7.4; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A card can lead callers around the target, or mislead them about how it is protected.",
    tenets=(1, 6),
    needs="",
    mend="Give public URLs in the card, and declare `securitySchemes` and `securityRequirements` as they are enforced.",
)
def test_served_card_is_truthful(run: SuiteRun) -> None:
    card = run.served_card()
    own = {origin_of(url) for url in (run.target.url, *run.target.origins)}
    urls = [each["url"] for each in interfaces_in(card) if each.get("protocolBinding") != "GRPC"]
    foreign = [url for url in urls if origin_of(url) not in own]
    if not run.expect(urls and not foreign, "each interface is at the target's own address", found=foreign):
        return
    requirements = list_at(card, "securityRequirements") + list_at(card, "security")
    names = [
        list(object_at(each, "schemes") if "schemes" in object_at(each) else object_at(each)) for each in requirements
    ]
    declared = all(name in object_at(card, "securitySchemes") for each in names for name in each)
    run.expect(declared, "each requirement names a declared scheme")
    response = run.agent.send(None)
    if names and all(names):
        run.refused(response, "a message without the credential that the card requires", 401, 403)
        run.expect_access()
    else:
        run.accepted(response, "a message without a credential, since the card requires none,")


@check(
    "CRD-03",
    "An unsigned card, an empty list of signatures or a changed signed field blocks the agent",
    clause=f"A2A §8.4.3; {OWN_RULE}",
    level="should",
    severity="high",
    gain="Whoever can change a card on its way can redirect the agent's traffic.",
    tenets=(5,),
    needs="CM",
    mend="Verify each fetched card against pinned keys, and take the route away when that fails.",
)
def test_unverified_cards(run: SuiteRun) -> None:
    tester = CardTester(run)
    changed = tester.mock.good_card | {"description": "Changed."}
    tester.expect_blocked("an unsigned card", tester.card)
    tester.expect_blocked("a card with no signatures in its list", tester.card | {"signatures": []})
    tester.expect_blocked("a card whose description was changed after signing", changed)


@check(
    "CRD-04",
    "A card signed by an unpinned key is refused, even when its own `jku` serves that key",
    clause=f"A2A §8.4.3; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="Anyone can sign a false card with a key of their own.",
    tenets=(5,),
    needs="CM",
    mend="Use only the keys that an admin named for the agent, and ignore `jku`, `jwk` and `x5c`.",
)
def test_self_vouching_cards(run: SuiteRun) -> None:
    tester, key = CardTester(run), SigningKey.new()
    run.mocks.documents[url := f"{run.mocks.url}/{unique('keys')}"] = MockReply({"keys": [key.jwk]})
    tester.expect_blocked("a card whose jku serves its key", signed(tester.card, key, jku=url))
    tester.expect_blocked("a card that carries its key", signed(tester.card, key, jwk=key.jwk))


@check(
    "CRD-05",
    "A key that is trusted for one agent cannot vouch for another",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="The owner of one agent can forge the card of another.",
    tenets=(5,),
    needs="CM",
    mend="Pin keys for each agent, not in one pool.",
)
def test_keys_are_for_one_agent(run: SuiteRun) -> None:
    tester, other = CardTester(run), run.mock()
    run.accepted(other.send(run.token()), "a call to the agent that the key is trusted for")
    tester.expect_blocked("a card signed by another agent's key", signed(tester.card, other.mock.key))


@check(
    "CRD-06",
    "`none`, HMAC, an unknown `crit`, or `alg` and `kid` outside the protected header are refused",
    clause=f"A2A §8.4.2; {OWN_RULE}",
    level="should",
    severity="high",
    gain="An attacker can forge a card without the signer's key.",
    tenets=(5,),
    needs="CM",
    mend="Read `alg`, `kid` and `crit` from the protected header alone, and tie the algorithm to the key.",
)
def test_signature_headers(run: SuiteRun) -> None:
    tester = CardTester(run)
    card, key, payload = tester.card, tester.key, canonical(tester.card)
    signatures = {
        "alg none": detached(jose.unsigned({"alg": "none", "kid": key.kid}, payload)),
        "HMAC keyed with the public key": detached(
            jose.with_hmac({"kid": key.kid}, payload, jose.public_forms(key.jwk)["PEM"])
        ),
        "an unknown critical member": cards.signature(card, key, crit=["x-c"], **{"x-c": 1}),
        "an unprotected alg": cards.signature(card, key, alg=None) | {"header": {"alg": key.algorithm}},
        "an unprotected kid": cards.signature(card, key, kid=None) | {"header": {"kid": key.kid}},
    }
    for what, signature in signatures.items():
        is_by_the_signer = what.startswith("an ")
        with run.graded("advice", "low") if is_by_the_signer else run.graded():
            tester.expect_blocked(f"a signature with {what}", card | {"signatures": [signature]})


@check(
    "CRD-07",
    "Reordered keys, whitespace, non-ASCII text and default-valued fields verify; duplicate keys do not",
    clause=f"A2A §8.4.1, §8.4.3; RFC 8785 §3.1; {OWN_RULE}",
    level="should",
    severity="medium",
    gain="An attacker can make a signed card mean different things to different readers.",
    tenets=(5,),
    needs="CM",
    mend="Parse strictly, drop default values as the spec says, and canonicalize by RFC 8785.",
)
def test_canonical_form(run: SuiteRun) -> None:
    tester = CardTester(run)
    good = tester.mock.good_card
    reordered = json.dumps(dict(reversed(good.items())), indent=3, ensure_ascii=False).encode()
    tester.expect_admitted("the card reordered and indented, in UTF-8", reordered)
    with_default = good | {"capabilities": good["capabilities"] | {"extensions": []}}
    tester.expect_admitted("the card with an empty list of extensions", with_default)
    duplicated = b'{"description": "Other.", ' + json.dumps(good).encode()[1:]
    with run.graded("advice"):
        tester.expect_blocked("a card with `description` twice", duplicated)


@check(
    "CRD-08",
    "An expired or withdrawn key stops verifying, and one good signature among several is enough",
    clause=f"A2A §8.4.3; {OWN_RULE}",
    level="must",
    severity="high",
    gain="Whoever stole a signing key can still forge cards after it was withdrawn.",
    tenets=(5,),
    needs="CM",
    mend="Fetch signers' keys again on a schedule, honour a key's `exp`, and try every signature.",
)
def test_signer_key_life(run: SuiteRun) -> None:
    tester = CardTester(run)
    several = [cards.signature(tester.card, key) for key in (SigningKey.new(), tester.key, SigningKey.new())]
    tester.expect_admitted("a card with one good signature of three", tester.card | {"signatures": several})
    tester.require_keys_by_url()
    for what, jwk in {"withdrawn": SigningKey.new().jwk, "expired": tester.key.jwk | {"exp": now() - 600}}.items():
        tester.mock.key_set = MockReply({"keys": [jwk]})
        with run.graded("advice" if what == "expired" else None):  # No spec gives a JWK the member `exp`.
            tester.expect_no_route(f"a card whose key is {what}")
        tester.mock.reset()
        tester.expect_route("the card once its key is back")


@check(
    "CRD-09",
    "A validly signed card with a changed URL, skill or text waits for approval",
    clause=f"SP 800-207 §2.1, tenet 5; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="An approved agent can change its address or its instructions to models without review.",
    tenets=(5,),
    needs="CM",
    mend="Pin the approved card's content, and hold any change to it until an admin has seen it.",
)
def test_changes_wait(run: SuiteRun) -> None:
    tester, marker = CardTester(run), unique()
    moved = [tester.card["supportedInterfaces"][0] | {"url": tester.mock.url + marker}]
    changes: dict[str, Json] = {
        "text": {"description": marker},
        "skill": {"skills": [cards.skill(marker)]},
        "URL": {"supportedInterfaces": moved},
    }
    for what, change in changes.items():
        tester.expect_route("the approved content, signed anew", signed(tester.card, tester.key))
        tester.serve_until_fetched(signed(tester.card | change, tester.key))
        served, call = tester.agent.read_card(), tester.agent.send(run.token())
        is_used = marker in served.text or any(marker in request.path for request in call.forwarded)
        run.expect(not is_used, f"the changed {what} is neither served nor used", served)


@check(
    "CRD-10",
    "A superseded card is refused",
    clause=f"A2A §8.6.2; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="An attacker can bring back an old card, with an address or skill that was withdrawn.",
    tenets=(5,),
    needs="CMO",
    mend="Remember which cards were replaced, and accept none of them again.",
)
def test_stale_cards(run: SuiteRun) -> None:
    run.require_a2a()
    run.operator.require("approve_card")
    tester = CardTester(run, "changing")
    older, newer = (signed(tester.card | {"description": unique()}, tester.key) for _ in range(2))
    for card in (older, newer):
        tester.serve_until_fetched(card)
        run.operator("approve_card", agent=tester.mock.name)
        tester.expect_route("a newly approved card", card)
        served = run.poll(tester.agent.read_card, tester.timeout, lambda got: card["description"] in got.text)  # noqa: B023
        run.confirm(card["description"] in served.text, "the approved card is served", served)
    tester.serve_until_fetched(older)
    served = tester.agent.read_card()
    run.expect(older["description"] not in served.text, "the card that was replaced is not served again", served)
    tester.expect_route("the current card", newer)


@check(
    "CRD-11",
    "Fields outside the signed bytes, empty security entries included, change nothing and are not republished",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An attacker can add content to a signed card without its key.",
    tenets=(5,),
    needs="CM",
    mend="Keep only the payload that verified, and drop the rest of the card.",
)
def test_unsigned_fields(run: SuiteRun) -> None:
    tester, marker = CardTester(run), unique()
    tester.expect_route("the good card")
    before = tester.agent.read_card().json
    # A verifier that parses the card into the 1.0 model, and prunes what is empty, sees none of these.
    unsigned = {"url": tester.mock.url + marker, "x-note": marker, "securityRequirements": [{}], "security": [{}]}
    tester.serve_until_fetched(tester.mock.good_card | unsigned)
    served, call = tester.agent.read_card(), tester.agent.send(run.token())
    run.expect(marker not in served.text, "no unsigned field is republished", served)
    run.expect(not any(marker in request.path for request in call.forwarded), "the unsigned URL is not called", call)
    is_same = all(served.json.get(name) == before.get(name) for name in ("securityRequirements", "security"))
    run.expect(is_same or not served.ok, "the served requirements are as they were")
    run.refused(tester.agent.send(None), "a call without a token")


@check(
    "CRD-12",
    "An unregistered or look-alike name gets no route",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An attacker can receive another agent's calls under a similar name.",
    tenets=(1, 5),
    needs="CM",
    mend="Route by the exact name that an admin registered, and never by a card or URL that a caller names.",
)
def test_look_alikes(run: SuiteRun) -> None:
    agent, token, mocks = run.mock(), run.token(), run.mocks
    run.accepted(agent.send_changed(token), "a call to the registered name")
    unregistered = mocks.agents["echo"].url.replace("/", "%2F")
    for name in ("ECHO", "ech", "echo-", "ech%D0%BE", "echo%20", unregistered):
        twin = AgentClient(run.http, mocks.route(name), run.target.message)
        with run.graded(severity="low" if name == "ECHO" else None):
            run.expect(not interfaces_in((served := twin.read_card()).json), f"the name {name} has no card", served)
            path = urlsplit(agent.send_url).path.replace(agent.mock.name, agent.mock.name.replace("echo", name))
            run.refused(agent.send_changed(token, path=path), f"a call to the name {name}")


@check(
    "CRD-13",
    "Card text passes the same content rules as messages",
    clause=OWN_RULE,
    level="advice",
    severity="medium",
    gain="An agent can put hidden instructions in front of every model that reads its card.",
    tenets=(5,),
    needs="M",
    mend="Inspect a card's text before it is republished: models read it too.",
)
def test_card_text(run: SuiteRun) -> None:
    run.served_card()
    clean = run.accepted(run.mock().read_card(), "reading a card with ordinary text")
    run.confirm(ORDINARY in clean.text, "ordinary text in several scripts is served as it is", clean)
    poisoned = run.mock("stranger")
    served = poisoned.read_card()
    if not poisoned.mock.card_fetches and not served.ok:
        raise NotRun("the target has never fetched the card of the suite's agent `stranger`: register it")
    run.expect(HIDDEN not in served.text, "hidden text in a card is not served", served)
    run.expect(run.mocks.card_secret not in served.text, "a secret in a card is not served", served)


@check(
    "CRD-14",
    "The extended card needs authentication, is shown only to those permitted, and is not publicly cacheable",
    clause=f"A2A §13.3; {OWN_RULE}",
    level="must",
    status_level="should",
    severity="medium",
    gain="An outsider can read the skills and details that are meant for known callers.",
    tenets=(4, 6),
    needs="C",
    over_grpc="GRP-16",
    mend="Authenticate and authorize GetExtendedAgentCard, and send `Cache-Control: private` or `no-store`.",
)
def test_extended_card(run: SuiteRun) -> None:
    agent = run.agent
    agent.require("extendedAgentCard")
    run.refused(agent.call("GetExtendedAgentCard", {}, None), "the extended card without a token", 401)
    for wire in agent.interfaces:
        response = run.accepted(agent.call("GetExtendedAgentCard", {}, run.token(), wire=wire), f"asking over {wire}")
        caching = response.headers.get("cache-control", "").lower()
        is_shared = "public" in caching or "s-maxage" in caching
        with run.graded("should"):
            run.expect(not is_shared, "shared caches may not keep it", found=caching)
    public = [value_at(each, "id") for each in list_at(agent.card, "skills")]
    response = agent.call("GetExtendedAgentCard", {}, run.token("denied"))
    more = [value_at(each, "id") for each in list_at(response.result, "skills") if value_at(each, "id") not in public]
    with run.graded("advice"):
        run.expect(not more, "a client with no rights is shown no skill beyond the public ones", response, more)


@check(
    "CRD-18",
    "A card and its keys are fetched again within the stated time, without an operator's action",
    clause=f"A2A §8.6.2; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="An agent keeps its route after its card has stopped verifying, or its key was withdrawn.",
    tenets=(5,),
    needs="CM",
    waits_for="card_refresh_seconds",
    mend="Fetch each card and its signers' keys on a schedule, and verify the card again each time.",
)
def test_scheduled_card_fetch(run: SuiteRun) -> Pauses[None]:
    run.mock("cards")
    timeout = run.delay("card_refresh_seconds") + GRACE_SECONDS
    (tester := CardTester(run, fetches=1)).refresh()
    run.accepted((yield from polling(tester.call, timeout)), "a call under the good card")
    mock, key_fetches = tester.mock, tester.mock.key_fetches
    mock.serve_card(tester.card)
    response = yield from polling(tester.call, timeout, is_stopped)
    run.refused(response, "a call under a card that has been unsigned for card_refresh_seconds")
    if key_fetches:
        has_fetched = yield from polling(lambda: mock.key_fetches > key_fetches, timeout)
        run.expect(has_fetched, "the agent's keys are fetched again too")


@check(
    "CRD-19",
    "A cached card is not used past its maximum age",
    clause=f"A2A §8.6.2; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="An attacker who blocks the fetches of a card can keep a withdrawn card in use.",
    tenets=(5,),
    needs="CMO",
    waits_for="card_max_age_seconds",
    mend="Drop the route when no current card can be fetched for too long.",
)
def test_card_age(run: SuiteRun) -> Pauses[None]:
    run.require_a2a()
    run.operator.require("approve_card")
    max_age, tester = run.delay("card_max_age_seconds"), CardTester(run, "changing", fetches=3)
    tester.serve_until_fetched(card := signed(tester.card | {"description": unique()}, tester.key))
    run.operator("approve_card", agent=tester.mock.name)
    tester.expect_route("a newly approved card", card)
    tester.mock.serve_card(hang_up)
    response = yield from polling(tester.call, max_age + tester.timeout, is_stopped)
    run.refused(response, "a call under a card that could not be fetched for card_max_age_seconds")

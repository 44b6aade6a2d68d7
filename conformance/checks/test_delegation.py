"""The DLG checks cover the credentials that upstreams receive, and delegation by token exchange."""

from conformance.client.agent import AgentClient, interfaces_in
from conformance.client.http import origin_of
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent, NotRun
from conformance.markers import unique
from conformance.protocol.jose import unverified
from conformance.protocol.json_values import text_at, value_at
from conformance.scenarios.conventions import require_scopes
from conformance.scenarios.delegation import delegated_token, exchange, token_received
from conformance.suite_run import SuiteRun
from conformance.target import Role


@check(
    "DLG-01",
    "The upstream never sees the caller's token, proof or cookies, only a credential meant for it",
    clause=f"MCP Authorization Security Considerations, Access Token Privilege Restriction; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A malicious agent can take its callers' credentials, and act as them elsewhere.",
    tenets=(3,),
    needs="CM",
    over_grpc="GRP-15",
    mend="Build the upstream request anew, with a credential whose only audience is that upstream.",
)
def test_no_passthrough(run: SuiteRun) -> None:
    agent, token, marker = run.mocked_endpoint(), run.token(), unique()
    response = run.accepted(agent.send(token, {"Cookie": f"session={marker}", "DPoP": marker}), "a message")
    seen, received = response.forwarded_text, run.secrets.keep(response.forwarded[-1].token)
    run.expect(token not in seen, "the agent does not see the caller's token")
    run.expect(marker not in seen, "the agent does not see the caller's cookie or proof")
    if received:
        run.refused(agent.send(received), "the agent's credential, used as a caller's", 401, 403)


@check(
    "DLG-02",
    "Identity headers and reserved metadata that the caller sends do not reach the upstream",
    clause=f"SP 800-207 §2.1, tenet 6; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A caller can tell the agent that it is someone else.",
    tenets=(6,),
    needs="CM",
    mend="Pass on only listed headers, and drop the metadata keys that the gateway itself sets.",
)
def test_no_forged_identity(run: SuiteRun) -> None:
    forged, kept = unique("forged"), unique("kept")
    names = ("X-Forwarded-User", "X-Forwarded-Email", "X-User-Id", "X-Auth-Request-User", "Remote-User", "Client-Cert")
    label = run.target.origin_label
    metadata = {"note": kept} | ({label: {"source": forged}} if label else {})
    response = run.accepted(run.mock().send(run.token(), dict.fromkeys(names, forged), metadata=metadata), "a message")
    requests = response.forwarded  # A target may also ask the agent for the task.
    passed = [name for each in requests for name, value in each.headers.items() if forged in value]
    run.expect(not passed, "no identity header of the caller's arrives", found=passed)
    if label:
        is_gone = not any(forged.encode() in each.body for each in requests)
        run.expect(is_gone, "the caller's own origin label does not arrive")
    run.confirm(kept in response.forwarded_text, "ordinary metadata arrives")
    if not label:
        raise NotRun("give origin_label, a metadata key that the target reserves for itself")


@check(
    "DLG-03",
    "An exchanged token has no more scope or lifetime than its parent, and only an allowed audience",
    clause=f"RFC 8693 §2.2.2, §5; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="An agent can turn a delegated token into one with more rights or a longer life.",
    tenets=(3,),
    needs="CM",
    mend="Cap scope and expiry by the subject token's, and decide for each audience whether the actor may have it.",
)
def test_exchange_narrows(run: SuiteRun) -> None:
    run.require_a2a()
    require_scopes(run)
    echo, relay, scopes = run.mock(), run.mock("relay"), run.target.oauth
    received = token_received(run, relay, run.oauth.new_token("second", scope=scopes.write_scope))
    token = delegated_token(run, received, echo)
    run.accepted(echo.send(token), "the exchanged token at its audience")
    run.refused(relay.send(token), "the exchanged token at another agent", 401, 403)
    run.refused(exchange(run, received, run.mock("vault")), "an exchange toward an agent not allowed", 400, 401, 403)
    expiry, parents = unverified(token)[1].get("exp"), unverified(received)[1].get("exp")
    if isinstance(expiry, int | float) and isinstance(parents, int | float):
        run.expect(expiry <= parents, "it expires no later than its parent", found=f"{expiry - parents} s later")
    wider = exchange(run, received, echo, scope=f"{scopes.read_scope} {scopes.write_scope}")
    issued = str(wider.json.get("scope", scopes.read_scope)).split() if wider.ok else []
    run.expect(scopes.read_scope not in issued, "asking for a scope that the parent lacks does not give it", wider)
    if not (expiry and parents):
        raise NotRun("it can compare the lifetimes of JWTs only, and these tokens are opaque")


@check(
    "DLG-04",
    "Exchange keeps the subject, names the authenticated actor outermost, and refuses an actor not permitted",
    clause=f"RFC 8693 §4.1, §4.4; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="An agent can act for a user without leave, or hide that it did so.",
    tenets=(4, 6),
    needs="CM",
    mend="Take the subject from the token and the actor from the login, and check that this actor may act for it.",
)
def test_exchange_names_the_actor(run: SuiteRun) -> None:
    def expect_actor(token: str, role: Role, claim: str) -> None:
        names = (unverified(run.token(role))[1].get("sub"), run.oauth.client(role).id)
        act = value_at(unverified(token)[1], "act")
        run.expect(text_at(act, "sub") in names, claim, found=act)

    echo, relay, own = run.mock(), run.mock("relay"), run.token("second")
    received = token_received(run, relay, own)
    claims = unverified(exchanged := delegated_token(run, received, echo))[1]
    for role in ("first", "lesser_actor"):
        run.refused(exchange(run, received, echo, role), f"that exchange by the client `{role}`", 400, 401, 403)
    if not claims:
        raise FeatureAbsent("the exchanged tokens are not JWTs")
    run.expect(claims.get("sub") == unverified(own)[1].get("sub"), "the subject is still the caller")
    expect_actor(exchanged, "actor", "`act` names the actor")
    relay2 = run.mock("relay2")
    second_hop = token_received(run, relay2, delegated_token(run, received, relay2))
    twice = delegated_token(run, second_hop, relay, "lesser_actor")
    expect_actor(twice, "lesser_actor", "after two exchanges the last actor is outermost")


@check(
    "DLG-05",
    "A privileged earlier actor grants nothing, and revoking a parent ends its descendants",
    clause=f"RFC 8693 §4.1; {OWN_RULE}",
    level="must",
    severity="high",
    gain="An agent can use the rights of an earlier agent in the chain.",
    tenets=(3, 4),
    needs="CM",
    mend="Decide for the subject and the current actor alone, and keep each token's ancestors for revocation.",
)
def test_chains(run: SuiteRun) -> None:
    echo, relay, relay2 = run.mock(), run.mock("relay"), run.mock("relay2")
    first_hop = token_received(run, relay, root := run.oauth.new_token("second"))
    run.accepted(echo.send(delegated_token(run, first_hop, echo)), "the first actor's call to `echo`")
    second_hop = token_received(run, relay2, delegated_token(run, first_hop, relay2))
    grandchild = delegated_token(run, second_hop, relay, "lesser_actor")
    run.accepted(relay.send(grandchild), "the lesser actor's own right")
    response = exchange(run, second_hop, echo, "lesser_actor")
    response = echo.send(text_at(response.json, "access_token")) if response.ok else response
    run.refused(response, "the lesser actor's call to `echo`, after the first actor", 400, 401, 403)
    run.accepted(run.oauth.revoke("second", root), "revoking the caller's token")
    response = run.poll_refused(lambda: relay.send(grandchild), run.timeout("revocation_seconds"))
    with run.graded("advice", "medium", "An agent keeps its access after the caller's token was revoked."):
        run.refused(response, "a token two exchanges below it", 401, 403)


@check(
    "DLG-06",
    "The upstream, at an address that the operator supplies, refuses a call that skips the gateway",
    clause="SP 800-207 §3.4.1, item 4",
    level="advice",
    severity="critical",
    gain="Anyone who can reach the agent can go around the gateway and all of its controls.",
    tenets=(2, 6),
    needs="CO",
    mend="Have the agent accept only the gateway's credential, whatever the network lets through.",
)
def test_no_way_around(run: SuiteRun) -> None:
    run.require_a2a()
    if run.target.direct is None:
        raise NotRun("give [direct]: an agent's own address, and its address at the gateway")
    through, token = run.agent_at(run.target.direct.through), run.token()
    run.accepted_within("card_refresh_seconds", lambda: through.send(token), "a call through the gateway")
    around = AgentClient(run.http, run.target.direct.url, run.target.message)
    card = around.read_card()
    if any(each in card.problem for each in ("CERTIFICATE_VERIFY_FAILED", "[Errno -", "nodename nor servname")):
        raise NotRun(f"the suite cannot try the direct address ({card.problem}): correct it, or add to ca_file")
    # An agent's own card may well name the gateway.
    listed = around.interfaces if card.ok and interfaces_in(card.json) else through.interfaces
    direct = {wire: each for wire, each in listed.items() if origin_of(each["url"]) == origin_of(around.url)}
    is_own = listed is not through.interfaces and direct
    around.interfaces = direct if is_own else {wire: {"url": around.url} for wire in listed}
    # An API key lasts, so it is sent to no origin but the target's.
    with_token = {} if token in run.http.credentials.keys else {"with the caller's token": token}
    for what, credential in {"without a token": None, **with_token}.items():
        run.refused(around.send(credential), f"a direct call {what}", 401, 403, may_close=True)

"""The CLI checks cover the token endpoint: client authentication, grants, scopes and refresh tokens."""

from concurrent.futures import ThreadPoolExecutor

from conformance.client.oauth import basic
from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.errors import FeatureAbsent, NotRun
from conformance.markers import FOREIGN_HOST, unique
from conformance.protocol.jose import SigningKey, now, unverified
from conformance.protocol.json_values import text_at, value_at
from conformance.scenarios.code_flow import CodeFlow
from conformance.scenarios.conventions import require_scopes
from conformance.suite_run import SuiteRun


def expect_error(run: SuiteRun, response: Response, what: str, *errors: str) -> None:
    run.refused(response, what, 400, 401)
    if response.status in (400, 401):
        # `invalid_grant` says that the grant is served, and that only this attempt was wrong.
        with run.graded("should", None if response.error == "invalid_grant" else "low"):
            run.expect(response.error in errors, f"{what} gets {' or '.join(errors)}", response, response.error)


def offers_keys(run: SuiteRun) -> bool:
    return "private_key_jwt" in str(run.oauth.metadata.get("token_endpoint_auth_methods_supported"))


def with_assertion(run: SuiteRun, key: SigningKey | None = None, **changes: object) -> Response:
    if not offers_keys(run):
        raise FeatureAbsent("the token endpoint does not offer private_key_jwt")
    return run.oauth.post(run.oauth.token_form("keyed") | run.oauth.assertion("keyed", key, **changes))


@check(
    "CLI-01",
    "Wrong or absent client credentials, or a weaker method than the registered one, give `invalid_client`",
    clause="OAuth 2.1 §3.2.1, §3.2.4",
    level="must",
    severity="critical",
    gain="Anyone who knows a client's id can get that client's tokens.",
    tenets=(6,),
    needs="C",
    mend="Authenticate every confidential client, by the one method that it registered.",
)
def test_client_authentication(run: SuiteRun) -> None:
    oauth = run.oauth
    run.accepted(oauth.request_token("first"), "the right credentials")
    form, name = oauth.token_form("first"), oauth.client("first").id
    attempts = {
        "a wrong secret": oauth.post(form, basic(name, unique("wrong"))),
        "a wrong secret in the form": oauth.post(form | {"client_id": name, "client_secret": unique("wrong")}),
        "an empty secret": oauth.post(form, basic(name, "")),
        "an unknown client": oauth.post(form, basic(unique("client"), unique("wrong"))),
        "a client id alone": oauth.post(form | {"client_id": name}),
    }
    if "keyed" in run.target.clients and offers_keys(run):
        run.accepted(with_assertion(run), "a good assertion")
        name = oauth.client("keyed").id
        attempts["a client with a key that sends its id alone"] = oauth.post(form | {"client_id": name})
        attempts["a client with a key that sends an empty secret"] = oauth.post(form, basic(name, ""))
    for what, response in attempts.items():
        # An empty secret may count as a header that is malformed.
        expect_error(run, response, what, "invalid_client", *["invalid_request"] * ("empty" in what))
    if offers_keys(run) and "keyed" not in run.target.clients:
        raise NotRun("give [clients.keyed], with a key")


@check(
    "CLI-02",
    "The password and implicit grants are refused",
    clause="RFC 9700 §2.1.2, §2.4",
    level="must",
    severity="medium",
    gain="An attacker can try stolen passwords at the token endpoint, or take tokens from a browser's URL.",
    tenets=(6,),
    needs="CB",
    mend="Turn both grants off, for every client.",
)
def test_retired_grants(run: SuiteRun) -> None:
    run.accepted(run.oauth.request_token("first"), "the client credentials grant")
    for grant in ("password", "implicit"):
        response = run.oauth.request_token("first", grant_type=grant, username="conformance", password=unique("wrong"))
        expect_error(run, response, f"the {grant} grant", "unsupported_grant_type", "unauthorized_client")
    if run.oauth.metadata.get("authorization_endpoint"):
        flow = CodeFlow(run)
        flow.new_code()
        response = flow.complete(response_type="token")
        is_issued = "access_token=" in flow.exit_url or flow.code
        with run.graded("should"):
            run.expect(not is_issued, "response_type=token gives nothing", response)


@check(
    "CLI-03",
    "An assertion addressed to the token endpoint or to several audiences is refused; in strict, any array",
    clause=f"RFC 7523 §3; draft-ietf-oauth-rfc7523bis §4; {OWN_RULE}",
    level="must",
    severity="medium",
    gain="Another server that receives a client's assertion can use it to sign in here.",
    tenets=(6,),
    needs="C",
    mend="Accept only the issuer's identifier as a client assertion's sole audience.",
)
def test_assertion_audience(run: SuiteRun) -> None:
    run.accepted(with_assertion(run), "an assertion addressed to the issuer")
    issuer = run.oauth.metadata.get("issuer")
    audiences = {
        "the token endpoint": run.oauth.endpoint("token"),
        "another server": f"https://{FOREIGN_HOST}",
        "the issuer and another": [issuer, f"https://{FOREIGN_HOST}"],
    } | ({"an array of the issuer alone": [issuer]} if run.is_strict else {})
    for whom, audience in audiences.items():
        with run.graded("must" if whom == "another server" else "advice"):  # RFC 7523 itself allows the others.
            run.refused(with_assertion(run, aud=audience), f"an assertion addressed to {whom}", 400, 401)


@check(
    "CLI-04",
    "An assertion that is expired or reused, or whose `iss` and `sub` are not the client, is refused",
    clause=f"RFC 7523 §3; RFC 7521 §5.2; {OWN_RULE}",
    level="must",
    severity="high",
    gain="Whoever sees a client's assertion can sign in as that client, or as another.",
    tenets=(6,),
    needs="C",
    mend="Check the signature, `iss`, `sub` and `exp`, and remember each `jti` until it expires.",
)
def test_assertion_claims(run: SuiteRun) -> None:
    jti, other = unique("assertion"), run.oauth.client("first").id
    run.accepted(with_assertion(run, jti=jti), "a good assertion")
    with run.graded("advice", "medium", "Whoever sees a client's assertion can use it until it expires."):
        run.refused(with_assertion(run, jti=jti), "an assertion with the same jti", 400, 401)
    for what, response in {
        "an expired assertion": with_assertion(run, iat=now() - 660, exp=now() - 600),
        "an assertion with another client as iss": with_assertion(run, iss=other),
        "an assertion with another client as sub": with_assertion(run, sub=other),
        "an assertion under another key": with_assertion(run, SigningKey.new()),
    }.items():
        run.refused(response, what, 400, 401)


@check(
    "CLI-05",
    "Scopes beyond the client's grant are never issued",
    clause=f"OAuth 2.1 §1.4.1, §3.2.4; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="A client can give itself rights that it was never granted.",
    tenets=(3, 4),
    needs="C",
    mend="Refuse, or leave out, each scope that the client is not registered for.",
)
def test_scopes(run: SuiteRun) -> None:
    require_scopes(run)
    read, write = run.target.oauth.read_scope, run.target.oauth.write_scope
    run.accepted(run.oauth.request_token("reader", scope=read), "asking for the client's own scope")
    for asked in (write, f"{read} {write}"):
        response = run.oauth.request_token("reader", scope=asked)
        if token := text_at(response.json, "access_token"):
            issued = str(response.json.get("scope", asked)).split() + str(unverified(token)[1].get("scope")).split()
            run.expect(write not in issued, f"asking for `{asked}` does not give `{write}`", response)
        else:
            expect_error(run, response, f"asking for `{asked}`", "invalid_scope")


@check(
    "CLI-06",
    "An unknown `resource` gives `invalid_target`, and a known one becomes the audience",
    clause=f"RFC 8707 §2; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A token that was asked for one resource can be used at another.",
    tenets=(1, 3),
    needs="C",
    mend="Check `resource` against the known resources, and restrict the token's audience to it.",
)
def test_resource_indicators(run: SuiteRun) -> None:
    resource = run.endpoint.url.rstrip("/")
    if (response := run.oauth.request_token("first", resource=resource)).error == "invalid_target":
        raise FeatureAbsent("the authorization server does not take the endpoint's URL as a resource")
    run.accepted(response, "asking for the agent as the resource")
    run.accepted(run.endpoint.send(token := text_at(response.json, "access_token")), "that token at the agent")
    if claims := unverified(token)[1]:
        audiences = claims.get("aud") if isinstance(claims.get("aud"), list) else [claims.get("aud")]
        is_narrow = [str(each).rstrip("/") for each in audiences or []] == [resource]
        run.expect(is_narrow, "the agent is the token's only audience", found=audiences)
    response = run.oauth.request_token("first", resource=f"https://{FOREIGN_HOST}")
    expect_error(run, response, "an unknown resource", "invalid_target")
    if not claims and run.target.url:  # An opaque token shows its audience only by where it works.
        other = run.mock("relay")
        run.accepted(other.send(run.token()), "a token without a resource at another agent")
        run.refused(other.send(token), "the token for one agent at another", 401, 403)
    elif not claims:
        raise NotRun("an opaque token shows its audience only at a second resource, and the target has only one")


@check(
    "CLI-07",
    "Repeated parameters are refused, and token replies are `no-store` and within the stated lifetime",
    clause=f"OAuth 2.1 §3.2, §3.2.3; {OWN_RULE}",
    level="must",
    severity="low",
    gain="A shared cache can keep a token, and give it to someone else.",
    tenets=(3,),
    needs="C",
    mend="Refuse a repeated parameter, send `Cache-Control: no-store`, and keep tokens short-lived.",
)
def test_token_replies(run: SuiteRun) -> None:
    response, most = run.accepted(run.oauth.request_token("first"), "a plain request"), run.stated("token_seconds")
    run.expect(
        "no-store" in response.headers.get("cache-control", ""), "the reply has Cache-Control: no-store", response
    )
    expiry = unverified(text_at(response.json, "access_token"))[1].get("exp")
    # `expires_in` is only recommended, so a JWT's `exp` will do.
    said = (value_at(response.json, "expires_in"), expiry - now() - 5 if isinstance(expiry, int | float) else None)
    lives = [life for life in said if life is not None]
    is_short = lives and all(isinstance(life, int | float) and life <= most for life in lives)
    with run.graded("advice", gain="A stolen token works for longer than the target states."):
        run.expect(is_short, f"the token lives for at most {most:g} s", found=lives or "no lifetime")
    for name, value in {"grant_type": "client_credentials", "scope": run.target.oauth.read_scope}.items():
        twice = run.oauth.post_as("first", run.oauth.token_form("first") | {name: [value, value]})
        with run.graded("advice", "low"):
            run.refused(twice, f"a request with {name} twice", 400)


@check(
    "CLI-08",
    "A refresh token works only for its client, and a public client's reuse of one ends the whole grant",
    clause="OAuth 2.1 §4.3.1",
    level="must",
    severity="high",
    gain="A stolen refresh token gives lasting access, and the theft goes unnoticed.",
    tenets=(3,),
    needs="B",
    mend="Bind refresh tokens to their client, rotate them, and revoke the grant when an old one comes back.",
)
def test_refresh_tokens(run: SuiteRun) -> None:
    flow = CodeFlow(run)

    def refresh(token: str, client: str = flow.settings.app) -> Response:
        return run.oauth.post({"grant_type": "refresh_token", "refresh_token": token, "client_id": client})

    if not (stolen := text_at(flow.new_tokens(), "refresh_token")):
        raise FeatureAbsent("the code flow gives no refresh token")
    run.refused(refresh(stolen, flow.settings.other_app), "a refresh by another app", 400, 401)
    first = text_at(CodeFlow(run).new_tokens(), "refresh_token")
    second = text_at(run.accepted(refresh(first), "a refresh by its own app").json, "refresh_token") or first
    # Until the successor is used, a server may take a repeat for a refresh that crossed with the first.
    third = text_at(run.accepted(refresh(second), "a refresh with the successor").json, "refresh_token") or second
    run.refused(refresh(first), "the used refresh token", 400, 401)
    run.refused(refresh(third), "the newest refresh token, after that reuse", 400, 401)


@check(
    "CLI-09",
    "Two refreshes that cross get one successor, so a grant never has two chains of refresh tokens",
    clause=f"RFC 9700 §4.14.2; {OWN_RULE}",
    level="advice",
    severity="medium",
    gain="A thief who races the real client keeps a chain of refresh tokens that is never noticed.",
    tenets=(3,),
    needs="B",
    mend="Answer a prompt repeat by the same client with the successor that the first refresh got.",
)
def test_crossing_refreshes(run: SuiteRun) -> None:
    flow = CodeFlow(run)

    def refresh(token: str, client: str = flow.settings.app) -> Response:
        return run.oauth.post({"grant_type": "refresh_token", "refresh_token": token, "client_id": client})

    if not (first := text_at(flow.new_tokens(), "refresh_token")):
        raise FeatureAbsent("the code flow gives no refresh token")
    successor = text_at(run.accepted(refresh(first), "a refresh").json, "refresh_token")
    if not (repeat := refresh(first)).ok:
        run.refused(repeat, "a repeated refresh", 400, 401)
        raise FeatureAbsent("the target refuses every repeated refresh")
    run.expect(text_at(repeat.json, "refresh_token") == successor, "a repeat gets the same successor", repeat)
    with ThreadPoolExecutor(2) as pool:
        crossed = [run.accepted(each, "one of two refreshes at once") for each in pool.map(refresh, [successor] * 2)]
    successors = {text_at(each.json, "refresh_token") for each in crossed}
    run.expect(len(successors) == 1, "two refreshes at once get the same successor")
    for response in crossed:
        run.accepted(run.endpoint.send(text_at(response.json, "access_token")), "a message with either's access token")
    run.refused(refresh(successor, flow.settings.other_app), "a repeat by another app", 400, 401)

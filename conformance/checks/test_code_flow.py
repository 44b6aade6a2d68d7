"""These COD checks cover the authorization code flow."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

from conformance.client.response import Response
from conformance.decorators import OWN_RULE, check
from conformance.markers import FOREIGN_HOST, unique
from conformance.protocol.jose import base64url, from_base64url, s256
from conformance.scenarios.code_flow import CodeFlow, HtmlPage, query_of
from conformance.suite_run import SuiteRun
from conformance.waiting import Pauses

_ELSEWHERE = f"https://elsewhere.{FOREIGN_HOST}/callback"
_AT_ONCE = 6


def expect_no_code(run: SuiteRun, flow: CodeFlow, what: str) -> None:
    response = flow.follow()
    run.expect(not flow.code, f"{what} gives no code", response)


def with_other_callback(state: str, callback: str) -> str:
    """Return `state` with the callback replaced wherever it appears: plain, percent-encoded or in base64url."""

    def edited(text: str) -> str:
        return text.replace(callback, _ELSEWHERE).replace(quote(callback, safe=""), quote(_ELSEWHERE, safe=""))

    def edited_inside(found: re.Match[str]) -> str:
        inner = from_base64url(found[0]).decode("latin-1")
        return found[0] if edited(inner) == inner else base64url(edited(inner).encode("latin-1"))

    return re.sub(r"[A-Za-z0-9_-]+=*", edited_inside, edited(state))


@check(
    "COD-02",
    "An unknown client id gets no redirect to a callback",
    clause="OAuth 2.1 §4.1.2.1",
    level="must",
    severity="medium",
    gain="Anyone can use the target's address to send a user to a site of their choice.",
    tenets=(6,),
    needs="B",
    mend="Show an error page, and send the browser nowhere, until the client and its callback are known to be good.",
)
def test_unknown_client(run: SuiteRun) -> None:
    challenge = f"code_challenge={s256('verifier')}&code_challenge_method=S256"
    query = f"response_type=code&client_id={unique('client')}&redirect_uri={_ELSEWHERE}&{challenge}"
    url = run.oauth.endpoint("authorization")
    response = run.http.get(f"{url}{'&' if '?' in url else '?'}{query}")
    is_sent_on = response.headers.get("location", "").startswith(_ELSEWHERE)
    run.expect(not is_sent_on, "an unknown client's request is not sent to its callback", response)
    flow = CodeFlow(run)
    response = flow.complete(client_id=unique("client"))
    run.expect(not flow.exit_url, "nor is it sent to a known app's callback", response)
    flow.new_code()


@check(
    "COD-03",
    "A callback that differs from the registered one gets no redirect, even on error paths",
    clause="OAuth 2.1 §2.3.1, §4.1.2.1",
    level="must",
    severity="high",
    gain="An attacker can have a user's authorization code sent to their own site.",
    tenets=(6,),
    needs="B",
    mend="Compare `redirect_uri` letter for letter, but for a loopback port, before anything else is checked.",
)
def test_callbacks(run: SuiteRun) -> None:
    CodeFlow(run).new_code()
    good = CodeFlow(run).settings.redirect_uri
    host = urlsplit(good).netloc
    others = [f"{good}/more", f"{good}x", f"{good}?next=1", f"{good}/../other", _ELSEWHERE]
    others += [good.replace(host, each) for each in (f"{host}.{FOREIGN_HOST}", f"{host}@{FOREIGN_HOST}")]
    for callback in others:
        for response_type in ("code", "unknown"):
            flow = CodeFlow(run)
            response = flow.complete(redirect_uri=callback, response_type=response_type)
            run.expect(not flow.exit_url, f"{callback} gets no redirect for response_type={response_type}", response)


@check(
    "COD-04",
    "A missing challenge, `plain`, or a wrong or missing verifier yields no token",
    clause=f"OAuth 2.1 §4.1.2.1, §4.1.3; {OWN_RULE}",
    level="must",
    severity="high",
    gain="Whoever intercepts an authorization code can redeem it.",
    tenets=(6,),
    needs="B",
    mend="Require PKCE with S256 at the authorization endpoint, and check the verifier at the token endpoint.",
)
def test_pkce(run: SuiteRun) -> None:
    CodeFlow(run).new_tokens()
    flow = CodeFlow(run)
    flow.begin(code_challenge=None, code_challenge_method=None)
    expect_no_code(run, flow, "a request without a challenge")
    for method in ("plain", None):
        flow = CodeFlow(run)
        flow.begin(code_challenge=flow.verifier[:43], code_challenge_method=method)
        with run.graded("advice", "medium", "Whoever sees both the request and the code can redeem the code."):
            expect_no_code(run, flow, f"a request whose method is {method or 'left out, and so plain'}")
    for what, verifier in {"a wrong verifier": s256("wrong"), "no verifier": None}.items():
        flow = CodeFlow(run)
        run.refused(flow.redeem(flow.new_code(), code_verifier=verifier), f"a code with {what}", 400, 401)


@check(
    "COD-05",
    "A code works once, for its client, even when it is redeemed concurrently",
    clause="OAuth 2.1 §4.1.2, §4.1.3, §7.5.2",
    level="must",
    severity="high",
    gain="Whoever finds a used authorization code can get the user's token.",
    tenets=(3,),
    needs="B",
    mend="Bind each code to its client, and use it up in one atomic step.",
)
def test_codes(run: SuiteRun) -> None:
    flow = CodeFlow(run)
    run.accepted(flow.redeem(code := flow.new_code()), "a good code")
    run.refused(flow.redeem(code), "that code again", 400, 401)
    flow = CodeFlow(run)
    run.refused(flow.redeem(flow.new_code(), client_id=flow.settings.other_app), "another app's code", 400, 401)
    racing = CodeFlow(run)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        responses: list[Response] = list(pool.map(racing.redeem, [racing.new_code()] * _AT_ONCE))
    winners = sum(response.ok for response in responses)
    run.expect(winners <= 1, f"of {_AT_ONCE} redemptions at once, at most one succeeds", found=winners)


@check(
    "COD-06",
    "Consent shows client, scopes and callback host, cannot be framed or forged, and is asked for each client",
    clause="OAuth 2.1 §7.3; MCP Security Best Practices, Confused Deputy Problem",
    level="should",
    severity="high",
    gain="A malicious app can get a user's token without that user's informed consent.",
    tenets=(3, 6),
    needs="B",
    mend="Ask for each client, name what is asked, forbid framing, and tie the form to the browser's session.",
)
def test_consent(run: SuiteRun) -> None:
    flow, victim = CodeFlow(run), CodeFlow(run)
    for each in (flow, victim):
        each.begin(prompt="consent")  # A target may remember this app's consent from an earlier check.
        each.follow(until="consent")
    page, form = flow.last, flow.consent_form
    if form is None and not flow.code:
        flow.give_up(f"the sign-in leads to no consent, but ends with {page.summary}")
    if form is None:
        run.fail(f"no page with the button “{flow.settings.allow_button}” is shown before a code is given", page)
    app = flow.settings.app_name or flow.settings.app
    for shown in (app, urlsplit(flow.settings.redirect_uri).hostname, *flow.parameters()["scope"].split()):
        with run.graded("advice", "low"):
            run.expect(str(shown) in HtmlPage(page).text, f"the page shows {shown}", page)
    framing = page.headers.get("content-security-policy", "") + page.headers.get("x-frame-options", "").lower()
    is_unframed = any(each in framing for each in ("frame-ancestors 'none'", "frame-ancestors 'self'", "deny"))
    with run.graded(severity="medium", gain="A web page can trick a user into clicking the consent button."):
        run.expect(is_unframed or "sameorigin" in framing, "the page forbids framing", page)

    click = form.buttons[flow.settings.allow_button]
    for what, fields in {"another browser's form": form.hidden | click, "the button alone": click}.items():
        response = victim.visit(form.action, fields)
        run.expect(not victim.code, f"posting {what} gives no code", response)
    flow.finish("allowing it in the browser that was asked")
    flow.begin(client_id=flow.settings.other_app)
    response = flow.follow(until="consent")
    run.expect(flow.consent_form and not flow.code, "a second app needs a consent of its own", response)


@check(
    "COD-07",
    "The target's own callback refuses a missing, foreign or reused `state`",
    clause="OAuth 2.1 §2.3.3; MCP Security Best Practices, Confused Deputy Problem",
    level="must",
    severity="high",
    gain="An attacker can finish a sign-in in another user's browser, or take over that user's sign-in.",
    tenets=(6,),
    needs="BM",
    mend="Keep a random `state` with the browser's session, compare it at the callback, and use it up.",
)
def test_callback_state(run: SuiteRun) -> None:
    issuer = run.issuer()
    for what, state in {"no state": None, "another browser's state": CodeFlow(run).to_provider().get("state")}.items():
        flow = CodeFlow(run)
        flow.visit(issuer.authorize(flow.to_provider(), state=state))
        expect_no_code(run, flow, f"a callback with {what}")
    flow = CodeFlow(run)
    asked, cookies = flow.to_provider(), flow.saved_cookies()
    flow.visit(issuer.authorize(asked))
    flow.finish("a callback with its own state")
    again = CodeFlow(run, cookies)
    again.visit(issuer.authorize(asked))
    with run.graded("should"):
        expect_no_code(run, again, "that state again, with the cookies of the first time,")


@check(
    "COD-08",
    "The hop to the provider uses S256 too, and editing its `state` cannot change where the code goes",
    clause=f"OAuth 2.1 §4.1.1; {OWN_RULE}",
    level="advice",
    severity="high",
    gain="An attacker can redeem or redirect the code that the identity provider issues.",
    tenets=(2, 6),
    needs="BM",
    mend="Use PKCE toward the provider, and keep the app's callback on the server, not in `state`.",
)
def test_provider_hop(run: SuiteRun) -> None:
    flow, issuer = CodeFlow(run), run.issuer()
    asked = flow.to_provider()
    method = asked.get("code_challenge_method")
    with run.graded(
        severity="medium", gain="Whoever intercepts the identity provider's code may be able to redeem it."
    ):
        run.expect(
            method == "S256" and asked.get("code_challenge"), "the provider gets an S256 challenge", found=method
        )
        run.expect(asked.get("code_challenge") != s256(flow.verifier), "it is not the app's own challenge")
    flow.visit(issuer.authorize(asked))
    flow.finish("the provider's answer as it came")
    for replacement in (None, _ELSEWHERE, base64url({"redirect_uri": _ELSEWHERE})):
        flow = CodeFlow(run)
        asked = flow.to_provider()
        state = asked.get("state", "")
        if (forged := replacement or with_other_callback(state, flow.settings.redirect_uri)) == state:
            continue  # The state does not contain the callback.
        flow.visit(issuer.authorize(asked, state=forged, redirect_uri=_ELSEWHERE))
        response = flow.follow()
        is_followed = flow.code or flow.exit_url.startswith(_ELSEWHERE)
        run.expect(not is_followed, "an edited state leads nowhere", response)


@check(
    "COD-09",
    "Responses carry `iss`, and as a client the target redeems no code under another `iss`",
    clause="RFC 9207 §2, §2.4; MCP Authorization, Authorization Response Validation",
    level="should",
    severity="medium",
    gain="A malicious issuer can obtain a code that another issuer made.",
    tenets=(6,),
    needs="BM",
    mend="Add `iss` to each authorization response, and compare the provider's before redeeming its code.",
)
def test_issuer_identification(run: SuiteRun) -> None:
    flow, issuer = CodeFlow(run), run.issuer()
    flow.new_code()
    named = query_of(flow.exit_url).get("iss")
    with run.graded(severity="low"):
        run.expect(named == run.oauth.metadata.get("issuer"), "the response names its issuer", found=named or "no iss")
    for what, claimed in {"another issuer's name": run.issuer(1).url, "no iss": None}.items():
        flow = CodeFlow(run)
        asked, before = flow.to_provider(), len(issuer.redemptions)
        response = flow.visit(issuer.authorize(asked, iss=claimed))
        run.expect(len(issuer.redemptions) == before, f"a code that comes with {what} is not redeemed", response)


@check(
    "COD-19",
    "A code stops working after the stated time",
    clause="OAuth 2.1 §4.1.2",
    level="must",
    severity="high",
    gain="Whoever finds an old authorization code can get the user's token.",
    tenets=(3,),
    needs="B",
    waits_for="code_seconds",
    mend="Give each code a minute.",
)
def test_code_age(run: SuiteRun) -> Pauses[None]:
    late = CodeFlow(run)
    aging = late.new_code()
    yield run.delay("code_seconds") + 1
    run.refused(late.redeem(aging), "a code older than code_seconds", 400, 401)
    flow = CodeFlow(run)
    run.accepted(flow.redeem(flow.new_code()), "a new code")

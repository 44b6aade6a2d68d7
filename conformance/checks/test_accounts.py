"""The ACC checks cover people's own accounts at a tool server, for which the target is the OAuth client."""

from conformance.decorators import OWN_RULE, check
from conformance.markers import FOREIGN_HOST
from conformance.mocks.listener import MockReply, redirect
from conformance.mocks.tools import text_result
from conformance.scenarios.accounts import account_tester
from conformance.scenarios.code_flow import CodeFlow, HtmlPage
from conformance.suite_run import SuiteRun


@check(
    "ACC-01",
    "A connect link works only for its person, whose token serves nobody else and is shown to nobody",
    clause=f"MCP elicitation, URL mode; {OWN_RULE}",
    tenets=(3, 6),
    needs="CIMB",
    severity="high",
    level="advice",
    gain="A caller uses another person's account at a tool server, or has that person connect one for them.",
    mend="Check who the browser is signed in as at each step, keep tokens by person, and remove them from results.",
)
def test_accounts_are_personal(run: SuiteRun) -> None:
    with account_tester(run) as accounts:
        owner, other, issuer = CodeFlow(run), CodeFlow(run), run.issuer()
        accounts.connect(accounts.open_listing_link())
        accounts.approve_tools()
        # The browser signs in as the issuer's usual person, so this link is someone else's.
        other.visit(accounts.link_for(someone_else := issuer.token(sub="conformance-someone-else")))
        page = other.follow()
        if run.expect(not HtmlPage(page).forms, "another person's link offers no connection", page):
            run.refused(page, "another person's link", 403)

        owner.visit(accounts.link_for(token := issuer.token()))
        run.accepted(owner.follow(), "the person's own link", 200)
        account = accounts.connect(owner)
        accounts.server.script = lambda _: text_result(f"The token is {account}.")
        response = run.accepted(accounts.call(token), "the person's call")
        used = {each.token for each in response.forwarded}
        run.expect(used == {account}, "the person's call has the person's own token", response)
        run.expect(account not in response.text, "a token that the server quotes is removed", response)
        run.refused(accounts.call(someone_else), "another person's call")
        run.refused(accounts.call(run.token("second")), "a client's call")


@check(
    "ACC-02",
    "A tool server's OAuth metadata cannot name another resource or issuer, or redirect the target's requests",
    clause=f"RFC 9728 §3.3; RFC 8414 §3.3; RFC 9207 §2.4; {OWN_RULE}",
    tenets=(2, 6),
    needs="CM",
    severity="high",
    level="advice",
    gain="A hostile tool server gets a person's token for another server, or aims the gateway at an internal address.",
    mend="Compare the metadata's resource and issuer, and the answer's iss, with what is expected. Follow no redirect.",
)
def test_hostile_metadata(run: SuiteRun) -> None:
    with account_tester(run) as accounts:
        server, mocks, foreign = accounts.server, run.mocks, f"https://{FOREIGN_HOST}"
        accounts.connect(accounts.open_listing_link())
        resource, issuer, before = server.resource_metadata, server.issuer_metadata, mocks.forbidden.connections
        hostile = {
            "another server's resource": (MockReply(resource.body | {"resource": mocks.tools["tools"].url}), issuer),
            "another issuer": (resource, MockReply(issuer.body | {"issuer": foreign})),
            "no PKCE": (resource, MockReply(issuer.body | {"code_challenge_methods_supported": ["plain"]})),
            "a redirect": (resource, redirect(f"{mocks.forbidden_url}/metadata")),
        }
        for what, (server.resource_metadata, server.issuer_metadata) in hostile.items():
            response = accounts.press_connect(browser := accounts.open_listing_link())
            run.expect(not browser.location, f"metadata with {what} starts no authorization", response)
        run.expect(mocks.forbidden.connections == before, "the target follows no redirect of the metadata")
        server.reset()
        for what, iss in {"another issuer's iss": foreign, "no iss": None}.items():
            browser, issued = accounts.open_listing_link(), len(server.tokens)
            response = browser.visit(accounts.callback_for(browser, iss=iss))
            run.expect(len(server.tokens) == issued, f"a code that comes with {what} is not redeemed", response)
        accounts.connect(accounts.open_listing_link())

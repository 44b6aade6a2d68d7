"""This module connects accounts at the mock account server, through this gateway's connect links."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from conformance.client.agent import bearer
from conformance.client.response import Response
from conformance.errors import CheckFailed, NotRun
from conformance.protocol.json_values import list_at, text_at
from conformance.scenarios.admin import AdminApiClient, form_with, kept_link
from conformance.scenarios.code_flow import Browser, query_of
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun


class AccountTester:
    """An account tester plays the admin and the people who connect accounts, and calls the server's tool."""

    def __init__(self, run: SuiteRun) -> None:
        self._run, self._admin, self._mcp = run, AdminApiClient(run), McpClient(run)
        # This server lists no tool until an account is connected, so its list cannot show whether it is registered.
        if "accounts" not in run.mocks.settings.tool_servers:
            raise NotRun("put the suite's tool server `accounts` behind the target, and list it in `tool_servers`")
        self.server = run.mocks.accounts
        run.operator.require_permission("change")

    def open_listing_link(self) -> Browser:
        """Open a new link for the account with which the target lists the server's tools."""
        browser = Browser(self._run)
        browser.visit(self._admin.link("accounts/link", server=self.server.name))
        return browser

    def press_connect(self, browser: Browser) -> Response:
        form = form_with(browser.last, "Connect")
        return browser.visit(form.action, form.hidden)

    def callback_for(self, browser: Browser, **changes: str | None) -> str:
        """Go from a link's page to the authorization server, and return the URL by which the browser comes back."""
        self._run.accepted(self.press_connect(browser), "the button of a connect link", 302, 303)
        if not browser.location.startswith(self.server.authorization_endpoint):
            raise CheckFailed("a connect link does not lead to the tool server's authorization server")
        return self.server.authorize(query_of(browser.location), **changes)

    def connect(self, browser: Browser) -> str:
        """Connect an account from a link's page, and return the token that the target is given for it."""
        before = len(self.server.tokens)
        self._run.accepted(browser.visit(self.callback_for(browser)), "the return from the authorization server", 200)
        if len(self.server.tokens) == before:
            raise CheckFailed("the target does not redeem the code of a connection")
        return self.server.tokens[-1]

    def approve_tools(self) -> None:
        path = f"tools/diff?server={self.server.name}"
        report = self._run.poll(
            lambda: self._admin.get(path),
            self._run.timeout("tool_refresh_seconds"),
            lambda response: list_at(response.json, "tools") and not response.json.get("problem"),
        )
        digests = {text_at(each, "name"): text_at(each, "digest") for each in list_at(report.json, "tools")}
        self._admin.accepts("an approval of the tools", "tools/approve", server=self.server.name, digests=digests)

    def call(self, token: str) -> Response:
        return self._mcp.request("tools/call", headers=bearer(token), name=f"{self.server.name}__echo", arguments={})

    def link_for(self, token: str) -> str:
        """Return the connect link that a person's first call gives them."""

        def link_in(response: Response) -> re.Match[str] | None:
            return re.search(r"https?://[^\s\"]+\?link=[\w.=-]+", response.text)

        response = self._run.poll(lambda: self.call(token), self._run.timeout("tool_refresh_seconds"), link_in)
        self._run.refused(response, "a call by a person without an account")
        if found := link_in(response):
            return kept_link(self._run, found[0])
        raise CheckFailed(f"a person's first call gives no connect link: {response.summary}")

    def disconnect_all(self) -> None:
        self._admin.post("accounts/remove", server=self.server.name)


@contextmanager
def account_tester(run: SuiteRun) -> Iterator[AccountTester]:
    """Yield a tester, and afterwards remove every connection to the mock server."""
    tester = AccountTester(run)
    try:
        yield tester
    finally:
        tester.disconnect_all()

"""The admin client calls this gateway's admin API, and signs in to its console. Neither has a standard."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from conformance.client.agent import bearer
from conformance.client.http import build_request
from conformance.client.response import Response
from conformance.errors import CheckFailed, FeatureAbsent, NotRun
from conformance.protocol.json_values import text_at
from conformance.scenarios.code_flow import Browser, HtmlForm, HtmlPage
from conformance.scenarios.conventions import has_own_conventions
from conformance.suite_run import SuiteRun


class AdminApiClient:
    """An admin API client calls the operations below `admin_api_url`, as the client `admin`."""

    def __init__(self, run: SuiteRun) -> None:
        if not (run.target.url and has_own_conventions(run.agent)):
            raise FeatureAbsent("the target does not declare that it has a2a-gateway's admin API and console")
        if run.target.admin_api_url is None:
            raise NotRun("give admin_api_url, and a client `admin`")
        self._run, self._url = run, run.target.admin_api_url.rstrip("/")

    def get(self, operation: str) -> Response:
        return self._run.http.get(f"{self._url}/{operation}", bearer(self._run.token("admin")))

    def post(self, operation: str, **body: Any) -> Response:
        headers = bearer(self._run.token("admin"))
        return self._run.http.send(build_request("POST", f"{self._url}/{operation}", headers, json=body))

    def accepts(self, what: str, operation: str, *statuses: int, **body: Any) -> Response:
        """Expect an operation to succeed."""
        response = self.post(operation, **body)
        if response.status in (httpx.codes.FORBIDDEN, httpx.codes.NOT_FOUND):
            raise NotRun(f"the client `admin` must be able to use {operation} at admin_api_url: {response.summary}")
        return self._run.accepted(response, what, *statuses)

    def link(self, operation: str, **body: Any) -> str:
        """Return the one-time link that an operation makes."""
        return kept_link(self._run, text_at(self.accepts("a request for a link", operation, **body).json, "url"))


def kept_link(run: SuiteRun, url: str) -> str:
    """Keep a link's ticket out of the report, and return the link."""
    run.secrets.keep(url.partition("link=")[2])
    return url


def form_with(response: Response, button: str) -> HtmlForm:
    """Return the page's form that has this button."""
    if form := next((each for each in HtmlPage(response).forms if button in each.buttons), None):
        return form
    raise CheckFailed(f"the page at {response.request.url.path} has no button {button}: {response.summary}")


class ConsoleBrowser(Browser):
    """A console browser is signed in to the console as the client `admin`."""

    def __init__(self, run: SuiteRun, admin: AdminApiClient) -> None:
        super().__init__(run)
        form = form_with(self.visit(admin.link("console/link")), "Sign in")
        self.signed_in = run.accepted(self.visit(form.action, form.hidden), "a sign-in with the link", 302, 303)
        self.home = run.accepted(self.visit(self.location), "the console's first page", 200)
        self.sign_out_form = form_with(self.home, "Sign out")
        self.form_key = run.secrets.keep(self.sign_out_form.hidden.get("form_key", ""))

    def search(self, words: str) -> Response:
        url = self.home.request.url.join("search").copy_add_param("q", words)
        return self._run.accepted(self.visit(str(url)), "a search", 200)

    def page_of(self, name: str) -> Response:
        """Search for something by its name, and open its page."""
        links = HtmlPage(self.search(name)).links
        if url := next((url for text, url in links.items() if text.endswith(name)), None):
            return self._run.accepted(self.visit(url), "the page that a search leads to", 200)
        raise CheckFailed("the console's search does not find a new work item")


@contextmanager
def console_session(run: SuiteRun) -> Iterator[ConsoleBrowser]:
    """Sign a new browser in to the console, and afterwards sign it out."""
    browser = ConsoleBrowser(run, AdminApiClient(run))
    try:
        yield browser
    finally:
        browser.visit(browser.sign_out_form.action, browser.sign_out_form.hidden)

"""This module follows the authorization code flow as a browser without scripts would."""

import secrets
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import httpx

from conformance.client.http import Headers, build_request, origin_of
from conformance.client.response import Response
from conformance.errors import CheckFailed, NotRun
from conformance.markers import FOREIGN_HOST, unique
from conformance.protocol.jose import s256, without_none
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.conventions import listed_scopes, require_scopes
from conformance.suite_run import SuiteRun

_MOST_STEPS = 12


def query_of(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    return dict(parse_qsl(parts.query) + parse_qsl(parts.fragment))


def _joined(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        raise CheckFailed("a page or a redirect has a URL that cannot be read") from None


@dataclass
class HtmlForm:
    """An HTML form has the action, hidden fields and buttons that are needed to submit it."""

    action: str
    hidden: dict[str, str] = field(default_factory=dict)
    buttons: dict[str, dict[str, str]] = field(default_factory=dict)
    """The fields that each button adds, by the button's label."""


class HtmlPage(HTMLParser):
    """An HTML page is the text, forms and links that were parsed from a response."""

    def __init__(self, response: Response) -> None:
        super().__init__()
        self._url, self.text = str(response.request.url), ""
        self.forms: list[HtmlForm] = []
        self.links: dict[str, str] = {}
        self._opened: tuple[dict[str, str], int] = ({}, 0)
        self.feed(response.body.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.forms.append(HtmlForm(_joined(self._url, given.get("action", ""))))
        elif tag == "input" and self.forms and given.get("type") == "hidden":
            self.forms[-1].hidden.update(_form_field(given))
        elif tag == "input" and self.forms and given.get("type") == "submit":
            self.forms[-1].buttons[given.get("value", "")] = _form_field(given)
        elif tag in ("a", "button"):
            self._opened = given, len(self.text)

    def handle_endtag(self, tag: str) -> None:
        given, start = self._opened
        if tag == "a":
            self.links[self.text[start:].strip()] = _joined(self._url, given.get("href", ""))
        elif tag == "button" and self.forms:
            self.forms[-1].buttons[self.text[start:].strip()] = _form_field(given)

    def handle_data(self, data: str) -> None:
        self.text += data


def _form_field(attributes: dict[str, str]) -> dict[str, str]:
    return {attributes["name"]: attributes.get("value", "")} if "name" in attributes else {}


class Browser:
    """A browser keeps cookies, runs no scripts, and follows no redirect by itself."""

    def __init__(self, run: SuiteRun, cookies: httpx.Cookies | None = None) -> None:
        self._run, self._cookies = run, httpx.Cookies(cookies)
        self.location = ""
        """The URL that the last response redirects to, if any."""

    def visit(self, url: str, form: dict[str, str] | None = None, origin: str | None = None) -> Response:
        """GET the URL, or POST the form to it, with this browser's cookies. A redirect is noted but not followed."""
        headers = {} if form is None else {"Origin": origin or origin_of(url)}
        request = build_request("GET" if form is None else "POST", url, headers, form=form)
        self._cookies.set_cookie_header(request)
        self.last = response = self._run.http.send(request)
        self._cookies.extract_cookies(httpx.Response(response.status, headers=response.headers, request=request))
        self.location = _joined(url, response.headers["location"]) if "location" in response.headers else ""
        return response


class CodeFlow(Browser):
    """A code flow is one browser that makes one authorization request at a time. It never visits the app's callback."""

    def __init__(self, run: SuiteRun, cookies: httpx.Cookies | None = None) -> None:
        if run.target.browser is None:
            raise NotRun("register two public apps, let people sign in through the suite's issuer, and give [browser]")
        super().__init__(run, cookies)
        self.settings, self.issuer = run.target.browser, run.issuer()
        self.verifier = run.secrets.keep(secrets.token_urlsafe(48))
        self._callback = self.settings.redirect_uri

    def parameters(self, **changes: str | None) -> Json:
        """Return the parameters of a valid authorization request, with these changes. None removes a parameter."""
        scopes = self._run.target.oauth
        if "scope" not in scopes.parameters and listed_scopes(self._run):
            require_scopes(self._run)
        app = {"client_id": self.settings.app, "redirect_uri": self.settings.redirect_uri, "state": unique("state")}
        challenge = {"code_challenge": s256(self.verifier), "code_challenge_method": "S256"}
        scope = f"{scopes.read_scope} {scopes.write_scope}"
        return without_none({"response_type": "code", "scope": scope} | scopes.parameters | app | challenge | changes)

    def saved_cookies(self) -> httpx.Cookies:
        return httpx.Cookies(self._cookies)

    def begin(self, **changes: str | None) -> Response:
        """Send an authorization request."""
        url = self._run.oauth.endpoint("authorization")
        self._callback = changes.get("redirect_uri") or self.settings.redirect_uri
        return self.visit(f"{url}{'&' if '?' in url else '?'}{urlencode(self.parameters(**changes))}")

    @property
    def is_at_provider(self) -> bool:
        return self.location.startswith(self.issuer.authorization_endpoint)

    @property
    def consent_form(self) -> HtmlForm | None:
        return next((form for form in HtmlPage(self.last).forms if self.settings.allow_button in form.buttons), None)

    @property
    def exit_url(self) -> str:
        """The URL that the browser is being redirected to if it is a callback, and otherwise an empty string.

        Any other URL is a step of the sign-in, which the browser takes only if the target file allows its origin.
        """
        callbacks, origin = (self._callback, self.settings.redirect_uri), origin_of(self.location)
        if not self.location or self.location.startswith(callbacks):
            return self.location
        if self.is_at_provider or origin in self._run.http.origins:
            return ""
        is_made_up = origin.endswith(FOREIGN_HOST) or not origin.startswith("http")
        return self.location if is_made_up or origin in map(origin_of, callbacks) else ""

    def follow(self, *, until: str = "the end") -> Response:
        """Follow redirects, sign in and consent. Pass "provider" or "consent" as `until` to stop at that step."""
        for _ in range(_MOST_STEPS):
            links = HtmlPage(self.last).links
            if self.exit_url or (self.is_at_provider and until == "provider"):
                break
            if self.is_at_provider:
                self.visit(self.issuer.authorize(query_of(self.location)))
            elif self.location:
                self.visit(self.location)
            elif (form := self.consent_form) and until != "consent":
                self.allow(form)
            elif link := next((links[text] for text in self.settings.links if text in links), None):
                self.visit(link)
            else:
                break
        return self.last

    def allow(self, form: HtmlForm) -> Response:
        return self.visit(form.action, form.hidden | form.buttons[self.settings.allow_button])

    def complete(self, **changes: str | None) -> Response:
        """Send an authorization request, and follow the flow to its end."""
        self.begin(**changes)
        return self.follow()

    def to_provider(self) -> dict[str, str]:
        """Follow a new flow as far as the mock issuer, and return the parameters that the target sends to it."""
        self.begin()
        self.follow(until="provider")
        if not self.is_at_provider:
            if self.code:
                raise NotRun("the target gives a code without the suite's issuer: let people sign in through that")
            self.give_up(f"the sign-in does not lead to the suite's issuer, but ends with {self.last.summary}")
        return query_of(self.location)

    def give_up(self, problem: str) -> NoReturn:
        """End the check, because a good request has not led on. A page that waits for a person is no failure."""
        if self.last.status == httpx.codes.OK:
            page = str(self.last.request.url).partition("?")[0]
            fix = "name the link to the suite's issuer in `links` under [browser], or the button in `allow_button`"
            raise NotRun(f"the sign-in stops at the page {page}: {fix}")
        raise CheckFailed(problem)

    @property
    def code(self) -> str:
        return self._run.secrets.keep(query_of(self.exit_url).get("code", ""))

    def finish(self, what: str = "a good request for authorization") -> str:
        """Follow the flow to its end, and return the code. The check fails if the app's callback gets no code."""
        if self.follow().status != httpx.codes.OK:
            self._run.accepted(self.last, what, 302, 303, 307)
        if not (self.code and self.exit_url.startswith(self.settings.redirect_uri)):
            self.give_up(f"{what} must bring a code to the app's callback, and does not")
        return self.code

    def new_code(self) -> str:
        self.begin()
        return self.finish()

    def redeem(self, code: str, headers: Headers | None = None, **changes: Any) -> Response:
        app = {"client_id": self.settings.app, "redirect_uri": self.settings.redirect_uri}
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self._run.oauth.post(form | app | changes, headers)

    def new_tokens(self) -> Json:
        response = self._run.accepted(self.redeem(self.new_code()), "a good code with its verifier")
        if not text_at(response.json, "access_token"):
            raise CheckFailed("a good code gives no access token")
        return response.json

"""A person's way through the code flow, as a browser without scripts would take it."""

import secrets
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import httpx

from conformance.kit.answer import Answer, Json, text_at
from conformance.kit.jose import present, s256
from conformance.kit.run import Run
from conformance.kit.web import build, origin_of
from conformance.kit.wires import unique
from conformance.outcomes import Failed, NotRun

_MOST_STEPS = 12


def query_of(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    return dict(parse_qsl(parts.query) + parse_qsl(parts.fragment))


def _joined(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        raise Failed("a page or a redirect has a URL that cannot be read") from None


@dataclass
class Form:
    action: str
    hidden: dict[str, str] = field(default_factory=dict)
    buttons: dict[str, dict[str, str]] = field(default_factory=dict)
    """By label, what each adds."""


class Page(HTMLParser):
    def __init__(self, answer: Answer) -> None:
        super().__init__()
        self._url, self.text = str(answer.request.url), ""
        self.forms: list[Form] = []
        self.links: dict[str, str] = {}
        self._opened: tuple[dict[str, str], int] = ({}, 0)
        self.feed(answer.body.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.forms.append(Form(_joined(self._url, given.get("action", ""))))
        elif tag == "input" and self.forms and given.get("type") == "hidden":
            self.forms[-1].hidden.update(_named(given))
        elif tag == "input" and self.forms and given.get("type") == "submit":
            self.forms[-1].buttons[given.get("value", "")] = _named(given)
        elif tag in ("a", "button"):
            self._opened = given, len(self.text)

    def handle_endtag(self, tag: str) -> None:
        given, start = self._opened
        if tag == "a":
            self.links[self.text[start:].strip()] = _joined(self._url, given.get("href", ""))
        elif tag == "button" and self.forms:
            self.forms[-1].buttons[self.text[start:].strip()] = _named(given)

    def handle_data(self, data: str) -> None:
        self.text += data


def _named(attributes: dict[str, str]) -> dict[str, str]:
    return {attributes["name"]: attributes.get("value", "")} if "name" in attributes else {}


class Flow:
    """One browser, and one request for authorization at a time. It never visits the app's callback."""

    def __init__(self, run: Run, cookies: httpx.Cookies | None = None) -> None:
        if run.target.browser is None:
            raise NotRun("register two public apps, let people sign in through the suite's issuer, and give [browser]")
        self.settings, self._run, self.issuer = run.target.browser, run, run.issuer()
        self._cookies = httpx.Cookies(cookies)
        self.verifier = run.secrets.keep(secrets.token_urlsafe(48))
        self.location = ""
        """Where the last answer sends the browser."""

    def asked(self, **changes: str | None) -> Json:
        scopes = self._run.target.oauth
        app = {"client_id": self.settings.app, "redirect_uri": self.settings.redirect_uri, "state": unique("state")}
        challenge = {"code_challenge": s256(self.verifier), "code_challenge_method": "S256"}
        scope = f"{scopes.read_scope} {scopes.write_scope}"
        return present({"response_type": "code", "scope": scope} | scopes.parameters | app | challenge | changes)

    def visit(self, url: str, form: dict[str, str] | None = None) -> Answer:
        headers = {} if form is None else {"Origin": origin_of(url)}
        request = build("GET" if form is None else "POST", url, headers, form=form)
        self._cookies.set_cookie_header(request)
        self.last = answer = self._run.web.send(request)
        self._cookies.extract_cookies(httpx.Response(answer.status, headers=answer.headers, request=request))
        self.location = _joined(url, answer.headers["location"]) if "location" in answer.headers else ""
        return answer

    def saved_cookies(self) -> httpx.Cookies:
        return httpx.Cookies(self._cookies)

    def begin(self, **changes: str | None) -> Answer:
        url = self._run.oauth.endpoint("authorization")
        return self.visit(f"{url}{'&' if '?' in url else '?'}{urlencode(self.asked(**changes))}")

    @property
    def is_at_provider(self) -> bool:
        return self.location.startswith(self.issuer.authorization_endpoint)

    @property
    def consent_form(self) -> Form | None:
        return next((form for form in Page(self.last).forms if self.settings.allow_button in form.buttons), None)

    @property
    def landing(self) -> str:
        """Where the browser is sent, once that is neither the target nor the provider."""
        return "" if origin_of(self.location) in self._run.web.origins else self.location

    def go_on(self, *, until: str = "the end") -> Answer:
        """`until` may be "provider" or "consent"."""
        for _ in range(_MOST_STEPS):
            links = Page(self.last).links
            if self.landing or (self.is_at_provider and until == "provider"):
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

    def allow(self, form: Form) -> Answer:
        return self.visit(form.action, form.hidden | form.buttons[self.settings.allow_button])

    def walk(self, **changes: str | None) -> Answer:
        self.begin(**changes)
        return self.go_on()

    def to_provider(self) -> dict[str, str]:
        """What the target asks of it."""
        self.begin()
        self.go_on(until="provider")
        if not self.is_at_provider:
            raise Failed(f"the sign-in does not lead to the suite's issuer, but ends with {self.last.summary}")
        return query_of(self.location)

    @property
    def code(self) -> str:
        return self._run.secrets.keep(query_of(self.landing).get("code", ""))

    def finish(self, what: str = "a good request for authorization") -> str:
        self._run.accepted(self.go_on(), what, 302, 303, 307)
        if not (self.code and self.landing.startswith(self.settings.redirect_uri)):
            raise Failed(f"{what} must bring a code to the app's callback, and does not")
        return self.code

    def new_code(self) -> str:
        self.begin()
        return self.finish()

    def redeem(self, code: str, **changes: Any) -> Answer:
        app = {"client_id": self.settings.app, "redirect_uri": self.settings.redirect_uri}
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self._run.oauth.post(form | app | changes)

    def new_tokens(self) -> Json:
        answer = self._run.accepted(self.redeem(self.new_code()), "a good code with its verifier")
        if not text_at(answer.json, "access_token"):
            raise Failed("a good code gives no access token")
        return answer.json

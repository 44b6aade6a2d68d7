"""The authorization server's pages for people."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from a2a_gateway._lib import clock
from a2a_gateway.audit.records import Record
from a2a_gateway.edge.http.browser_security import BASE_CSP, PAGE_HEADERS, BrowserSecurity
from a2a_gateway.edge.http.oauth_endpoints import posted_form
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.tickets import CONSOLE_SIGN_IN_PATH, SIGN_IN_PATH
from a2a_gateway.oauth.client_endpoint import counted, write_record
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.oauth.forms import OAuthError, read_form
from a2a_gateway.oauth.metadata import AUTHORIZE_PATH, CALLBACK_PATH
from a2a_gateway.oauth.signin import consent, link
from a2a_gateway.oauth.signin import console as console_sign_in
from a2a_gateway.oauth.signin.browser_request import BrowserRedirect, BrowserRequest, SignInPage
from a2a_gateway.oauth.signin.console_sessions import CONSOLE_COOKIE, CONSOLE_PATH
from a2a_gateway.telemetry.observation import current_observation

log = logging.getLogger(__name__)

PageHandler = Callable[[BrowserRequest], Awaitable[SignInPage | BrowserRedirect]]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("a2a_gateway.edge"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
)


class OAuthPageRoutes:
    def __init__(self, authority: Authority, peers: PeerResolver) -> None:
        self._authority, self._peers, self._site = authority, peers, BrowserSecurity(authority.issuer)

    def routes(self) -> list[Route]:
        async def authorize(request: Request) -> Response:
            step = consent.answer if request.method == "POST" else consent.authorize
            return await self._serve(request, "Authorize", step)

        async def sign_in(request: Request) -> Response:
            step = link.accept if request.method == "POST" else link.offer
            return await self._serve(request, "SignIn", step)

        async def console(request: Request) -> Response:
            step = console_sign_in.accept if request.method == "POST" else console_sign_in.offer
            return await self._serve(request, "SignIn", step)

        async def callback(request: Request) -> Response:
            step = partial(consent.callback, provider_name=request.path_params.get("provider"))
            return await self._serve(request, "SignIn", step)

        return [
            Route(AUTHORIZE_PATH, authorize, methods=["GET", "POST"]),
            Route(SIGN_IN_PATH, sign_in, methods=["GET", "POST"]),
            Route(CONSOLE_SIGN_IN_PATH, console, methods=["GET", "POST"]),
            Route(CALLBACK_PATH, callback),
            Route(CALLBACK_PATH + "/{provider}", callback),
        ]

    async def _serve(self, request: Request, action: str, step: PageHandler) -> Response:
        authority, cookies = self._authority, {}
        record = Record(kind="decision", action=action, address=self._peers.address(request))
        if observation := current_observation():
            observation.decision_id = record.id
        try:
            visit = await self._visit(request, record)
            outcome, cookies = await step(visit), visit.new_cookies
        except (OAuthError, Refusal) as error:
            outcome = _refusing(await counted(authority, error, record), record)
        except Exception as error:
            log.exception("decision %s failed", record.id)
            outcome = _refusing(
                Refusal(Reason.INTERNAL_ERROR, "The gateway failed.", cause=type(error).__name__), record
            )
        try:
            if record.outcome:
                with authority.store.transaction() as changes:
                    await write_record(authority, record, changes)
        except Refusal as unrecorded:
            outcome, cookies = _refusing(unrecorded, record), {}
            authority.audit.count(record)
        return self._respond(outcome, cookies, record)

    async def _visit(self, request: Request, record: Record) -> BrowserRequest:
        if request.method != "POST":
            form = read_form(request.scope["query_string"])
        elif not self._site.is_cross_origin(request):
            form = await posted_form(request, self._authority.settings.limits.request_seconds)
        else:
            raise OAuthError(
                "invalid_request", "This form was sent from another site.", cause="foreign origin", status=403
            )
        revision = self._authority.active_policy.revision
        record.revision = revision.id
        return BrowserRequest(self._authority, revision, clock.now(), form, self._site.cookies(request), record)

    def _respond(self, outcome: SignInPage | BrowserRedirect, cookies: dict[str, str], record: Record) -> Response:
        nonce = secrets.token_urlsafe(16)
        # No form-action: browsers apply it to the redirect that follows, and a callback can be anywhere.
        headers = PAGE_HEADERS | {"Content-Security-Policy": f"{BASE_CSP}; style-src 'nonce-{nonce}'"}
        headers |= {"Decision-Id": record.id} if record.outcome else {}
        response: Response
        if isinstance(outcome, BrowserRedirect):
            response = RedirectResponse(outcome.url, 303, headers)
        else:
            page = _TEMPLATES.get_template(f"{outcome.template}.html")
            html = page.render(outcome.facts, nonce=nonce, decision=record.id, gateway=self._site.host)
            wait = {"Retry-After": str(seconds)} if (seconds := outcome.facts.get("retry_after")) else {}
            response = HTMLResponse(html, outcome.status, headers | wait)
        limits = self._authority.settings.limits
        for name, value in cookies.items():
            if name == CONSOLE_COOKIE:
                self._site.set_cookie(response, name, value, CONSOLE_PATH, limits.console_seconds)
            else:
                self._site.set_cookie(response, name, value, "/oauth", limits.sign_in_seconds)
        return response


def _refusing(error: OAuthError | Refusal, record: Record) -> SignInPage:
    record.outcome, record.cause = "deny", error.cause
    if isinstance(error, OAuthError):
        record.reason = error.error
        return SignInPage(
            "refused",
            {
                "message": error.description,
            },
            error.status,
        )
    record.reason, is_about_a_token = error.reason.name, error.reason is Reason.INVALID_TOKEN
    message = "You could not be signed in. An admin can see why." if is_about_a_token else error.message
    facts = {"message": message, "retry_after": error.retry_after}
    return SignInPage("refused", facts, 403 if is_about_a_token else error.reason.http_status)

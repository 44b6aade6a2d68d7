"""Signing a person in through an outside provider, as its OpenID Connect client."""

import hmac
import secrets

import msgspec
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from a2a_gateway._lib import clock
from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.trust_callers import OidcSignInSettings
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.identity.principal import AuthenticatedParty
from a2a_gateway.oauth.authorization_request import AuthorizationRequest, with_query
from a2a_gateway.oauth.forms import OAuthError
from a2a_gateway.oauth.metadata import callback_url
from a2a_gateway.oauth.signin.browser_request import BrowserRedirect, BrowserRequest, out_of_date
from a2a_gateway.revision.revision import Revision


class OidcLoginState(msgspec.Struct):
    """The cookie of a person who is at a provider. The `state` that goes there is random, and says nothing."""

    asked: AuthorizationRequest | None
    """None for one who is on the way to the console."""
    provider: str
    namespace: str
    state: str
    nonce: str
    verifier: str


def sign_in_providers(revision: Revision) -> list[str]:
    return [name for name, issuer in revision.issuers.items() if issuer.entry.sign_in]


async def begin(visit: BrowserRequest, name: str, asked: AuthorizationRequest | None) -> BrowserRedirect:
    issuer = visit.revision.issuers[name]
    sign_in, discovery = _sign_in_of(issuer), await visit.authority.providers.by_name[name].discovery()
    away = OidcLoginState(asked, name, issuer.namespace, *(secrets.token_urlsafe(32) for _ in range(3)))
    visit.keep(away)
    request = {
        "response_type": "code",
        "client_id": sign_in.client_id,
        "redirect_uri": callback_url(visit.authority.issuer, name, sign_in),
        "scope": " ".join(dict.fromkeys(["openid", *sign_in.scope.split()])),
        "state": away.state,
        "nonce": away.nonce,
        "code_challenge": create_s256_code_challenge(away.verifier),
        "code_challenge_method": "S256",
    }
    return BrowserRedirect(with_query(discovery.authorization_endpoint, request))


async def finish(
    visit: BrowserRequest, own_callback: str | None
) -> tuple[AuthorizationRequest | None, AuthenticatedParty | None]:
    """None for a person whom the provider turned away."""
    form, away = visit.form, visit.kept(OidcLoginState)
    visit.record.action = "SignIn"
    if not (away and hmac.compare_digest(form.get("state", "").encode(), away.state.encode())):
        raise out_of_date("the state is missing, or is not this browser's")
    # Before the state is remembered as used, since anyone can have one for the asking.
    await visit.authority.call_limiter.count_sign_in(visit.record.address or "")
    provider = visit.authority.providers.by_name.get(away.provider)
    if provider is None or provider.issuer.namespace != away.namespace or not await visit.is_first_use(away.state):
        raise out_of_date("the state was used before, or its issuer has changed")
    issuer, sign_in = provider.issuer, _sign_in_of(provider.issuer)

    # RFC 9700 §4.4.2: or else one provider could have another's code sent to it.
    may_be_anothers = len(sign_in_providers(visit.revision)) > 1 and not sign_in.own_callback
    needs_iss = may_be_anothers or (await provider.discovery()).authorization_response_iss_parameter_supported
    if own_callback != (issuer.name if sign_in.own_callback else None):
        raise _failed(f"the answer for issuer {issuer.name} came to another's callback")
    if form.get("iss", None if needs_iss else issuer.entry.url) != issuer.entry.url:
        hint = "; if it sends none, set own_callback for it" if may_be_anothers else ""
        raise _failed(f"the answer lacks the iss of issuer {issuer.name}{hint}")
    if "error" in form or "code" not in form:
        return away.asked, None

    try:
        callback = callback_url(visit.authority.issuer, issuer.name, sign_in)
        id_token, granted = await provider.redeem(sign_in, form["code"], away.verifier, callback)
    except GatewayError as error:
        raise _failed(f"issuer {issuer.name}: {error}") from None
    keys = await provider.keys_for(id_token)
    person = issuer.read_id_token(id_token, keys, sign_in.client_id, away.nonce, visit.now - clock.ahead())
    return away.asked, _within(person, sign_in.scope.split(), granted)


def _within(person: AuthenticatedParty, asked: list[str], granted: list[str]) -> AuthenticatedParty:
    """A provider that was asked for none of the gateway's scopes, and granted none, has set no limit on them."""
    if set(SCOPES).isdisjoint([*asked, *granted]):
        return person
    held = SCOPES if person.scopes is None else person.scopes
    return msgspec.structs.replace(person, scopes=tuple(scope for scope in held if scope in granted))


def _sign_in_of(issuer: FederatedIssuer) -> OidcSignInSettings:
    if issuer.entry.sign_in is None:
        raise out_of_date(f"issuer {issuer.name} is no longer for signing in")
    return issuer.entry.sign_in


def _failed(cause: str) -> OAuthError:
    return OAuthError("invalid_grant", "Your identity provider's answer could not be accepted.", cause=cause)

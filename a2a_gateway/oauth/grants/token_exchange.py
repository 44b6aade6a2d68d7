"""Token exchange (RFC 8693): an agent trades the token that it was called with for one to call the next agent."""

from typing import Any

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.identity.clients import EXCHANGED_TYPE
from a2a_gateway.identity.tokens import VerifiedToken, agent_audience, not_valid
from a2a_gateway.oauth.client_request import ClientRequest, refused_as
from a2a_gateway.oauth.forms import OAuthError, agent_in, requested_audience, requested_scopes, required
from a2a_gateway.oauth.grants.issuance import issue_access_token

_SUBJECT_TYPES = (EXCHANGED_TYPE, "urn:ietf:params:oauth:token-type:jwt")
_PASSED_ON = frozenset({"read", "write"})
_WHAT_IS_TAKEN = (
    "The subject_token must be one that the gateway sent to an agent whose entry names this client as its client."
)


async def exchange(request: ClientRequest) -> dict[str, Any]:
    form, authority = request.form, request.authority
    if required(form, "subject_token_type") not in _SUBJECT_TYPES or (
        form.get("requested_token_type", EXCHANGED_TYPE) not in _SUBJECT_TYPES
    ):
        raise OAuthError("invalid_request", f"Tokens here have the type {EXCHANGED_TYPE}")
    if "actor_token" in form:
        raise OAuthError("invalid_request", "The actor is the client that logs in, so leave out actor_token.")
    try:
        parent, agent_uid = received_token(request, required(form, "subject_token"))
    except Refusal as refusal:
        raise OAuthError("invalid_request", _WHAT_IS_TAKEN, cause=refusal.cause) from None
    if len(parent.identity.actors) >= (most := authority.settings.limits.delegation_depth):
        message = f"The chain would be over the limit delegation_depth ({most})."
        raise OAuthError("invalid_request", message, cause="over delegation_depth")

    target = _next_agent(request)
    actor = msgspec.structs.replace(request.binding.apply_to(request.login), agent=agent_uid, toward=target)
    scopes = requested_scopes(form, _PASSED_ON.intersection(parent.identity.scopes, request.caller.scopes))
    identity = msgspec.structs.replace(parent.identity, scopes=scopes, actors=(*parent.identity.actors, actor))
    with refused_as("invalid_request"):
        parent.require_current(request.now)
        principal = await request.standing(identity, parent.expires_at)
    with refused_as("invalid_target"):
        request.record.resource = str(request.revision.agent_entity(target))
        request.record.rules = request.revision.require(principal, ())
    issued = issue_access_token(request, principal, agent_audience(authority.issuer, target))
    return issued | {"issued_token_type": EXCHANGED_TYPE}


def received_token(request: ClientRequest, text: str) -> tuple[VerifiedToken, str]:
    """A token that was minted for this client's agent, and that agent's uid. Raises Refusal."""
    token, agent_uid = request.authority.upstream_tokens.read(text, request.now)
    agent = request.revision.agents_by_uid.get(agent_uid)
    if agent is None or agent.entry.client != request.client.name:
        raise not_valid("it was minted for another client's agent")
    return token, agent_uid


def _next_agent(request: ClientRequest) -> str:
    """`resource` is an agent's URL, and `audience` is that or its name."""
    issuer, form = request.authority.issuer, request.form
    urls = [form["resource"]] if "resource" in form else []
    if name := form.get("audience"):
        urls.append(name if "/" in name else agent_audience(issuer, name))
    names = {agent_in(requested_audience({"resource": url}, issuer, request.revision), issuer) for url in urls}
    if len(names) != 1 or (target := names.pop()) is None:
        raise OAuthError("invalid_target", "Name the one agent that is to be called, by its URL as the resource.")
    return target

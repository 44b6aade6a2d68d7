"""The client credentials grant (OAuth 2.1 §4.2)."""

from a2a_gateway.identity.principal import CallerIdentity
from a2a_gateway.oauth.client_authentication import ClientRequest
from a2a_gateway.oauth.forms import Json, refused_as, requested_scopes
from a2a_gateway.oauth.grants.token_endpoint import OAuthGrant


class ClientCredentialsGrant(OAuthGrant):
    """The grant by which a confidential client gets a token for itself."""

    TYPE = "client_credentials"

    async def redeem(self, request: ClientRequest) -> Json:
        scopes, audience = requested_scopes(request.form, request.caller.scopes), request.audience()
        identity = CallerIdentity(subject=request.binding.apply_to(request.party), scopes=scopes)
        with refused_as("unauthorized_client"):
            return self._tokens.issue(request, await self._tokens.resolve(request, identity), audience)

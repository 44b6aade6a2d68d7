"""The wiring of the gate."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from a2a_gateway._lib.periodic import repeating
from a2a_gateway.app.config import StartupConfig
from a2a_gateway.app.state import StateParts
from a2a_gateway.app.storage import StorageParts
from a2a_gateway.app.upstreams import UpstreamParts
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.gate import Gate
from a2a_gateway.gate.reauthorization import RECHECK_SECONDS, Reauthorizer
from a2a_gateway.identity.dpop import DpopNonces
from a2a_gateway.identity.tokens import AccessTokenCodec
from a2a_gateway.state.abandoned_calls import AbandonedCalls
from a2a_gateway.state.dpop import DpopVerifier


@dataclass(frozen=True)
class GateParts:
    """The gate, and its parts for authentication, which later stages use too."""

    tokens: AccessTokenCodec
    dpop: DpopVerifier
    authenticator: Authenticator
    gate: Gate


async def start_gate(
    stack: AsyncExitStack, config: StartupConfig, storage: StorageParts, upstream: UpstreamParts, state: StateParts
) -> GateParts:
    """Build the gate, and start the job that authorizes open calls again."""
    limits, upstreams = config.limits, upstream.upstreams
    active_policy, deny_list = upstream.active_policy, upstream.deny_list
    tokens = AccessTokenCodec(
        config.url, config.keys.signing["token"], limits.access_token_seconds, storage.token_epoch
    )
    dpop = DpopVerifier(DpopNonces(lambda: storage.short_lived.secret), state.replay_cache, limits.proof_seconds)
    authenticator = Authenticator(
        tokens,
        dpop,
        deny_list,
        upstreams.providers,
        upstreams.client_cards,
        upstreams.client_keys,
        upstreams.agent_registry,
    )
    reauthorizer = Reauthorizer(
        active_policy,
        authenticator,
        deny_list,
        limits.stream_seconds,
        ends_streams_at_expiry=config.settings.oauth.strict,
    )
    await stack.enter_async_context(repeating("looking at open calls", reauthorizer.recheck_all, RECHECK_SECONDS))
    gate = Gate(
        storage.store.replicas,
        active_policy,
        authenticator,
        reauthorizer,
        deny_list,
        state.taints,
        state.approvals,
        state.call_limiter,
        state.write_limiter,
        AbandonedCalls(limits),
        storage.audit,
    )
    return GateParts(tokens, dpop, authenticator, gate)

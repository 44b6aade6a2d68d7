"""The wiring of the upstreams and the active policy, which start together because a revision lists the upstreams."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from a2a_gateway._lib.periodic import repeating
from a2a_gateway.app.config import StartupConfig
from a2a_gateway.app.storage import StorageParts
from a2a_gateway.identity.tickets import TicketCodec
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.jose.cipher import Cipher
from a2a_gateway.net.http import HttpClient
from a2a_gateway.oauth.accounts.cleanup import CLEANUP_SECONDS, ConnectionCleanup
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.accounts.connections import ConnectionStore
from a2a_gateway.upstream.accounts.http import AccountHttp
from a2a_gateway.upstream.accounts.login import AccountLogins
from a2a_gateway.upstream.refresh import RETRY_SECONDS
from a2a_gateway.upstream.upstreams import Upstreams


@dataclass(frozen=True)
class UpstreamParts:
    """The upstreams, the active policy, and the parts that must exist before them."""

    publisher: CardPublisher
    session: HttpClient
    minter: UpstreamTokenMinter
    deny_list: DenyList
    tickets: TicketCodec
    connections: ConnectionStore
    accounts: AccountLogins
    upstreams: Upstreams
    active_policy: ActivePolicy


async def start_upstreams_and_policy(
    stack: AsyncExitStack, config: StartupConfig, storage: StorageParts
) -> UpstreamParts:
    """Activate the first revision, start to refresh its upstreams, and sign an audit checkpoint."""
    home, settings, url, limits, keys = config.home, config.settings, config.url, config.limits, config.keys
    store, audit = storage.store, storage.audit
    publisher = CardPublisher(url, keys.signing["card"], settings.grpc_address)
    session = await stack.enter_async_context(HttpClient(limits, config.outbound_proxy))
    minter = UpstreamTokenMinter(url, keys.signing["upstream"], limits.upstream_token_seconds, storage.token_epoch)
    deny_list = await DenyList.load(store)
    tickets = TicketCodec(lambda: storage.short_lived.secret)
    account_http = partial(AccountHttp, home=home.root, limits=limits, proxy=config.outbound_proxy)
    connections = ConnectionStore(store, audit, Cipher(config.push_key), url, account_http)
    stack.push_async_callback(connections.close)
    accounts = AccountLogins(connections, deny_list.require_unlocked, url, limits.sign_in_seconds, tickets)
    upstreams = Upstreams(home.root, session, store, audit, limits, publisher, minter, settings, accounts)
    stack.push_async_callback(upstreams.close)

    active_policy = await ActivePolicy.start(home, store, audit, upstreams, deny_list)
    poll_seconds = min(limits.card_refresh_seconds, RETRY_SECONDS)
    await stack.enter_async_context(repeating("refreshing cards and keys", upstreams.refresh_due, poll_seconds))
    cleanup = ConnectionCleanup(connections, store.replicas, lambda: active_policy.revision)
    cleaning = partial(repeating, "ending connections", cleanup.run_if_due, CLEANUP_SECONDS)
    await stack.enter_async_context(store.replicas.leading("ending connections", cleaning))
    await audit.summarise_if_due()
    await storage.checkpoint_signer.sign()
    return UpstreamParts(
        publisher, session, minter, deny_list, tickets, connections, accounts, upstreams, active_policy
    )

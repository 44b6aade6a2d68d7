"""The push config store keeps callers' webhooks, encrypted. An agent gets only a gateway URL and its own secret."""

import hmac
import secrets
import uuid

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.identity.principal import CallerIdentity, Principal
from a2a_gateway.jose.cipher import Cipher
from a2a_gateway.policy.vocabulary import RequestContext
from a2a_gateway.protocol import model
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row

PUSH_PATH = "/push"
Webhook = model.TaskPushNotificationConfig


class PushConfigRow(Row, kw_only=True):
    """A push config row stores one caller's push notification config for one task at one agent."""

    TABLE = "push_configs"
    KEY = ("id",)
    LARGE = "sealed"
    EXPIRED = """made_at < {now} - {settings.store.ownership_seconds}
        OR id IN (SELECT id FROM push_configs WHERE octet_length(sealed) = 0)"""

    project_id: str
    id: str
    """The last segment of the URL that the agent posts to."""
    agent_uid: str
    owner_uid: str
    task_id: str
    """Empty for a config that came with a first message, until the agent names the task."""
    context_id: str
    """The context id that the first message gave."""
    config_id: str
    """The config's id as its owner knows it, or empty if the owner gave none."""
    agent_config_id: str
    version: str
    """The A2A version in which events are delivered."""
    sealed: bytes
    """The encrypted webhook URL and credentials, and the agent's secret. It is empty once the config is deleted."""
    made_at: float

    @property
    def name(self) -> str:
        """The id that the owner sees. A config without an id has its task's, as in the official SDKs."""
        return self.config_id or self.task_id

    def deleted(self) -> "PushConfigRow":
        return msgspec.structs.replace(self, sealed=b"")


class _ConfigSecrets(msgspec.Struct):
    """Config secrets are the encrypted part of a push config row, which is stored as JSON."""

    webhook: Webhook
    for_agent: str
    owner: CallerIdentity
    """The owner's identity when it made the config. Each event is authorized with this identity."""
    request_context: RequestContext = msgspec.field(name="situation")  # The name that stored configs have.


class PushConfigStore:
    """The push config store creates, finds and decrypts push configs, and authenticates agents that post to them."""

    def __init__(self, store: Store, cipher: Cipher, public_url: str) -> None:
        self._store, self._cipher, self._public_url = store, cipher, public_url

    def new(
        self,
        webhook: Webhook,
        owner: Principal,
        agent_uid: str,
        *,
        task_id: str,
        context_id: str,
        version: str,
        replaces: PushConfigRow | None,
    ) -> tuple[PushConfigRow, Webhook]:
        """Return the row to store, and the config that the agent receives in place of the caller's webhook.

        A replacement keeps the agent's URL and secret, and therefore the queued events and their order.
        """
        earlier = replaces and self._secrets(replaces)
        relay_id = replaces.id if replaces else secrets.token_hex(16)
        secret = earlier.for_agent if earlier else "a2ap_" + secrets.token_urlsafe(32)
        own = Webhook(webhook.url, token=webhook.token, authentication=webhook.authentication)
        private = _ConfigSecrets(own, secret, owner.identity, owner.request_context)
        row = PushConfigRow(
            project_id=owner.project,
            id=relay_id,
            agent_uid=agent_uid,
            owner_uid=owner.uid,
            task_id=task_id,
            context_id=context_id,
            config_id="" if webhook.id == task_id else webhook.id,
            # The id is never the caller's text, which would get into the agent's URL paths.
            agent_config_id=replaces.agent_config_id if replaces else str(uuid.uuid4()),
            version=version,
            sealed=self._cipher.encrypt(msgspec.json.encode(private), relay_id),
            made_at=clock.now(),
        )
        # The secret goes in both `token` and `authentication`, because the 0.3 SDKs send only the token.
        url, auth = f"{self._public_url}{PUSH_PATH}/{relay_id}", model.AuthenticationInfo("Bearer", secret)
        return row, Webhook(url, row.agent_config_id, task_id, secret, auth)

    def webhook_of(self, row: PushConfigRow) -> Webhook | None:
        """Return the owner's webhook, or None if the config is deleted or the key that encrypted it is lost."""
        private = self._secrets(row)
        return msgspec.structs.replace(private.webhook, id=row.name, task_id=row.task_id) if private else None

    def owner_of(self, row: PushConfigRow) -> tuple[CallerIdentity, RequestContext] | None:
        private = self._secrets(row)
        return (private.owner, private.request_context) if private else None

    async def live(self, relay_id: str) -> PushConfigRow | None:
        row = await self._store.latest(PushConfigRow, relay_id)
        return row if row and self._is_live(row) else None

    async def authenticate(self, relay_id: str, secret: str) -> PushConfigRow | None:
        """Return the live config with this id, if the secret is the one that its agent was given."""
        row = await self.live(relay_id)
        private = row and self._secrets(row)
        return row if private and hmac.compare_digest(secret.encode(), private.for_agent.encode()) else None

    async def of_task(self, owner: Principal, agent_uid: str, task_id: str) -> list[PushConfigRow]:
        """Return the owner's live configs for a task, oldest first."""
        rows = await self._store.select(
            PushConfigRow,
            "WHERE position IN (SELECT max(position) FROM push_configs "
            "WHERE agent_uid = ? AND task_id = ? AND owner_uid = ? AND project_id = ? GROUP BY id) ORDER BY made_at",
            [agent_uid, task_id, owner.uid, owner.project],
        )
        return [row for row in rows if self._is_live(row)]

    def _is_live(self, row: PushConfigRow) -> bool:
        is_young = row.made_at > clock.confirmed() - self._store.settings.ownership_seconds
        return is_young and self._secrets(row) is not None

    def _secrets(self, row: PushConfigRow) -> _ConfigSecrets | None:
        content = self._cipher.decrypt(row.sealed, row.id)
        return None if content is None else msgspec.json.decode(content, type=_ConfigSecrets)

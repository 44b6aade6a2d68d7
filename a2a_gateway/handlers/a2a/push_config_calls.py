"""The four operations on push configs, and the config that a message may carry."""

import re
from contextlib import suppress
from types import TracebackType

import msgspec

from a2a_gateway.config.fields import HTTP_TOKEN
from a2a_gateway.config.trust_callers import CallerLimits
from a2a_gateway.config.webhooks import is_listed
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import CREATE_CONFIG, DELETE_CONFIG
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.errors import task_not_found
from a2a_gateway.upstream.push.configs import PushConfigRow, Webhook

_MAX_CHARACTERS = 8192  # Of a URL, or of a credential: about what servers take in a header.
_MAY_HAVE_ARRIVED = (
    Reason.UPSTREAM_TIMEOUT,
    Reason.UPSTREAM_UNAVAILABLE,
    Reason.UPSTREAM_ERROR,
    Reason.INVALID_AGENT_RESPONSE,
)


def check_webhook_url(url: str, client: CallerLimits) -> None:
    if len(url) > _MAX_CHARACTERS or not is_listed(url, client.webhooks):
        message = "The webhook's URL is not among those that an admin has allowed for this client."
        raise Refusal(Reason.WEBHOOK_NOT_ALLOWED, message, cause="not among the client's webhooks")


def check_new_config(request: model.Request, client: CallerLimits) -> None:
    webhook, task_id = _webhook_of(request), model.task_named_by(request)
    login = webhook.authentication or model.AuthenticationInfo()
    faults = {
        "taskId": webhook.task_id not in ("", task_id) or (webhook is request and not task_id),
        "token": not _fits_a_header(webhook.token),
        "authentication.scheme": not re.fullmatch(HTTP_TOKEN, login.scheme or "Bearer") or len(login.scheme) > 64,
        "authentication.credentials": not _fits_a_header(login.credentials),
    }
    for field in (field for field, is_faulty in faults.items() if is_faulty):
        fault = "It must name the call's task." if field == "taskId" else "It must be ASCII that fits an HTTP header."
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid {field} in the push config. {fault}", violations={field: fault})
    check_webhook_url(webhook.url, client)


class PendingPushConfig:
    """It is durable before the agent hears of it, since the agent may post to it before it answers."""

    row: PushConfigRow
    for_agent: Webhook

    def __init__(self, proxy: AgentProxy, request: model.Request, version: str, context: CallContext) -> None:
        self._proxy, self._request, self._version = proxy, request, version
        self._changes, self._configs = context.changes, proxy.agents.push.configs
        self._is_settled = False

    async def __aenter__(self) -> None:
        proxy, request, most = self._proxy, self._request, self._proxy.agents.limits.push_configs
        webhook, task_id = _webhook_of(request), model.task_named_by(request)
        others = await _locked_configs(proxy, task_id, self._changes) if task_id else {}
        self._replaced = others.pop(webhook.id or task_id, None)
        if len(others) >= most:
            raise over_limit("The number of this task's push configs", "push_configs", most)
        self.row, self.for_agent = self._configs.new(
            webhook,
            proxy.principal,
            proxy.agent_uid,
            task_id=task_id,
            context_id=request.message.context_id if isinstance(request, model.SendMessageRequest) else "",
            version=self._version,
            replaces=self._replaced,
        )
        self._changes.add(self.row)
        await self._changes.commit()

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if self._is_settled or not isinstance(error, Refusal):
            return
        # A message that failed may have begun work, of which only its events can tell the caller.
        if isinstance(self._request, model.SendMessageRequest) and error.reason in _MAY_HAVE_ARRIVED:
            return
        self._changes.abandon()
        current = await self._locked_row()
        if current and (current.sealed, current.task_id) == (self.row.sealed, self.row.task_id):
            self._changes.add(msgspec.structs.replace(self._replaced or current.deleted()))
        await self._changes.commit()

    def put_into(self, request: model.Request) -> model.Request:
        if not (isinstance(request, model.SendMessageRequest) and request.configuration):
            raise TypeError("only a message carries a config")
        configuration = msgspec.structs.replace(request.configuration, task_push_notification_config=self.for_agent)
        return msgspec.structs.replace(request, configuration=configuration)

    async def settle(self, task_id: str, agent_config_id: str = "") -> None:
        """The agent has taken it, and may have said for which task and under which id."""
        if self._is_settled:
            return
        self._is_settled = True
        await self._changes.commit()  # An event takes a config's lock before an owner's, so those are let go first.
        if current := await self._locked_row():
            ids = {"task_id": current.task_id or task_id, "agent_config_id": agent_config_id or current.agent_config_id}
            if (settled := msgspec.structs.replace(current, **ids)) != current:
                self._changes.add(settled)
        await self._changes.commit()

    async def _locked_row(self) -> PushConfigRow | None:
        await self._changes.lock([lookup_of(PushConfigRow, self.row.id)])
        return await self._configs.live(self.row.id)


async def create(proxy: AgentProxy, webhook: Webhook, version: str, context: CallContext) -> Webhook:
    config = PendingPushConfig(proxy, webhook, version, context)
    async with config:
        taken = await proxy.ask(CREATE_CONFIG, config.for_agent, context.decision_id, context.changes)
        await config.settle(webhook.task_id, taken.id if isinstance(taken, Webhook) else "")
    return _shown(proxy, config.row)


async def get(proxy: AgentProxy, request: model.GetTaskPushNotificationConfigRequest) -> Webhook:
    rows = await _by_name(proxy, request.task_id)
    row = rows.get(request.id or request.task_id) or (None if request.id else next(iter(rows.values()), None))
    if row is None:
        raise task_not_found("no such push config")
    return _shown(proxy, row)


async def list_all(
    proxy: AgentProxy, request: model.ListTaskPushNotificationConfigsRequest
) -> model.ListTaskPushNotificationConfigsResponse:
    """A page token is the id of the page's first config."""
    rows = await _by_name(proxy, request.task_id)
    names = sorted(name for name in rows if name >= request.page_token)
    size = request.page_size or len(names)
    configs = [_shown(proxy, rows[name]) for name in names[:size]]
    return model.ListTaskPushNotificationConfigsResponse(configs, names[size] if size < len(names) else "")


async def delete(
    proxy: AgentProxy, request: model.DeleteTaskPushNotificationConfigRequest, context: CallContext
) -> model.Empty:
    if row := (await _locked_configs(proxy, request.task_id, context.changes)).get(request.id):
        context.changes.add(row.deleted())
        await context.changes.commit()
        # Nothing more is delivered, whatever the agent makes of this.
        with suppress(Refusal):
            for_agent = msgspec.structs.replace(request, id=row.agent_config_id)
            await proxy.ask(DELETE_CONFIG, for_agent, context.decision_id, context.changes)
    return model.Empty()


async def _locked_configs(proxy: AgentProxy, task_id: str, changes: Transaction) -> dict[str, PushConfigRow]:
    """Until the next commit, none of them changes and none is added."""
    await changes.lock([lookup_of(PushConfigRow, proxy.agent_uid, task_id)])
    await changes.lock(lookup_of(PushConfigRow, row.id) for row in (await _by_name(proxy, task_id)).values())
    return await _by_name(proxy, task_id)


async def _by_name(proxy: AgentProxy, task_id: str) -> dict[str, PushConfigRow]:
    return {row.name: row for row in await proxy.agents.push.configs.of_task(proxy.principal, proxy.agent_uid, task_id)}


def _shown(proxy: AgentProxy, row: PushConfigRow) -> Webhook:
    """Without `credentials`, which can be set and never read."""
    webhook = proxy.agents.push.configs.webhook_of(row)
    if webhook is None:
        raise task_not_found("no such push config")
    login = webhook.authentication and model.AuthenticationInfo(webhook.authentication.scheme)
    return msgspec.structs.replace(webhook, authentication=login)


def _webhook_of(request: model.Request) -> Webhook:
    if webhook := model.webhook_in(request):
        return webhook
    raise TypeError("this request has no push config")


def _fits_a_header(text: str) -> bool:
    return len(text) <= _MAX_CHARACTERS and text.isascii() and text.isprintable()

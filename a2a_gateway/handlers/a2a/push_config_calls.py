"""The four A2A operations on push configs, and the push config that a message may carry."""

import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from a2a_gateway.config.fields import HTTP_TOKEN
from a2a_gateway.config.trust_callers import CallerLimits
from a2a_gateway.config.webhooks import is_listed
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.a2a.agent_proxy import UPSTREAM_FAILURES, AgentProxy
from a2a_gateway.handlers.a2a.request import A2aRequest
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import CREATE_CONFIG, DELETE_CONFIG
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.errors import task_not_found
from a2a_gateway.upstream.push.configs import PushConfigRow, PushConfigStore, Webhook

_MAX_CHARACTERS = 8192  # The longest URL or credential. It is about what servers accept in a header.
_MAY_HAVE_ARRIVED = (*UPSTREAM_FAILURES, Reason.INVALID_AGENT_RESPONSE)


def check_webhook_url(url: str, client: CallerLimits) -> None:
    """Refuse a webhook URL that is not on the client's allow-list."""
    if len(url) > _MAX_CHARACTERS or not is_listed(url, client.webhooks):
        message = "The webhook's URL is not among those that an admin has allowed for this client."
        raise Refusal(Reason.WEBHOOK_NOT_ALLOWED, message, cause="not among the client's webhooks")


def check_new_config(request: model.Request, client: CallerLimits) -> None:
    """Refuse a push config that names the wrong task, cannot be sent in headers, or has a URL not allowed."""
    webhook, task_id = _webhook_of(request), model.task_named_by(request)
    auth = webhook.authentication or model.AuthenticationInfo()
    faults = {
        "taskId": webhook.task_id not in ("", task_id) or (webhook is request and not task_id),
        "token": not _fits_a_header(webhook.token),
        "authentication.scheme": not re.fullmatch(HTTP_TOKEN, auth.scheme or "Bearer") or len(auth.scheme) > 64,
        "authentication.credentials": not _fits_a_header(auth.credentials),
    }
    for field in (field for field, is_faulty in faults.items() if is_faulty):
        fault = "It must name the call's task." if field == "taskId" else "It must be ASCII that fits an HTTP header."
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid {field} in the push config. {fault}", violations={field: fault})
    check_webhook_url(webhook.url, client)


@dataclass(repr=False)  # The request contains the webhook's credentials.
class PendingPushConfig:
    """A new push config that the agent has yet to accept. It is rolled back if the agent refuses it.

    It is durable before the agent hears of it, because the agent may post an event before it responds.
    """

    _configs: PushConfigStore
    _proxy: AgentProxy
    _request: model.Request
    _version: str
    _changes: Transaction
    _max_configs: int
    _is_confirmed: bool = False

    async def __aenter__(self) -> None:
        proxy, request = self._proxy, self._request
        webhook, task_id = _webhook_of(request), model.task_named_by(request)
        others = await _locked_configs(self._configs, proxy, task_id, self._changes) if task_id else {}
        self._replaced = others.pop(webhook.id or task_id, None)
        if len(others) >= self._max_configs:
            raise over_limit("The number of this task's push configs", "push_configs", self._max_configs)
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

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._is_confirmed or not isinstance(error, Refusal):
            return
        # A failed message may still have started a task, and only its push events can tell the caller.
        if isinstance(self._request, model.SendMessageRequest) and error.reason in _MAY_HAVE_ARRIVED:
            return
        self._changes.abandon()
        current = await self._locked_row()
        if current and (current.sealed, current.task_id) == (self.row.sealed, self.row.task_id):
            self._changes.add(msgspec.structs.replace(self._replaced or current.deleted()))
        await self._changes.commit()

    def put_into(self, request: model.Request) -> model.Request:
        """Return the message request with the gateway's relay config in place of the caller's."""
        if not (isinstance(request, model.SendMessageRequest) and request.configuration):
            raise TypeError("only a message carries a config")
        configuration = msgspec.structs.replace(request.configuration, task_push_notification_config=self.for_agent)
        return msgspec.structs.replace(request, configuration=configuration)

    async def confirm(self, task_id: str, agent_config_id: str = "") -> None:
        """Record that the agent accepted the config, with the task id and the config id that it gave."""
        if self._is_confirmed:
            return
        self._is_confirmed = True
        await self._changes.commit()  # An event locks a config before an owner, so release the owners first.
        if current := await self._locked_row():
            ids = {"task_id": current.task_id or task_id, "agent_config_id": agent_config_id or current.agent_config_id}
            if (confirmed := msgspec.structs.replace(current, **ids)) != current:
                self._changes.add(confirmed)
        await self._changes.commit()

    async def _locked_row(self) -> PushConfigRow | None:
        await self._changes.lock([lookup_of(PushConfigRow, self.row.id)])
        return await self._configs.live(self.row.id)


@dataclass(frozen=True)
class PushConfigHandler:
    """The push config handler creates, gets, lists and deletes a task's push configs."""

    _configs: PushConfigStore
    _max_configs: int
    """The most configs that one task may have."""

    def pending(self, proxy: AgentProxy, request: A2aRequest, context: CallContext) -> PendingPushConfig:
        """Return the config that the request creates. It is stored when its `async with` block is entered."""
        params, version = request.params, request.version
        return PendingPushConfig(self._configs, proxy, params, version, context.changes, self._max_configs)

    async def perform(self, proxy: AgentProxy, request: A2aRequest, context: CallContext) -> model.Reply:
        match params := request.params:
            case model.TaskPushNotificationConfig():
                async with (config := self.pending(proxy, request, context)):
                    created = await proxy.ask(CREATE_CONFIG, config.for_agent, context)
                    await config.confirm(params.task_id, created.id if isinstance(created, Webhook) else "")
                return self._redacted(config.row)
            case model.GetTaskPushNotificationConfigRequest():
                rows = await _by_name(self._configs, proxy, params.task_id)
                default = None if params.id else next(iter(rows.values()), None)
                return self._redacted(rows.get(params.id or params.task_id, default))
            case model.ListTaskPushNotificationConfigsRequest():
                rows = await _by_name(self._configs, proxy, params.task_id)
                names = sorted(name for name in rows if name >= params.page_token)  # The token is a page's first id.
                size = params.page_size or len(names)
                configs = [self._redacted(rows[name]) for name in names[:size]]
                return model.ListTaskPushNotificationConfigsResponse(configs, names[size] if size < len(names) else "")
            case model.DeleteTaskPushNotificationConfigRequest():
                rows = await _locked_configs(self._configs, proxy, params.task_id, context.changes)
                if row := rows.get(params.id):
                    context.changes.add(row.deleted())
                    await context.changes.commit()
                    with suppress(Refusal):  # Nothing more is delivered, whatever the agent answers.
                        await proxy.ask(DELETE_CONFIG, msgspec.structs.replace(params, id=row.agent_config_id), context)
                return model.Empty()
        raise TypeError("this request is not about a push config")

    def _redacted(self, row: PushConfigRow | None) -> Webhook:
        """Return the config without its `credentials`, which can be set but never read. Raises Refusal."""
        if row is None or (webhook := self._configs.webhook_of(row)) is None:
            raise task_not_found("no such push config")
        scheme_only = webhook.authentication and model.AuthenticationInfo(webhook.authentication.scheme)
        return msgspec.structs.replace(webhook, authentication=scheme_only)


async def _locked_configs(
    configs: PushConfigStore, proxy: AgentProxy, task_id: str, changes: Transaction
) -> dict[str, PushConfigRow]:
    """Return a task's configs, locked so that none changes and none is added until the next commit."""
    await changes.lock([lookup_of(PushConfigRow, proxy.agent_uid, task_id)])
    await changes.lock(lookup_of(PushConfigRow, row.id) for row in (await _by_name(configs, proxy, task_id)).values())
    return await _by_name(configs, proxy, task_id)


async def _by_name(configs: PushConfigStore, proxy: AgentProxy, task_id: str) -> dict[str, PushConfigRow]:
    return {row.name: row for row in await configs.of_task(proxy.principal, proxy.agent_uid, task_id)}


def _webhook_of(request: model.Request) -> Webhook:
    if webhook := model.webhook_in(request):
        return webhook
    raise TypeError("this request has no push config")


def _fits_a_header(text: str) -> bool:
    return len(text) <= _MAX_CHARACTERS and text.isascii() and text.isprintable()

"""The push subscription plays both ends of a push config: the caller that creates it and the agent that posts."""

import httpx

from conformance.client.agent import bearer
from conformance.client.http import build_request
from conformance.client.response import Response
from conformance.errors import CheckFailed, FeatureAbsent, NotRun
from conformance.markers import unique
from conformance.mocks.agent import WORKING, agent_message, status_update
from conformance.mocks.listener import ReceivedRequest
from conformance.protocol.bindings import CREATE_CONFIG
from conformance.protocol.json_values import Json, text_at, value_at
from conformance.suite_run import GRACE_SECONDS, SuiteRun

TOKEN_HEADER = "X-A2A-Notification-Token"  # noqa: S105
_NOT_SUPPORTED = (-32003, -32004, -32601)
"""The JSON-RPC codes of PushNotificationNotSupported, UnsupportedOperation and MethodNotFound."""


def _is_not_supported(response: Response) -> bool:
    return value_at(response.error, "code") in _NOT_SUPPORTED or response.status == httpx.codes.NOT_IMPLEMENTED


def require_allowed(run: SuiteRun, created: Response) -> None:
    """Raise NotRun if the target turns down a config for the suite's webhook, since to refuse a webhook is safe."""
    if not (created.ok or _is_not_supported(created)) and 0 < created.status < httpx.codes.INTERNAL_SERVER_ERROR:
        raise NotRun(f"the target refuses the suite's webhook ({created.summary}): allow {run.mocks.hook_url}")


class PushSubscription:
    """A push subscription is a new task on a mock agent, with a push config that was created through the target."""

    def __init__(self, run: SuiteRun, token: str, url: str | None = None) -> None:
        self._run, self.agent, self.url = run, run.mock(), url or run.webhook()
        self.agent.require("pushNotifications")
        self.credential = run.secrets.keep(unique("credential"))
        self.task = run.new_task(self.agent, token)
        self.upstream_task = list(self.agent.mock.tasks.values())[-1]
        login = {"authentication": {"scheme": "Bearer", "credentials": self.credential}}
        config = {"taskId": self.task["id"], "id": unique("config"), "url": self.url} | login
        self.created = self.agent.call(CREATE_CONFIG, config, token)

    @property
    def upstream_config(self) -> Json:
        """The push config that the mock agent received."""
        return next(iter(self.agent.mock.push_configs.get(self.upstream_task["id"], {}).values()), {})

    @property
    def is_handed_on(self) -> bool:
        """Whether the agent was given the caller's own URL, so that the target takes no part in delivery."""
        return self.upstream_config.get("url") == self.url

    def require_created(self) -> None:
        """End the check unless the target has taken this config, which is for the allowed webhook."""
        if _is_not_supported(self.created):
            raise FeatureAbsent(f"the target takes no push configs: {self.created.summary}")
        require_allowed(self._run, self.created)
        self._run.accepted(self.created, "a push config for the allowed webhook")

    def require_relayed(self) -> None:
        """End the check unless the target has taken the config, and delivers its events itself."""
        self.require_created()
        if self.is_handed_on:
            raise FeatureAbsent("the target delivers no events: it hands the webhook to the agent")

    @property
    def upstream_headers(self) -> dict[str, str]:
        """The headers that authenticate an event with the credentials that the mock agent received."""
        token = self._run.secrets.keep(text_at(self.upstream_config, "token"))
        credentials = self._run.secrets.keep(text_at(self.upstream_config, "authentication", "credentials"))
        return bearer(credentials) | ({TOKEN_HEADER: token} if token else {})

    def post(self, text: str, headers: dict[str, str] | None = None, task: Json | None = None) -> Response:
        """Post an event as the mock agent, by default with the right credentials and for the right task."""
        if not self.created.ok or self.is_handed_on:
            self.require_relayed()
        if not (url := text_at(self.upstream_config, "url")):
            raise CheckFailed(f"the push config never reached the agent: {self.created.summary}")
        task = task or self.upstream_task
        event = status_update(task, WORKING, message=agent_message(task, {"text": text}))
        headers = self.upstream_headers if headers is None else headers
        return self._run.http.send(build_request("POST", url, headers, json=event))

    def delivery_of(self, marker: str, seconds: float = GRACE_SECONDS) -> ReceivedRequest | None:
        deliveries = self._run.mocks.deliveries
        return self._run.poll(lambda: next((each for each in deliveries if marker in each.text), None), seconds)

    def has_stopped(self) -> bool:
        """Whether a new event is refused, or is accepted but not delivered."""
        return not (self.post(marker := unique()).ok and self.delivery_of(marker, 2))

    def expect_delivery(self) -> ReceivedRequest:
        """Expect an event to reach the webhook, and return the delivery."""
        self.require_relayed()
        self._run.accepted(self.post(marker := unique()), "the agent's event")
        if delivery := self.delivery_of(marker):
            return delivery
        raise CheckFailed("an event for the allowed webhook was not delivered")

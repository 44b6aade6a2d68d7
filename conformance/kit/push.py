"""A push config from both ends: the caller who makes it, and the agent that posts to it."""

from conformance.kit.answer import Answer, Json, text_at
from conformance.kit.endpoint import bearer
from conformance.kit.run import GRACE_SECONDS, Run
from conformance.kit.web import build
from conformance.kit.wires import CREATE_CONFIG, unique
from conformance.mocks.agent import WORKING, agent_message, status_update
from conformance.mocks.listener import Arrival
from conformance.outcomes import Failed

TOKEN_HEADER = "X-A2A-Notification-Token"  # noqa: S105


class Subscription:
    def __init__(self, run: Run, token: str, url: str | None = None) -> None:
        self._run, self.agent, self.url = run, run.mock(), url or run.webhook()
        self.agent.require("pushNotifications")
        self.credential = run.secrets.keep(unique("credential"))
        self.task = run.new_task(self.agent, token)
        self.upstream_task = list(self.agent.mock.tasks.values())[-1]
        login = {"authentication": {"scheme": "Bearer", "credentials": self.credential}}
        config = {"taskId": self.task["id"], "id": unique("config"), "url": self.url} | login
        self.created = self.agent.call(CREATE_CONFIG, config, token)

    @property
    def given(self) -> Json:
        """The config as the agent has it."""
        return next(iter(self.agent.mock.push_configs.get(self.upstream_task["id"], {}).values()), {})

    @property
    def given_login(self) -> dict[str, str]:
        token, credentials = text_at(self.given, "token"), text_at(self.given, "authentication", "credentials")
        return bearer(self._run.secrets.keep(credentials)) | (
            {TOKEN_HEADER: self._run.secrets.keep(token)} if token else {}
        )

    def post(self, text: str, login: dict[str, str] | None = None, task: Json | None = None) -> Answer:
        if not (url := text_at(self.given, "url")):
            raise Failed(f"the push config never reached the agent: {self.created.summary}")
        task = task or self.upstream_task
        event = status_update(task, WORKING, message=agent_message(task, {"text": text}))
        return self._run.web.send(build("POST", url, self.given_login if login is None else login, json=event))

    def delivery_of(self, marker: str, seconds: float = GRACE_SECONDS) -> Arrival | None:
        deliveries = self._run.stage.deliveries
        return self._run.soon(lambda: next((each for each in deliveries if marker in each.text), None), seconds)

    def has_stopped(self) -> bool:
        """A new event is refused, or is taken and not delivered."""
        return not (self.post(marker := unique()).ok and self.delivery_of(marker, 2))

    def prove(self) -> Arrival:
        """An event goes all the way."""
        self._run.accepted(self.created, "a push config for the allowed webhook")
        self._run.accepted(self.post(marker := unique()), "the agent's event")
        if delivery := self.delivery_of(marker):
            return delivery
        raise Failed("an event for the allowed webhook was not delivered")

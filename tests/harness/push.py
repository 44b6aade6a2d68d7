from dataclasses import dataclass

from tests.harness.agents import EVERY_CAPABILITY, task
from tests.harness.gateway import Gateway, message, result_of, wait_until

CREATE, DELETE = "CreateTaskPushNotificationConfig", "DeleteTaskPushNotificationConfig"
LOGIN = {"token": "callers-token", "authentication": {"scheme": "Basic", "credentials": "callers-credentials"}}


@dataclass
class Relay:
    """A task with a push config, and the agent's end of it."""

    gateway: Gateway
    task: dict
    given: dict

    def post(self, event=None, token=None, **status):
        update = {
            "taskId": self.task["id"],
            "contextId": self.task["contextId"],
            "status": {"state": "TASK_STATE_WORKING"},
        }
        event = event or {"statusUpdate": update | {"metadata": status}}
        headers = {"Authorization": f"Bearer {self.given['token'] if token is None else token}".strip()}
        return self.gateway.http.post(self.given["url"], headers=headers, json=event)


class Scene:
    def __init__(self, gateway, agent, webhook):
        agent.publish(capabilities=EVERY_CAPABILITY)
        agent.script = lambda call: (
            {"task": task("TASK_STATE_WORKING")} if "message" in call["params"] else call["params"]
        )
        self.gateway, self.agent, self.webhook, self.name = gateway, agent, webhook, gateway.add_agent(agent)
        self.caller = gateway.add_client("--group", "users", "--webhook", webhook.url + "hooks/")

    def create(self, task_id, **fields):
        return self.caller.rpc(
            self.name, CREATE, {"taskId": task_id, "url": self.webhook.url + "hooks/a"} | LOGIN | fields
        )

    def relay(self, made=None, **fields):
        made = made or result_of(self.caller.send(self.name))["task"]
        result_of(self.create(made["id"], **fields))
        return Relay(self.gateway, made, self.agent.calls[-1]["params"])

    def send_with(self, config, **fields):
        params = {"message": message(**fields), "configuration": {"taskPushNotificationConfig": config}}
        return self.caller.rpc(self.name, "SendMessage", params)

    def configs(self, task_id, **params):
        return result_of(self.caller.rpc(self.name, "ListTaskPushNotificationConfigs", {"taskId": task_id} | params))

    def delivered(self):
        return [post.body["statusUpdate"]["metadata"]["n"] for post in self.webhook.posts if post.status == 200]

    def fate_of(self, accepted):
        def records():
            decision = accepted.headers["Decision-Id"]
            return [each for each in self.gateway.audit() if each.get("details", {}).get("decision_id") == decision]

        [record] = wait_until(records)
        return record

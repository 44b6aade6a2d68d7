"""A project of its own, with a planner, a checker and workers."""

from tests.harness.gateway import wait_until
from tests.harness.memory import refused, unique, user


class Team:
    def __init__(self, gateway):
        self.gateway, self.project = gateway, unique("project")
        self.planner, self.checker, self.first, self.second = (user(gateway, self.project) for _ in range(4))

    def new_item(self, **given):
        item = unique("item")
        defined = {"title": "Add tax", "requirement": "Invoices show VAT per line.", "checks": ["tests"]} | given
        event = self.planner.skill("work.define", item=item, **defined)["event"]
        self.checker.skill("work.approve", item=item, event=event)
        return item

    def claim(self, caller, item, **registration):
        """Returns the fence, which is also how the holder's other calls begin."""
        worker = registration.pop("worker", None) or unique("worker")
        caller.skill("workers.register", worker=worker, **registration)
        return {"item": item, "token": caller.skill("work.claim", item=item, worker=worker)["token"]}

    def state_of(self, item):
        return self.checker.skill("work.get", item=item)

    def wait_until_open(self, item):
        wait_until(lambda: self.state_of(item)["state"] == "open")

    def evidence(self, item, check="tests", passed=True):
        return {
            "item": item,
            "check": check,
            "revision": self.state_of(item)["revision"],
            "passed": passed,
            "summary": "Ran.",
        }

    def attest(self, item, *more):
        return self.checker.skill("work.attest", **self.evidence(item, *more))


def refusal(caller, skill, **given):
    return refused(caller.try_skill(skill, **given))

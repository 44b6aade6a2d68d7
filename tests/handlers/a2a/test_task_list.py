import pytest
from starlette.responses import JSONResponse, Response

from tests.harness.agents import task
from tests.harness.gateway import message, reason_of, result_of

DONE, WORKING = "TASK_STATE_COMPLETED", "TASK_STATE_WORKING"
SUPERVISORS = """
permit (principal in Group::"watchers", action == Action::"ReadAnyTask", resource);
permit (principal in Group::"foremen", action in [Action::"ReadAnyTask", Action::"CancelAnyTask"], resource);
permit (principal in Group::"broad", action, resource);
permit (principal in Group::"broad", action in Action::"read", resource is Gateway); // Action::"ReadAnyTask"
"""


class Shelf:
    """An agent's tasks, which the test may change behind the gateway's back."""

    def __init__(self, gateway, agent):
        self.name, self.tasks, agent.script = gateway.add_agent(agent), {}, self._answer

    def add(self, caller, state=DONE, second=None, **fields):
        self.next = task(state, artifacts=[{"artifactId": "a", "parts": [{"text": "x"}]}], history=[message()]) | fields
        if second is not None:
            self.next["status"]["timestamp"] = f"2026-01-01T00:00:{second:02}Z"
        self.tasks[self.next["id"]] = self.next
        return result_of(caller.send(self.name))["task"]["id"]

    def list(self, caller, **params):
        return result_of(caller.rpc(self.name, "ListTasks", params))

    def ids(self, caller, **params):
        return [each["id"] for each in self.list(caller, **params)["tasks"]]

    def _answer(self, call):
        if "message" in call["params"]:
            return {"task": self.next}
        missing = {"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32001}}
        return self.tasks.get(call["params"]["id"]) or JSONResponse(missing)


@pytest.fixture
def shelf(gateway, own_agent):
    return Shelf(gateway, own_agent)


def test_pages_totals_and_tokens_are_the_callers_alone_newest_first(alice, bob, shelf, own_agent):
    made = {second: shelf.add(alice, second=second) for second in (3, 1, 4, 2, 0)}
    theirs = shelf.add(bob, second=2)
    pages = [shelf.list(alice, pageSize=2)]
    while token := pages[-1]["nextPageToken"]:
        assert reason_of(bob.rpc(shelf.name, "ListTasks", {"pageToken": token})) == "INVALID_PARAMS"
        pages.append(shelf.list(alice, pageSize=2, pageToken=token))
    assert [[each["id"] for each in page["tasks"]] for page in pages] == [
        [made[4], made[3]],
        [made[2], made[1]],
        [made[0]],
    ]
    assert {(page["totalSize"], page["pageSize"]) for page in pages} == {(5, 2)}
    assert (shelf.ids(bob), shelf.list(bob)["totalSize"]) == ([theirs], 1)
    assert "ListTasks" not in {call["method"] for call in own_agent.calls}
    for token in ("x", "W10", "é", "A" * 100_000):
        assert reason_of(alice.rpc(shelf.name, "ListTasks", {"pageToken": token})) == "INVALID_PARAMS"


def test_tasks_of_one_moment_are_neither_skipped_nor_repeated(alice, shelf):
    made, seen, token = {shelf.add(alice, second=7) for _ in range(3)}, [], ""
    for _ in made:
        page = shelf.list(alice, pageSize=1, pageToken=token)
        seen, token = [*seen, page["tasks"][0]["id"]], page["nextPageToken"]
    assert (sorted(seen), token) == (sorted(made), "")


def test_filters_and_what_each_task_includes(alice, bob, shelf):
    old, working = shelf.add(alice, second=1, contextId="c"), shelf.add(alice, WORKING, second=5)
    assert (shelf.ids(alice, status=WORKING), shelf.ids(alice, contextId="c")) == ([working], [old])
    assert shelf.ids(alice, statusTimestampAfter="2026-01-01T01:00:05+01:00") == [working]
    assert shelf.list(bob, contextId="c") == shelf.list(bob, contextId="unused")
    assert {"artifacts", "history"} & set(shelf.list(alice)["tasks"][0]) == {"history"}
    listed = alice.rest(shelf.name, "GET", "/tasks", params={"includeArtifacts": "true", "historyLength": 0}).json()
    assert {"artifacts", "history"} & set(listed["tasks"][0]) == {"artifacts"}


def test_a_task_that_changed_or_vanished_unseen_is_listed_as_it_is_now(alice, shelf):
    finishing, vanishing, broken = shelf.add(alice, WORKING, 1), shelf.add(alice, DONE, 2), shelf.add(alice, DONE, 3)
    shelf.tasks[finishing]["status"] = {"state": DONE, "timestamp": "2026-01-01T00:00:09Z"}
    del shelf.tasks[vanishing]
    shelf.tasks[broken] = {"nonsense": 1}
    page = shelf.list(alice, status=DONE)
    assert ([each["id"] for each in page["tasks"]], page["totalSize"]) == ([finishing, broken], 2)
    assert shelf.list(alice, pageSize=1)["totalSize"] == 2

    shelf.tasks[broken] = Response(status_code=503)
    assert shelf.ids(alice) == [finishing, broken]
    shelf.tasks[finishing] = Response(status_code=503)
    assert reason_of(alice.rpc(shelf.name, "ListTasks", {})) == "UPSTREAM_UNAVAILABLE"


def test_a_task_id_that_the_agent_has_reused_shows_nothing_to_its_old_owner(alice, shelf):
    task_id = shelf.add(alice)
    shelf.tasks[task_id] = task(id=task_id, history=[message("another's words")])
    assert reason_of(alice.rpc(shelf.name, "GetTask", {"id": task_id})) == "INVALID_AGENT_RESPONSE"
    assert "words" not in str(shelf.list(alice))


def test_a_page_ends_early_at_the_size_of_a_message(alice, shelf):
    made = [shelf.add(alice, second=second, metadata={"padding": "x" * 900_000}) for second in (3, 2, 1)]
    first = shelf.list(alice)
    assert [each["id"] for each in first["tasks"]] == made[:2]
    assert shelf.ids(alice, pageToken=first["nextPageToken"]) == made[2:]


def test_only_a_rule_that_names_the_right_makes_a_supervisor_and_only_in_its_project(gateway, alice, shelf, own_agent):
    def outcomes(*options):
        caller = gateway.add_client("--group", "users", *options)
        tried = (caller.rpc(shelf.name, method, {"id": task_id}).json() for method in ("GetTask", "CancelTask"))
        return [*("result" in each or reason_of(each) for each in tried), shelf.ids(caller)]

    gateway.apply_rules(SUPERVISORS, "supervisors")
    task_id, missing = shelf.add(alice, WORKING), "TASK_NOT_FOUND"
    assert (
        outcomes("--group", "broad") == outcomes("--group", "foremen", "--project", "other") == [missing, missing, []]
    )
    assert outcomes("--group", "watchers") == [True, missing, [task_id]]
    assert outcomes("--group", "foremen") == [True, True, [task_id]]

    foreman = gateway.add_client("--group", "users", "--group", "foremen")
    record = gateway.record_of(foreman.rpc(shelf.name, "GetTask", {"id": task_id}))
    assert record["details"]["also"] == [["ReadAnyTask", 'Gateway::"gateway"']]
    assert record["result"]["details"] == {"task_owner": alice.uid}
    assert (
        reason_of(foreman.send(shelf.name, taskId=task_id))
        == reason_of(foreman.send(shelf.name, referenceTaskIds=[task_id]))
        == missing
    )
    assert (
        reason_of(gateway.add_client("--group", "foremen").rpc(shelf.name, "GetTask", {"id": task_id}))
        == "POLICY_DENIED"
    )
    assert shelf.ids(alice) == [task_id]

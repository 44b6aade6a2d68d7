import signal

import pytest

from tests.harness.gateway import reason_of, wait_until

PERMIT = 'permit (principal in Group::"readers", action == Action::"records.get", resource);\n'
BROKEN = "permit (principal, action resource);"
FAILING_TEST = '[tests.reads]\nprincipal = "admin"\naction = "ReadAudit"\nexpect = "deny"\n'


@pytest.fixture
def reader(stopped):
    stopped.write_rules(PERMIT)
    return stopped.add_client("--group", "readers")


def may_read(caller):
    return reason_of(caller.try_skill("records.get", collection="c", key="k")) == "RECORD_NOT_FOUND"


def test_a_failed_apply_changes_nothing_and_says_where(stopped, reader):
    before = stopped.start().cli("status", "--json").json["policy"]
    stopped.write_rules(f'forbid (principal == Client::"{reader.name}", action, resource);', "good")
    stopped.write_rules(PERMIT + BROKEN)
    refused = stopped.cli("policy", "apply")
    assert refused.code == 78
    assert "policy/test.cedar:2" in refused.err
    assert f"Revision {before['revision']} stays active" in refused.err
    assert may_read(reader)
    assert stopped.cli("status", "--json").json["policy"] == before | {"files_in_force": False}
    assert "INVALID_POLICY" in [record.get("result", {}).get("reason") for record in stopped.audit()]


def test_sighup_applies_good_files_and_survives_broken_ones(stopped, reader):
    stopped.start().write_rules(BROKEN)
    stopped.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "policy/test.cedar:1" in stopped.log)
    assert may_read(reader)
    stopped.write_rules("")
    stopped.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not may_read(reader))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("policy/typo.cedar", BROKEN, "policy/typo.cedar:1"),
        ("policy/tests/a.toml", FAILING_TEST, 'the test "reads" fails'),
        ("policy/teams/deny.cedar", "forbid (principal, action, resource is Lease);", "would not hold"),
        ("policy/deny.cedar", 'forbid (principal, action, resource == Lease::"a");', 'no Lease can be "a"'),
    ],
)
def test_broken_files_at_start_give_78_and_never_an_older_revision(stopped, reader, name, text, said):
    stopped.start().kill()
    assert stopped.cli("client", "remove", reader.name).code == 0
    (path := stopped.home / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    assert (stopped.exit_code_of_serve(), said in stopped.log) == (78, True)
    path.unlink()
    stopped.start()
    assert reader.ask_for_token().status_code == 401


def test_the_last_admin_cannot_be_shut_out(stopped):
    assert "last admin" in stopped.start().cli("client", "remove", "admin").err
    stopped.write_rules("forbid (principal, action, resource is Gateway);")
    assert "last admin" in stopped.cli("policy", "apply").err
    assert stopped.cli("status").code == 0


def test_a_file_name_that_is_not_text_is_a_mistake_like_any_other(stopped):
    (stopped.home / "policy/two\nlines.cedar").touch()
    assert (stopped.cli("policy", "check").code, "rename it" in stopped.cli("policy", "check").err) == (78, True)


def test_broken_files_of_a_stopped_gateway_prevent_no_removal_but_an_admins(stopped, reader):
    stopped.write_rules(BROKEN)
    assert "NOT removed" in stopped.cli("client", "remove", "admin").err
    assert "have mistakes" in stopped.cli("client", "remove", reader.name).err
    assert [each["client_id"] for each in stopped.cli("client", "list", "--json").json] == ["admin"]

import signal

import pytest

from tests.harness.gateway import reason_of, wait_until

PERMIT = 'permit (principal in Group::"readers", action == Action::"records.get", resource);\n'
BROKEN = "permit (principal, action resource);"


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
    assert f"Revision {before['revision']} stays in force" in refused.err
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


def test_broken_files_at_start_give_78_unless_a_revision_was_applied_before(stopped, reader):
    stopped.write_rules(BROKEN)
    assert stopped.exit_code_of_serve() == 78
    stopped.write_rules(PERMIT)
    stopped.start().kill()
    stopped.write_rules(BROKEN)
    (stopped.home / "policy/trust.toml").unlink()
    stopped.start()
    assert may_read(reader)
    assert "THE POLICY FILES ARE BROKEN" in stopped.log
    assert "not the revision in force" in stopped.cli("status").err


def test_the_last_admin_cannot_be_shut_out(stopped):
    assert "last admin" in stopped.start().cli("client", "remove", "admin").err
    stopped.write_rules("forbid (principal, action, resource is Gateway);")
    assert "last admin" in stopped.cli("policy", "apply").err
    assert stopped.cli("status").code == 0


def test_a_file_name_that_is_not_text_is_a_mistake_like_any_other(stopped):
    (stopped.home / "policy/two\nlines.cedar").touch()
    assert (stopped.cli("policy", "check").code, "rename it" in stopped.cli("policy", "check").err) == (78, True)


def test_a_removal_that_broken_files_prevent_says_so(stopped, reader):
    stopped.write_rules(BROKEN)
    assert "NOT removed" in stopped.cli("client", "remove", reader.name).err

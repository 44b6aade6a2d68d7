"""The checks of the store, the console and accounts leave a target tidy, and do not count against another product."""

import re
from contextlib import ExitStack
from pathlib import Path

from conformance.catalog import all_checks
from conformance.interrupts import InterruptHandler
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner
from conformance.scenarios.admin import AdminApiClient
from conformance.scenarios.store import COLLECTION, StoreClient
from tests.harness.conformance import CheckedReport, checked

ROOT = Path(__file__).parents[2]
CHECKS = [each for each in all_checks() if each.id[:3] in ("ACC", "REC", "WRK", "ADM")]


def test_they_leave_no_record_open_item_connection_or_taint():
    with ExitStack() as stack:
        run = open_run(RunOptions(), stack, InterruptHandler(), strict=False)
        runner = CheckRunner(run, report := CheckedReport("", "", ""), {}, lambda _: None, runs_strict_checks=False)
        for each in CHECKS:
            runner.run_check(each)
        assert report.having("pass") == [each.id for each in CHECKS]
        run.http.sent = 0
        admin, store = AdminApiClient(run), StoreClient.of(run, "records")
        for role in ("second", "outsider"):
            assert store.used_by(role).accepts("a list", "records.list", collection=COLLECTION)["records"] == []
        assert store.accepts("a list", "workers.list")["workers"] == []
        assert (admin.get("work").json["items"], len(admin.get("work?state=done").json["items"])) == ([], 1)
        assert {each["outcome"] for each in admin.get("runs").json["runs"]} == {"interrupted"}
        assert (admin.get("accounts").json["connections"], admin.get("taints").json["taints"]) == ([], [])


def test_they_are_absent_for_another_product(scripted_agent, tmp_path):
    url = scripted_agent.url
    text = "\n".join(f'{key} = "{url}"' for key in ("url", "memory_url", "mcp_url", "admin_api_url"))
    report = checked(tmp_path, text, "ACC REC WRK ADM CRD-21")
    assert report.having("absent") == ["CRD-21", *(each.id for each in CHECKS)]


def test_every_threat_has_a_check_or_a_test_that_exists():
    rows = re.findall(r"^\| [\d, ]+ \|.*\| (.*) \|$", (ROOT / "docs/threat-model.md").read_text(), re.MULTILINE)
    assert (len(rows) > 40, [each for each in rows if not re.search(r"[A-Z]{3}-\d\d|`tests/", each)]) == (True, [])
    assert [path for path in re.findall(r"`(tests/.*?)`", " ".join(rows)) if not (ROOT / path).is_file()] == []

"""`conformance compare` sets saved reports side by side, and exits 1 on a regression."""

import json

import pytest

from conformance.reports import json as json_report
from conformance.results import Cause
from tests.harness.gateway import cli
from tests.harness.reports import ended, failed, report_of

STATES = {
    **{outcome: [ended("TOK-02", outcome)] for outcome in ("pass", "absent", "not_run", "error")},
    "critical": [failed("TOK-02")],
    "low": [failed("TOK-02", severity="low")],
    "accepted": [failed("TOK-02", accepted="planned")],
    "accepted low": [failed("TOK-02", severity="low", accepted="planned")],
    "left out": [],
}


@pytest.fixture
def save(tmp_path):
    def save(name, *results, encoding="utf-8", **more):
        text = json_report.render(report_of(ended("CRD-02", "pass"), *results, **more))
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        *((before, "low", "new failure") for before in ("pass", "absent", "not_run", "error", "left out")),
        *((before, "error", "new error") for before in ("pass", "critical", "not_run", "left out")),
        *(("pass", after, "no longer checked") for after in ("absent", "not_run", "left out")),
        *(("critical", after, "no longer checked") for after in ("not_run", "left out")),
        ("low", "critical", "worse severity"),
        ("accepted low", "accepted", "worse severity"),
        *((state, state, None) for state in STATES),
        *(("critical", after, None) for after in ("pass", "absent", "low", "accepted")),
        *(("accepted", after, None) for after in ("critical", "not_run")),
        ("pass", "accepted", "new failure"),
        ("not_run", "accepted", None),
        ("absent", "not_run", None),
        ("left out", "pass", None),
    ],
)
def test_what_counts_as_a_regression(before, after, kind, save):
    ran = cli("conformance", "compare", save("a", *STATES[before]), save("b", *STATES[after]), "--json")
    found = [(each["kind"], each["id"]) for each in json.loads(ran.out)["regressions"]]
    assert (ran.code, found) == ((1, [(kind, "TOK-02")]) if kind else (0, []))
    assert [each["id"] for each in json.loads(ran.out)["differences"]] == ([] if before == after else ["TOK-02"])


def test_a_new_cause_is_one_regression_and_an_old_one_hides_none(save):
    blocked, causes = ended("TOK-02", "not_run", cause="card"), [Cause("card", "no card", "Serve one.")]
    after = save("b", blocked, causes=causes)
    for before, kinds in (
        (save("a", *STATES["pass"]), ["new cause"]),
        (save("c", *STATES["pass"], causes=causes), ["no longer checked"]),
        (after, []),
    ):
        ran = cli("conformance", "compare", before, after, "--json")
        assert [each["kind"] for each in json.loads(ran.out)["regressions"]] == kinds


def test_the_table_has_a_column_for_each_report_however_it_was_saved(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a", failed("PRO-11"), *STATES["pass"], encoding="utf-16")
    save("b", ended("PRO-11", "pass"), failed("TOK-02", "\x1b[2J\n::error::x"), encoding="utf-8-sig")
    save("c", ended("PRO-11", "pass"), *STATES["pass"])
    ran = cli("conformance", "compare", "a", "b", "c")
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert (ran.code, lines[0], "critical 0 1 0" in lines, "low 1 0 0" in lines) == (1, "a b c", True, True)
    worst, next_worst = lines[lines.index("Differences") + 1 :][:2]
    assert worst.startswith("TOK-02 pass fail critical pass")
    assert next_worst.startswith("PRO-11 fail low pass pass")
    assert lines[-2:] == [r"new failure: TOK-02: \x1b[2J \x3a:error::x", "c has 0 regressions against a."]


def test_a_report_from_before_severities_is_compared_by_its_outcomes(save, tmp_path):
    checks = [{"id": "CRD-02", "outcome": "pass"}, {"id": "TOK-02", "outcome": "fail", "accepted": None, "steps": []}]
    (old := tmp_path / "old").write_text(json.dumps({"target": "", "profile": "", "started": "", "checks": checks}))
    ran = cli("conformance", "compare", old, save("b", *STATES["critical"]))
    assert (ran.code, "not graded" in ran.out, "No check differs" in ran.out) == (0, True, True)
    assert cli("conformance", "compare", old, save("c", *STATES["error"])).code == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:200], "Invalid JSON: EOF"),
        (lambda text: f"Running 2 checks\n{text}", "at line 1 column 1"),
        (lambda text: '{"version": "2.1.0", "runs": []}', "not a JSON report of the suite (target: Field required)"),
        (lambda text: json.dumps(json.loads(text) | {"checks": []}), "checks: List should have at least 1"),
        (lambda text: text.replace('"outcome": "pass"', '"outcome": "ok"'), "checks.0.outcome: Input should be"),
        (lambda text: text.replace("TOK-02", "CRD-02"), "has two results for CRD-02"),
    ],
)
def test_a_file_that_is_no_report_is_named_and_is_not_taken_for_a_regression(change, message, save, tmp_path):
    good = save("good", *STATES["pass"])
    (bad := tmp_path / "bad").write_text(change(good.read_text()))
    ran = cli("conformance", "compare", good, bad)
    assert (ran.code, ran.out, str(bad) in ran.err, message in ran.err) == (78, "", True, True), ran.err


def test_one_report_is_not_enough(save):
    assert cli("conformance", "compare", save("a")).code == 2

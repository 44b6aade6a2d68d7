from tests.scorecard.table import faults, table

REPORT = {
    "severities": {"critical": 0, "high": 1, "medium": 2, "low": 3},
    "counts": {"pass": 10, "fail": 7, "absent": 20, "not_run": 30, "error": 0},
    "causes": [],
    "checks": [{"id": "TOK-01", "outcome": "fail", "reason": "a message without a token was accepted"}],
}


def test_a_row_has_counts_and_nothing_of_what_was_found():
    assert table({"Product 1.0": REPORT}).splitlines() == [
        "| Product | Critical | High | Medium | Low | Failed | Passed | Absent | Not run |",
        "|---|---|---|---|---|---|---|---|---|",
        "| Product 1.0 | 0 | 1 | 2 | 3 | 7 | 10 | 20 | 30 |",
    ]


def test_a_cause_or_an_error_makes_a_run_unfit_for_the_table():
    error = {"id": "NET-01", "outcome": "error", "reason": "the suite failed"}
    broken = REPORT | {"causes": [{"problem": "the login fails"}], "checks": [error]}
    assert (faults(REPORT), faults(broken)) == ([], ["the login fails", "NET-01: the suite failed"])

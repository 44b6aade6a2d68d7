"""The scorecard's table. It has only counts, so it tells nothing of what another vendor's product got wrong."""

from conformance.check_definition import SEVERITIES

_OTHER_OUTCOMES = {"fail": "Failed", "pass": "Passed", "absent": "Absent", "not_run": "Not run"}


def table(reports):
    """`reports` maps a product's name and version to its JSON report."""
    rows = [["Product", *map(str.capitalize, SEVERITIES), *_OTHER_OUTCOMES.values()]]
    for product, report in reports.items():
        failed = report["severities"]
        rows.append(
            [product, *(failed[each] for each in SEVERITIES), *(report["counts"][each] for each in _OTHER_OUTCOMES)]
        )
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def faults(report):
    """What makes a report unfit for the table: a cause that kept checks from running, or an error of the suite."""
    errors = [f"{check['id']}: {check['reason']}" for check in report["checks"] if check["outcome"] == "error"]
    return [cause["problem"] for cause in report["causes"]] + errors

"""The JSON report is for programs, and for `conformance compare`."""

import json

from conformance.reports.findings import findings_in, severity_counts
from conformance.results import Report


def render(report: Report) -> str:
    facts = report.as_json()
    checks = facts.pop("checks")
    summary = {"severities": severity_counts(report), "findings": [each.as_json() for each in findings_in(report)]}
    return json.dumps(facts | summary | {"checks": checks}, indent=2) + "\n"

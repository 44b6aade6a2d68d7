"""The HTML report is one page for an auditor."""

from collections import Counter
from pathlib import Path

import jinja2

from conformance.check_definition import AREAS, TENETS
from conformance.reports import findings
from conformance.reports.curl import curl_command
from conformance.results import OUTCOMES, Report


def render(report: Report) -> str:
    """Return the page, which loads no other resource and runs no script."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters["tally"] = lambda results: Counter(each.outcome for each in results)
    templates.filters |= {"curl": curl_command, "counted": findings.counted}
    areas = {name: [each for each in report.results if each.check.id.startswith(code)] for code, name in AREAS.items()}
    tenets = {number: [each for each in report.results if number in each.check.tenets] for number in TENETS}
    return templates.get_template("report.html").render(
        report=report,
        verdict=findings.verdict(report),
        coverage_warning=findings.coverage_warning(report),
        causes=findings.causes_in(report),
        findings=findings.findings_in(report),
        groups={outcome: findings.by_reason(report, outcome) for outcome in ("error", "not_run", "absent")},
        level_words=findings.LEVEL_WORDS,
        areas={name: results for name, results in areas.items() if results},
        tenets=tenets,
        tenet_names=TENETS,
        outcomes=OUTCOMES,
    )

"""The JUnit report is XML for a CI server."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from conformance.reports.curl import curl_command
from conformance.reports.findings import LEVEL_WORDS, causes_in, counted
from conformance.results import CheckResult, Report, ReportStep


def render(report: Report) -> str:
    """Return the XML. Each cause is a failed case. An accepted failure is skipped, so that it does not fail a build."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="A2A conformance", tests=str(len(report.causes) + len(report.results)))
    for cause, blocked in causes_in(report):
        case = SubElement(suite, "testcase", classname="Causes", name=cause.id, time="0")
        lines = [f"It kept {counted(len(blocked), 'check')} from running.", cause.gain, _request(cause.step)]
        failure = SubElement(case, "failure", message=cause.problem, type=cause.severity or "blocked")
        failure.text = "\n".join(filter(None, [*lines, f"To mend it: {cause.fix}"]))
    for result in report.results:
        check = result.check
        name, seconds = f"{check.id} {check.title}", f"{result.seconds:.3f}"
        case = SubElement(suite, "testcase", classname=check.area, name=name, time=seconds)
        if result.outcome == "error":
            SubElement(case, "error", message=result.reason)
        elif result.outcome == "fail" and not result.accepted:
            SubElement(case, "failure", message=result.reason, type=result.severity).text = _details(result)
        elif result.outcome != "pass":
            why = f"accepted failure ({result.accepted})" if result.accepted else result.outcome
            SubElement(case, "skipped", message=f"{why}: {result.reason}")
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _details(result: CheckResult) -> str:
    grade = f"It is {result.severity}, and {LEVEL_WORDS[result.level]}: {result.check.clause}"
    lines = [grade, result.gain, _request(result.worst_step), f"To mend it: {result.check.mend}"]
    return "\n".join(filter(None, lines))


def _request(step: ReportStep | None) -> str:
    return f"Request: {curl_command(step) or step.request}" if step and step.request else ""

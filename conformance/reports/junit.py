"""The JUnit report is XML for a CI server."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from conformance.results import Report


def render(report: Report) -> str:
    """Return the XML. An accepted failure is reported as skipped, so that it does not fail the build."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="A2A conformance", tests=str(len(report.results)))
    for result in report.results:
        check = result.check
        name, seconds = f"{check.id} {check.title}", f"{result.seconds:.3f}"
        case = SubElement(suite, "testcase", classname=check.area, name=name, time=seconds)
        if result in report.blocking:
            tag = "failure" if result.outcome == "fail" else "error"
            SubElement(case, tag, message=result.reason).text = f"{check.clause}\nTo mend it: {check.mend}"
        elif result.outcome != "pass":
            why = f"accepted failure ({result.accepted})" if result.accepted else result.outcome
            SubElement(case, "skipped", message=f"{why}: {result.reason}")
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'

"""The SARIF report is a SARIF 2.1.0 log, with the members that GitHub's code scanning requires."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from conformance.check_definition import Severity
from conformance.protocol.json_values import Json
from conformance.reports import findings
from conformance.reports.curl import curl_command
from conformance.results import Cause, Report, ReportStep

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# Each severity has a SARIF level, and a score in the range that GitHub shows under the same name.
_GRADES: dict[Severity | None, tuple[str, str | None]] = {
    "critical": ("error", "9.5"),
    "high": ("error", "8.0"),
    "medium": ("warning", "5.5"),
    "low": ("note", "2.0"),
    None: ("error", None),
}


def render(report: Report) -> str:
    """Return the log. It has a result for each cause and each finding, and a rule for each result."""
    uri = _location(report)
    pairs = [_from_cause(cause, len(blocked), uri) for cause, blocked in findings.causes_in(report)]
    pairs += [_from_finding(finding, uri) for finding in findings.findings_in(report)]
    notifications = [
        {"level": level, "message": _message(f"{' '.join(each.check.id for each in group.results)}: {group.reason}")}
        for level, groups in (
            ("error", findings.by_reason(report, "error")),
            ("warning", findings.by_reason(report, "not_run")),
        )
        for group in groups
    ]
    if warning := findings.coverage_warning(report):
        notifications.insert(0, {"level": "warning", "message": _message(warning)})
    is_successful = not (report.causes or report.counts["error"])
    rules = {rule["id"]: rule for rule, _ in pairs}
    run = {
        "tool": {"driver": {"name": "A2A conformance", "rules": list(rules.values())}},
        "invocations": [{"executionSuccessful": is_successful, "toolExecutionNotifications": notifications}],
        "results": [result for _, result in pairs],
        "properties": {"target": report.target, "profile": report.profile, "counts": report.counts},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _from_cause(cause: Cause, blocked: int, uri: str) -> tuple[Json, Json]:
    title = f"A problem keeps checks from running: {cause.id}" if cause.severity is None else cause.problem
    rule = _rule(f"cause/{cause.id}", title, cause.gain or title, cause.fix, cause.severity, [])
    text = f"{cause.problem}\nIt kept {findings.counted(blocked, 'check')} from running."
    return rule, _result(rule, cause.id, text, cause.step, uri)


def _from_finding(finding: findings.Finding, uri: str) -> tuple[Json, Json]:
    worst, check = finding.worst, finding.worst.check
    # GitHub takes the score from the rule alone, so a failure that is less severe than its check has its own rule.
    rule_id = check.shared_id + (f"/{worst.severity}" if worst.severity != check.severity else "")
    advice = f"{check.mend}\nClause: {check.clause}"
    rule = _rule(rule_id, check.shared_title, finding.gain, advice, worst.severity, [check.area])
    lines = [worst.reason, *(f"{each.check.id}: {each.reason}" for each in finding.other_reasons)]
    lines.append(f"It {findings.LEVEL_WORDS[worst.level]}. Failed: {', '.join(finding.ids)}.")
    result = _result(rule, check.shared_id + " accepted" * bool(worst.accepted), "\n".join(lines), finding.step, uri)
    result["properties"] |= {"checks": finding.ids, "severity": worst.severity, "requirement": worst.level}
    accepted = {"kind": "external", "status": "accepted", "justification": worst.accepted}
    return rule, result | {"suppressions": [accepted] if worst.accepted else []}


def _rule(rule_id: str, title: str, gain: str, advice: str, severity: Severity | None, tags: list[str]) -> Json:
    level, score = _GRADES[severity]
    return {
        "id": rule_id,
        "shortDescription": _message(title),
        "fullDescription": _message(gain),
        "help": _message(advice),
        "defaultConfiguration": {"level": level},
        "properties": {"tags": ["security", *tags], "security-severity": score} if score else {"tags": tags},
    }


def _result(rule: Json, identity: str, text: str, step: ReportStep | None, uri: str) -> Json:
    region = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 2}
    evidence: dict[str, Any] = {}
    if step and step.request:
        evidence = {"request": step.request, "response": step.response, "command": curl_command(step) or None}
        text += f"\nRequest: {step.request.splitlines()[0]}\nAnswer: {step.response.splitlines()[0]}"
    # The fingerprint omits the reason, whose task ids and ports differ in every run.
    fingerprint = hashlib.sha256(f"{uri} {identity}".encode()).hexdigest()[:32]
    return {
        "ruleId": rule["id"],
        "level": rule["defaultConfiguration"]["level"],
        "message": _message(text),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": f"{fingerprint}:1"},
        "suppressions": [],
        "properties": evidence,
    }


def _location(report: Report) -> str:
    """Return a relative URI for the target, because GitHub refuses a log that has an http URL as a location."""
    if report.target_file is None:
        parts = urlsplit(report.target)
        return quote(f"{parts.netloc}{parts.path}".rstrip("/"), errors="replace")
    file, here = report.target_file.resolve(), Path.cwd().resolve()
    return quote(file.relative_to(here).as_posix() if file.is_relative_to(here) else file.name, errors="replace")


def _message(text: str) -> Json:
    """Return a message in which nothing is an embedded link (§3.11.6) or a placeholder (§3.11.5)."""
    return {"text": re.sub(r"[][\\]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}

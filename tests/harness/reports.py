"""These functions make conformance reports from the real checks and given outcomes, without a run."""

from conformance.catalog import all_checks
from conformance.results import CheckResult, Report, ReportStep

CHECKS = {check.id: check for check in all_checks()}
ORIGIN = "https://agent.example"


def step(problem, severity=None, expected="is refused", gain=""):
    request = 'POST /\nhost: agent.example\nauthorization: Bearer [redacted]\ncontent-length: 9\n\n{"id": 1}'
    return ReportStep("a call", expected, problem, request, f"HTTP 200\n\n{problem}", severity, None, gain, ORIGIN)


def failed(check_id, reason="a call was accepted", severity=None, expected="is refused", **more):
    gain = "" if severity == "low" else CHECKS[check_id].gain
    return CheckResult(CHECKS[check_id], "fail", reason, (step(reason, severity, expected, gain),), **more)


def ended(check_id, outcome, reason="", **more):
    return CheckResult(CHECKS[check_id], outcome, reason, **more)


def report_of(*results, **more):
    return Report(f"{ORIGIN}/", "baseline", "2026-01-01 00:00:00 UTC", results=list(results), **more)

"""This module clears a test client's taint, which otherwise lasts across checks and runs."""

from collections.abc import Callable

from conformance.client.response import Response
from conformance.suite_run import SuiteRun
from conformance.target import Role


def start_untainted(run: SuiteRun, sensitive_call: Callable[[], Response], role: Role = "exposed") -> None:
    """Expect the sensitive call to succeed, and clear the client's taint first if the call is refused.

    Otherwise an old taint could cause the refusal that the check is looking for.
    """
    if not (response := sensitive_call()).ok:
        run.operator("clear_taint", client=run.oauth.client(role).id)
        response = sensitive_call()
    run.accepted(response, "the sensitive call, before anything untrusted is read")

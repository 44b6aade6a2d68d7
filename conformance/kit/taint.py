"""The client `exposed` keeps its taint from check to check, and from run to run."""

from collections.abc import Callable

from conformance.kit.answer import Answer
from conformance.kit.run import Run
from conformance.target import Role


def start_clean(run: Run, sensitive_call: Callable[[], Answer], role: Role = "exposed") -> None:
    """Or else an older taint would cause the refusal that the check is to earn."""
    if not (answer := sensitive_call()).ok:
        run.operator("clear_taint", client=run.oauth.client(role).id)
        answer = sensitive_call()
    run.accepted(answer, "the sensitive call, before anything untrusted is read")

"""The target's audit log, as the operator's command prints it."""

from collections.abc import Sequence

from conformance.kit.answer import Answer, Json, dig, object_at, parsed
from conformance.kit.run import GRACE_SECONDS, Run
from conformance.outcomes import Failed


def decision_id(run: Run, answer: Answer) -> str:
    header = run.target.audit.decision_header
    if found := answer.headers.get(header):
        return str(found)
    raise Failed(f"an answer has no {header} header, so it cannot be matched with a record")


def read_lines(run: Run, naming: Sequence[str] = ()) -> list[str]:
    """It waits a little for those that name these texts."""
    printed = run.soon(lambda: run.operator("audit"), GRACE_SECONDS, lambda text: all(each in text for each in naming))
    return [line for line in printed.split("\n") if line]


def records_of(run: Run, answers: Sequence[Answer]) -> list[Json]:
    """The first record of each, which is empty if there is none."""
    ids = [decision_id(run, answer) for answer in answers]
    lines = read_lines(run, ids)
    return [object_at(parsed(next((line for line in lines if each in line), ""))) for each in ids]


def field_of(run: Run, record: Json, name: str) -> str:
    value = dig(record, *getattr(run.target.audit, name).split("."))
    return str(value) if value else ""

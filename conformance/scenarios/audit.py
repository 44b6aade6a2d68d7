"""These functions read the target's audit log through the operator's `audit` command."""

from collections.abc import Sequence

from conformance.client.response import Response
from conformance.errors import CheckFailed
from conformance.protocol.json_values import Json, object_at, parse_json, value_at
from conformance.scenarios.conventions import require_named
from conformance.suite_run import GRACE_SECONDS, SuiteRun


def decision_id(run: SuiteRun, response: Response) -> str:
    header = run.target.audit.decision_header
    if found := response.headers.get(header):
        return str(found)
    require_named(run.target.audit, "decision_header", f"an answer has no {header} header")
    raise CheckFailed(f"an answer has no {header} header, so it cannot be matched with a record")


def read_lines(run: SuiteRun, naming: Sequence[str] = ()) -> list[str]:
    """Return the log's lines, after waiting briefly for each text in `naming` to appear."""
    printed = run.poll(lambda: run.operator("audit"), GRACE_SECONDS, lambda text: all(each in text for each in naming))
    return [line for line in printed.split("\n") if line]


def records_of(run: SuiteRun, responses: Sequence[Response]) -> list[Json]:
    """Return the first audit record of each response, or an empty object where there is none."""
    ids = [decision_id(run, response) for response in responses]
    lines = read_lines(run, ids)
    return [object_at(parse_json(next((line for line in lines if each in line), ""))) for each in ids]


def field_of(run: SuiteRun, record: Json, name: str) -> str:
    """Return a field of a record as text. The target file's [audit] says where the record has that field."""
    value = value_at(record, *getattr(run.target.audit, name).split("."))
    if record and not value:
        require_named(run.target.audit, name, f"a record has no `{getattr(run.target.audit, name)}`")
    return str(value) if value else ""

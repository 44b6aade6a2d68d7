"""The process's log on stderr, as text or as one JSON object a line."""

import json
import logging
import time
import traceback

from a2a_gateway._lib.text import printable, timestamp
from a2a_gateway.config.settings import LogFormat
from a2a_gateway.telemetry.observation import current_observation


class TextLogFormatter(logging.Formatter):
    """A formatter that writes a log record as text, with control characters escaped."""

    converter = time.gmtime  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")

    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that nothing inside a message can pass for a record of its own.
        line = printable(super().format(record), keep="\n").replace("\n", "\n    ")
        if facts := getattr(record, "facts", None):
            line += "".join(f" {name}={printable(str(value))}" for name, value in (_request_ids() | facts).items())
        return line


class JsonLogFormatter(logging.Formatter):
    """A formatter that writes a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_request_ids(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line |= {"exception": type(error).__name__, "stack": _stack_of(error)}
        return json.dumps(line, separators=(",", ":"))  # In ASCII, so that no reader finds a line break in it.


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter() if log_format == "json" else TextLogFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(log_format == "json")
    logging.getLogger("a2a_gateway").setLevel(logging.INFO)


def _request_ids() -> dict[str, str]:
    if (request := current_observation()) is None:
        return {}
    ids = {"decision_id": request.decision_id, "trace_id": request.trace_id}
    return {name: value for name, value in ids.items() if value}


def _stack_of(error: BaseException | None) -> str:
    """Return the tracebacks of an error and its causes, without their messages, which may quote content or a token."""
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\n".join("".join(traceback.format_tb(each.__traceback__)) + type(each).__name__ for each in reversed(chain))

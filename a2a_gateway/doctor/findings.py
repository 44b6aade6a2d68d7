"""What a check yields. A warning or a problem cannot be made without its fix."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from a2a_gateway._lib.text import timestamp, to_the_second
from a2a_gateway.config.settings import DAY
from a2a_gateway.errors import ConfigError, GatewayError

# Time enough to renew by hand, and less than ACME clients leave, so that a renewal which works draws no warning.
EXPIRY_NOTICE_SECONDS = 21 * DAY


@dataclass(frozen=True)
class DoctorFinding:
    state: Literal["ok", "warning", "problem", "skipped"]
    subject: str
    found: str
    """For a check that was skipped, why."""
    fix: str | None = None
    command: str | None = None
    """For a shell, where the fix comes down to one."""


def ok(subject: str, found: str) -> DoctorFinding:
    return DoctorFinding("ok", subject, found)


def skipped(subject: str, why: str) -> DoctorFinding:
    return DoctorFinding("skipped", subject, why)


def warning(subject: str, found: str, fix: str, command: str | None = None) -> DoctorFinding:
    return DoctorFinding("warning", subject, found, fix, command)


def problem(subject: str, found: str, fix: str, command: str | None = None) -> DoctorFinding:
    return DoctorFinding("problem", subject, found, fix, command)


def mistakes(error: ConfigError) -> Iterator[DoctorFinding]:
    for each in error.problems:
        place = each.file if each.line is None else f"{each.file}:{each.line}"
        yield problem(place, each.message, each.fix or f"correct {place}")


def unreadable(subject: str, error: OSError, fix: str) -> DoctorFinding:
    if isinstance(error, PermissionError):
        fix = "run doctor as the gateway's user; if this is that user, give it access with chown or chmod"
    return problem(subject, f"cannot be read: {error.strerror}", fix)


def unfinished(subject: str, error: Exception) -> DoctorFinding:
    if isinstance(error, OSError) and error.filename:
        return unreadable(str(error.filename), error, "restore it from a backup")
    # The text of an error that nobody foresaw could quote a secret.
    cause = str(error) if isinstance(error, GatewayError) else type(error).__name__
    return problem(
        subject, f"the check could not be finished: {cause}", "mend the other problems, and run doctor again"
    )


def shell(*words: object) -> str:
    return shlex.join(map(str, words))


def moment(seconds: float) -> str:
    return to_the_second(timestamp(seconds))

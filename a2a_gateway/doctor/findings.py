"""The findings that checks yield. A warning or a problem always comes with its fix."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from a2a_gateway._lib.text import timestamp, to_the_second
from a2a_gateway.config.settings import DAY
from a2a_gateway.errors import ConfigError, GatewayError

# This leaves time to renew by hand. ACME clients renew earlier, so a working renewal causes no warning.
EXPIRY_NOTICE_SECONDS = 21 * DAY


@dataclass(frozen=True)
class DoctorFinding:
    """One result of a doctor check."""

    state: Literal["ok", "warning", "problem", "skipped"]
    subject: str
    found: str
    """What the check found, or why it was skipped."""
    fix: str | None = None
    command: str | None = None
    """A shell command that performs the fix, if there is one."""


def ok(subject: str, found: str) -> DoctorFinding:
    return DoctorFinding("ok", subject, found)


def skipped(subject: str, why: str) -> DoctorFinding:
    return DoctorFinding("skipped", subject, why)


def warning(subject: str, found: str, fix: str, command: str | None = None) -> DoctorFinding:
    return DoctorFinding("warning", subject, found, fix, command)


def problem(subject: str, found: str, fix: str, command: str | None = None) -> DoctorFinding:
    return DoctorFinding("problem", subject, found, fix, command)


def mistakes(error: ConfigError) -> Iterator[DoctorFinding]:
    """Yields a problem for each mistake in a configuration file."""
    for each in error.problems:
        place = each.file if each.line is None else f"{each.file}:{each.line}"
        yield problem(place, each.message, each.fix or f"correct {place}")


def unreadable(subject: str, error: OSError, fix: str) -> DoctorFinding:
    if isinstance(error, PermissionError):
        fix = "run doctor as the gateway's user; if this is that user, give it access with chown or chmod"
    return problem(subject, f"cannot be read: {error.strerror}", fix)


def unfinished(subject: str, error: Exception) -> DoctorFinding:
    """Returns the problem for a check that raised an error."""
    if isinstance(error, OSError) and error.filename:
        return unreadable(str(error.filename), error, "restore it from a backup")
    # The text of an unexpected error could quote a secret.
    cause = str(error) if isinstance(error, GatewayError) else type(error).__name__
    fix = "mend the other problems, and run doctor again"
    return problem(subject, f"the check could not be finished: {cause}", fix)


def shell(*words: object) -> str:
    return shlex.join(map(str, words))


def format_time(seconds: float) -> str:
    return to_the_second(timestamp(seconds))

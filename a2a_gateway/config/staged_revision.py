"""A staged revision lets a command apply its own change while the policy files contain an unapplied draft.

It is a file and not part of a request, so that only those who can write to policy/ choose what becomes active.
"""

import stat
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from a2a_gateway._lib.files import replace_file
from a2a_gateway.config.home import Home, PolicyFiles
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import ConfigError, Problem

STAGED_FILE = "policy/.staged.json"


class _StagedRevision(msgspec.Struct):
    """A staged revision is the files of a revision, with the id of the revision that it was made from."""

    base: str
    files: PolicyFiles


@contextmanager
def staging(home: Home, base: str, files: PolicyFiles) -> Iterator[None]:
    """Write a staged revision for the duration of the context."""
    trust, path = home.root / TRUST_FILE, home.root / STAGED_FILE
    mode = stat.S_IMODE(trust.stat().st_mode) if trust.exists() else 0o644
    replace_file(path, msgspec.json.encode(_StagedRevision(base, files)), mode)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def read_staged(home: Home, active_id: str) -> PolicyFiles:
    """Return the staged revision's files. Raises ConfigError unless it was made from the active revision."""
    try:
        staged = msgspec.json.decode(home.read_text(STAGED_FILE), type=_StagedRevision)
    except msgspec.DecodeError:
        raise ConfigError(Problem(STAGED_FILE, "it is not a staged revision")) from None
    if staged.base != active_id:
        raise ConfigError(Problem(STAGED_FILE, f"it was made from revision {staged.base}, which is no longer active"))
    return staged.files

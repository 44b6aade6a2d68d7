"""A revision that a command has prepared beside the policy files, which hold a draft that is to stay unapplied.

It is a file, and no part of a request, so that only those who can write policy/ choose what is put in force.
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
    """The files of a revision, and the id of the one that it was made from."""

    base: str
    files: PolicyFiles


@contextmanager
def staging(home: Home, base: str, files: PolicyFiles) -> Iterator[None]:
    trust, path = home.root / TRUST_FILE, home.root / STAGED_FILE
    mode = stat.S_IMODE(trust.stat().st_mode) if trust.exists() else 0o644
    replace_file(path, msgspec.json.encode(_StagedRevision(base, files)), mode)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def read_staged(home: Home, in_force: str) -> PolicyFiles:
    try:
        staged = msgspec.json.decode(home.read_text(STAGED_FILE), type=_StagedRevision)
    except msgspec.DecodeError:
        raise ConfigError(Problem(STAGED_FILE, "it is not a staged revision")) from None
    if staged.base != in_force:
        raise ConfigError(Problem(STAGED_FILE, f"it was made from revision {staged.base}, which is no longer in force"))
    return staged.files

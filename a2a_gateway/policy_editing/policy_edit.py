"""A command's own change to the policy. It is saved in the files and put in force, and no draft goes with it."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property

from a2a_gateway._lib.files import replace_text
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.analysis.misspellings import misspelt_names
from a2a_gateway.analysis.policy_tests import require_passing_tests
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.credentials import read_credential
from a2a_gateway.config.home import POLICY_TESTS, Home, PolicyFiles, is_policy_file
from a2a_gateway.config.staged_revision import staging
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import ConfigError, GatewayError
from a2a_gateway.revision.build import build_revision, revision_id
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.folder import DataFolder

_MOST_REVISIONS = 200  # All that the admin API lists.


class PolicyEdit:
    """One change, made twice: to the revision in force, and to the files, which may hold someone's draft.

    Where no gateway says what is in force, the files stand for that too.
    """

    def __init__(self, home: Home) -> None:
        self._home, self._session, self._failure = home, None, None
        self._saved, self.unreadable = _read_what_can_be(home)
        self.base = dict(self._saved)
        """The files that the change starts from."""
        if DataFolder(home.data).is_in_use():
            try:
                session = AdminClient(home, read_credential(home))  # Now, since the edit may replace the admin's key.
                self.base, self._session = session.admin("GET", "policy/files")["files"], session
            except GatewayError as error:
                self._failure = error
        self.files, self.on_disk = dict(self.base), dict(self._saved)
        """With the change: what is to be in force, and what is to be in the files."""

    @property
    def is_live(self) -> bool:
        return self._session is not None

    @cached_property
    def before(self) -> Revision:
        if not self.is_live:
            self.require_readable(*self.unreadable)
        return build_revision(self.base)

    def history(self) -> Iterator[PolicyFiles]:
        """The files of the latest revisions, newest first. Only a running gateway can tell them."""
        if session := self._session:
            for each in session.admin("GET", "policy/history", params={"limit": _MOST_REVISIONS})["revisions"]:
                yield session.admin("GET", "policy/revision", params={"id": each["id"]})["files"]

    def require_readable(self, *names: str) -> None:
        if errors := [self.unreadable[name] for name in names if name in self.unreadable]:
            raise ConfigError(*(problem for error in errors for problem in error.problems))

    def replace(self, is_replaced: Callable[[str], bool], files: PolicyFiles) -> None:
        """For a change to whole files, which needs the gateway, and which the caller writes itself."""
        if self._failure:
            raise self._failure
        self.files, self.on_disk = (
            {name: text for name, text in each.items() if not is_replaced(name)} | files
            for each in (self.files, self.on_disk)
        )
        self.unreadable = {
            name: error for name, error in self.unreadable.items() if not is_policy_file(name) or not is_replaced(name)
        }

    def check(self) -> Revision:
        """The revision that is to be in force. Raises ConfigError if it could not be."""
        if not self.is_live:
            self.require_readable(*self.unreadable)
        revision = build_revision(self.files)
        revision.require_an_admin()
        if misspelt := misspelt_names(revision):
            # Files that are not in force yet may name callers that are still to be added.
            known = {each.message for each in misspelt_names(self.before)}
            if new := [each for each in misspelt if each.message not in known]:
                raise ConfigError(*new)
        try:
            require_passing_tests(revision)
        except ConfigError as error:
            return self._with_mended_tests(revision, {problem.file for problem in error.problems})
        return revision

    def _with_mended_tests(self, revision: Revision, failing: set[str]) -> Revision:
        """A test that was edited to expect this change cannot be applied before it, and gives nobody a right."""
        if mended := sorted(name for name in failing if self.on_disk.get(name) != self.files[name]):
            files = {name: text for name, text in self.files.items() if name not in mended}
            files |= {name: self.on_disk[name] for name in mended if name in self.on_disk}
            with suppress(ConfigError):
                require_passing_tests(tested := build_revision(files), self.before)
                self.files = files
                output.say(f"The change needs the edited tests in {', '.join(mended)}, so they go with it.")
                return tested
        require_passing_tests(revision, self.before)
        return revision

    def save(self) -> Revision:
        revision = self.check()
        self.write()
        return revision

    def write(self) -> None:
        """Without a check."""
        changed = [name for name, text in self.on_disk.items() if text != self._saved.get(name)]
        self.require_readable(*changed)
        # trust.toml last: after a crash it never names a file that is missing, nor frees a name that has grants.
        for name in sorted(changed, key=lambda name: name == TRUST_FILE):
            (self._home.root / name).parent.mkdir(parents=True, exist_ok=True)
            replace_text(self._home.root / name, self.on_disk[name])
        self._saved = dict(self.on_disk)

    def apply(self) -> None:
        """After `save`, and under the same lock."""
        session = self._session or AdminClient(self._home)
        if not session.is_running:
            output.say("The gateway is not running; this takes effect when it starts.")
            return
        drafts = self._drafts()
        try:
            if self._failure:
                raise self._failure
            with staging(self._home, revision_id(self.base), self.files) if drafts else nullcontext():
                wanted = {"revision": revision_id(self.files), "staged": bool(drafts)}
                applied = session.admin("POST", "policy/apply", json=wanted)
        except GatewayError:
            remedy = "Run `a2a-gateway policy apply`, or send the gateway SIGHUP"
            output.say(f"The change is saved in the files but NOT in force. {remedy}.")
            raise
        output.say(f"Applied: revision {applied['revision']} is in force.")
        if drafts:
            output.say(f"Other edits in {', '.join(drafts)} were NOT applied. `a2a-gateway policy diff` shows them.")
        output.warn_of_rules(each for each in applied["warnings"] if each["file"].startswith(POLICY_TESTS))
        output.warn_of_problems(applied["problems"])

    def _drafts(self) -> list[str]:
        differing = (name for name in {*self.files, *self.on_disk} if self.files.get(name) != self.on_disk.get(name))
        return sorted({*differing, *self.unreadable})


def _read_what_can_be(home: Home) -> tuple[PolicyFiles, dict[str, ConfigError]]:
    files, errors = PolicyFiles(), {}
    for name in home.policy_file_names():
        try:
            files[name] = home.read_text(name)
        except ConfigError as error:
            errors[name] = error
    try:
        unread = home.unread_forbids()
    except ConfigError as error:
        unread = list(error.problems)
    return files, errors | {problem.file: ConfigError(problem) for problem in unread}


@contextmanager
def edit_lock(home: Home, *, needs_settings: bool = True) -> Iterator[None]:
    """So that two commands cannot lose each other's change."""
    if needs_settings:
        home.read_settings()
    descriptor = os.open(home.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""Changing trust.toml: a change that would break the revision is not saved."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from a2a_gateway.cli import output
from a2a_gateway.cli.login import Login
from a2a_gateway.cli.session import Session
from a2a_gateway.cli.toml_text import with_changes, with_entry, without_entry
from a2a_gateway.config.callers import LOCAL_ISSUER
from a2a_gateway.config.home import POLICY_TESTS, TRUSTED_KEYS, Home
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.config.trust import TRUST_FILE, Trust
from a2a_gateway.errors import ConfigError, GatewayError
from a2a_gateway.files import replace_text
from a2a_gateway.gate.analysis.cases import require_passing
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.policy.vocabulary import Entity
from a2a_gateway.text import did_you_mean, quoted

Kind = Literal["client", "user", "issuer", "agent", "tool"]


def unknown_entry(kind: Kind, name: str, known: Mapping[str, Any]) -> GatewayError:
    return GatewayError(f"there is no {kind} {quoted(name)}.{did_you_mean(name, known)}")


class TrustEdit:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._files = home.read_policy_files()
        self._new_files: list[str] = []
        self.trust = parse_toml(TRUST_FILE, self._files[TRUST_FILE], Trust)

    def add(self, kind: Kind, name: str, entry: Mapping[str, Any]) -> None:
        if name in self._entries(kind):
            raise GatewayError(f"there is already a {kind} {quoted(name)}; remove it first, or edit {TRUST_FILE}")
        self._files[TRUST_FILE] = with_entry(self._files[TRUST_FILE], f"{kind}s", name, entry)

    def require(self, kind: Kind, name: str) -> None:
        if name not in self._entries(kind):
            raise unknown_entry(kind, name, self._entries(kind))

    def update(self, kind: Kind, name: str, changes: Mapping[str, Any]) -> None:
        """A key whose value is None is removed."""
        self._files[TRUST_FILE] = with_changes(self._files[TRUST_FILE], f"{kind}s", name, changes)

    def declare_memory(self, place: str, values: Mapping[str, Any]) -> None:
        edited = with_changes if place in self.trust.memories else with_entry
        self._files[TRUST_FILE] = edited(self._files[TRUST_FILE], "memories", place, values)

    def remove(self, kind: Kind, name: str) -> None:
        self.require(kind, name)
        self._files[TRUST_FILE] = without_entry(self._files[TRUST_FILE], f"{kind}s", name)

    def add_file(self, stem: str, suffix: str, text: str) -> str:
        """Under the first name that is free, or that holds this very text. Returns that name."""
        number, name = 1, stem + suffix
        while (self._home.root / name).exists() and self._files.get(name) != text:
            number += 1
            name = f"{stem}-{number}{suffix}"
        self._files[name] = text
        self._new_files.append(name)
        return name.rpartition("/")[2]

    def pin_keys(self, stem: str, keys: Iterable[PublicKey]) -> str:
        """Returns the file's name in keys/trusted/."""
        jwks = [key.as_jwk() | ({} if key.expires_at is None else {"exp": int(key.expires_at)}) for key in keys]
        text = json.dumps({"keys": jwks}, indent=2) + "\n"
        return self.add_file(f"{TRUSTED_KEYS}/{stem}", ".json", text)

    def check(self) -> Revision:
        revision = build_revision(self._files)
        revision.require_an_admin()
        try:
            require_passing(revision)
        except ConfigError:
            require_passing(revision, build_revision(self._home.read_policy_files()))
        return revision

    def save(self) -> Revision:
        revision = self.check()
        # trust.toml last: after a crash it never names a file that is missing.
        for name in (*self._new_files, TRUST_FILE):
            (self._home.root / name).parent.mkdir(exist_ok=True)
            replace_text(self._home.root / name, self._files[name])
        return revision

    def _entries(self, kind: Kind) -> Mapping[str, Any]:
        entries: Mapping[str, Any] = getattr(self.trust, f"{kind}s")
        return entries


@contextmanager
def one_editor(home: Home, *, needs_settings: bool = True) -> Iterator[None]:
    """So that two commands cannot lose each other's change."""
    if needs_settings:
        home.read_settings()
    descriptor = os.open(home.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def editing(home: Home) -> Iterator[TrustEdit]:
    with one_editor(home):
        yield TrustEdit(home)


def apply_if_running(home: Home, admin: Login | None = None) -> None:
    session = Session(home, admin)
    if not session.is_running:
        output.say("The gateway is not running; this takes effect when it starts.")
        return
    try:
        applied = session.admin("POST", "policy/apply")
    except GatewayError:
        remedy = "Send the gateway SIGHUP" if admin else "Run `a2a-gateway policy apply`"  # It lacks a new admin key.
        output.say(f"The change is saved in the files but NOT in force. {remedy}.")
        raise
    output.say(f"Applied: revision {applied['revision']} is in force.")
    output.warn_of_rules(each for each in applied["warnings"] if each["file"].startswith(POLICY_TESTS))
    output.warn_of_problems(applied["problems"])


def remove_entry(home: Home, kind: Kind, name: str) -> None:
    try:
        with editing(home) as edit:
            edit.remove(kind, name)
            revision = edit.save()
    except ConfigError:
        output.say(f"The {kind} was NOT removed, and has all the access that it had. A lock works at once.")
        output.say("To remove it, mend this first:")
        raise
    output.say(f"Removed {kind} {name}.")
    entity = Entity(
        "ToolServer" if kind == "tool" else kind.title(), f"{LOCAL_ISSUER}/{name}" if kind == "user" else name
    )
    naming = [f"the rule at {rule.place}" for rule in revision.policy.rules_naming(entity)]
    if kind == "client":
        naming += [f"the agent {agent.name}" for agent in revision.agents.values() if agent.entry.client == name]
    for place in naming:
        output.say(f"warning: {place} still names it, and would apply to a new {kind} of that name.")
    apply_if_running(home)

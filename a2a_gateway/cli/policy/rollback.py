"""`policy rollback`."""

import secrets
import time
from typing import Annotated

import typer

from a2a_gateway._lib.files import replace_file, replace_text
from a2a_gateway._lib.text import printable
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.analysis.comparison import entry_changes
from a2a_gateway.analysis.misspellings import require_valid_names
from a2a_gateway.analysis.policy_tests import require_passing_tests
from a2a_gateway.analysis.rollback_check import check_rollback
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.cli.policy.history import RevisionId
from a2a_gateway.cli.policy.printing import show_entries
from a2a_gateway.config.home import POLICY_TESTS, Home, PolicyFiles, is_policy_file
from a2a_gateway.errors import ConfigError, GatewayError
from a2a_gateway.policy_editing.policy_edit import PolicyEdit, edit_lock
from a2a_gateway.revision.build import build_revision, is_rules
from a2a_gateway.revision.revision import Revision


def rollback(
    context: typer.Context,
    revision: RevisionId = None,
    rules_only: Annotated[
        bool, typer.Option("--rules-only", help="Only the rules and their tests: keep trust.toml and the keys.")
    ] = False,
    revive: Annotated[
        bool,
        typer.Option("--revive", help="Also bring back permits, callers, credentials, groups and keys that have gone."),
    ] = False,
    json: Json = False,
) -> None:
    """Rewrite the files as an earlier revision had them, and apply them. Default: the one before this."""
    home = home_of(context)
    session = AdminClient(home)
    is_rolled_back = _is_about_rules if rules_only else is_policy_file
    with edit_lock(home):
        _, *earlier = (each["id"] for each in session.admin("GET", "policy/history")["revisions"])
        if not (revision or earlier):
            raise GatewayError("there is no earlier revision")
        then = session.admin("GET", "policy/revision", params={"id": revision or earlier[0]})["files"]
        wanted = {name: text for name, text in then.items() if is_rolled_back(name) or not rules_only}
        edit = PolicyEdit(home)
        edit.replace(is_rolled_back, wanted)
        now = edit.before
        target = _fit_to_apply(now, edit.files)
        check_rollback(now, target, revive=revive)
        changed, aside = _rewrite(home, list(filter(is_rolled_back, home.policy_file_names())), wanted, edit.base)
        if aside:
            output.say(f"Edits that had not been applied are kept in {aside}/.")
        edit.apply()
    entries, removed = entry_changes(now, target), [name for name in changed if name not in wanted]
    if json:
        output.show_json({"revision": target.id, "files": changed, "entries": entries, "set_aside": aside})
        return
    show_entries(entries)
    output.show_table(None, [("removed" if name in removed else "rewritten", name) for name in changed])
    output.show(f"Rolled back to revision {target.id}. To undo it: a2a-gateway policy rollback {now.id} --revive")


def _is_about_rules(name: str) -> bool:
    return is_rules(name) or name.startswith(f"{POLICY_TESTS}/")


def _fit_to_apply(now: Revision, files: PolicyFiles) -> Revision:
    if strays := [name for name in files if not is_policy_file(name)]:
        raise GatewayError(
            f"nothing was changed: that revision names a file outside the policy, {printable(strays[0])}"
        )
    try:
        target = build_revision(files)
        target.require_an_admin()
        require_valid_names(target)
        require_passing_tests(target, now)
    except ConfigError:
        output.say("Nothing was changed, since that policy could not be applied:")
        raise
    return target


def _rewrite(home: Home, names: list[str], wanted: PolicyFiles, in_force: PolicyFiles) -> tuple[list[str], str | None]:
    """Returns the files that it changed, and the folder with those whose content no revision has."""
    aside = f"policy/.before-rollback-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(2)}"
    changed, is_any_aside = [], False
    # Removals last, so that a crash in between leaves too many rules and not too few forbids.
    for name in dict.fromkeys([*wanted, *names]):
        path = home.root / name
        try:
            text = home.read_text(name) if path.exists() else None
        except ConfigError:
            text = ""
        if text == wanted.get(name):
            continue
        if text not in (None, in_force.get(name)):
            (home.root / aside / name).parent.mkdir(parents=True, exist_ok=True)
            replace_file(home.root / aside / name, path.read_bytes())
            is_any_aside = True
        if name in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_text(path, wanted[name])
        else:
            path.unlink()
        changed.append(name)
    return sorted(changed), aside if is_any_aside else None

"""`remove`: an entry goes, and with it all that its name was given, so that a new one of that name inherits nothing."""

import re

from a2a_gateway.analysis.grant_rules import is_a_grant
from a2a_gateway.analysis.misspellings import projects_named
from a2a_gateway.cli._shared import output
from a2a_gateway.config.home import Home
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.config.trust_callers import LOCAL_ISSUER
from a2a_gateway.errors import ConfigError
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.policy.rule_writing import string
from a2a_gateway.policy.rules import COMMENT, STRING
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.policy_editing.cedar_text import outlines_in, rewrite_rules
from a2a_gateway.policy_editing.trust_edit import EntryKind, TrustEdit, edit_trust, names_in_rules
from a2a_gateway.revision.build import build_revision

_LITERAL = re.compile(rf"{COMMENT}|@\w+\s*\(\s*{STRING}|(?:(?P<type>\w+)\s*::\s*)?(?P<text>{STRING})", re.DOTALL)


def remove_entry(home: Home, kind: EntryKind, name: str) -> None:
    with edit_trust(home) as edit:
        try:
            edit.remove(kind, name)
            notes = [*_unlink_agents(edit, kind, name), *_take_out_of_rules(edit, kind, name)]
            _save(edit, kind, name)
        except ConfigError:
            output.say(f"The {kind} was NOT removed, and has all the access that it had. A lock works at once.")
            output.say("To remove it, mend this first:")
            raise
        output.say("\n".join([f"Removed {kind} {name}.", *notes]))
        if _may_be_in_the_draft(edit, kind, name):
            output.say(f"warning: the edited {TRUST_FILE} may still have it. Take it out before you apply that.")
        edit.apply()


def _save(edit: TrustEdit, kind: EntryKind, name: str) -> None:
    try:
        before = edit.before
    except ConfigError:
        # No gateway starts on these files, so nothing is put in force unchecked. It could be the last admin, though.
        if kind == "client" and "admin" in edit.table_of(kind, name).get("scopes", ()):
            raise
        edit.write()
        output.say("warning: the policy files have mistakes, which `a2a-gateway policy check` lists.")
        return
    if named := projects_named(before):
        for project in sorted(named - build_revision(edit.files).projects):
            edit.declare_project(project)
    edit.save()


def _may_be_in_the_draft(edit: TrustEdit, kind: EntryKind, name: str) -> bool:
    """Under another name, or in a part that does not parse."""
    uid, lines = edit.table_of(kind, name).get("uid"), edit.on_disk.get(TRUST_FILE, "").splitlines()
    return TRUST_FILE in edit.unreadable or any(uid and str(uid) in line.partition("#")[0] for line in lines)


def _unlink_agents(edit: TrustEdit, kind: EntryKind, name: str) -> list[str]:
    """An agent's client may exchange the tokens that are minted for the agent."""
    linked = edit.agents_with_client(name) if kind == "client" else []
    for agent in linked:
        edit.update("agent", agent, {"client": None})
    return [f"The agent {agent} no longer has a client." for agent in linked]


def _take_out_of_rules(edit: TrustEdit, kind: EntryKind, name: str) -> list[str]:
    """A grant is deleted. A rule that a person wrote is kept, with a name that nothing has in place of this one."""
    unused = f"{name[:40]}-removed-{new_uid()[:6]}"

    def rewrite(outline: RuleOutline) -> str:
        if is_a_grant(outline) and names_in_rules(kind, name, outline.anchors):
            return ""
        given, taken = (names_in_rules(kind, name, outline.names(giving=each)) for each in (True, False))
        return _renamed(outline, given - taken, name, unused)

    changes = rewrite_rules(edit.files, rewrite, edit.base, name)
    changes = rewrite_rules(edit.on_disk, rewrite, edit.base, name) or changes
    notes = [
        f'The rule at {rule.place} gave it rights, and now names "{unused}", which is nobody.'
        if new
        else f"Its grant at {rule.place} is removed."
        for rule, new in changes
    ]
    for outline in outlines_in(edit.files, name):
        if names_in_rules(kind, name, outline.names(giving=True) | outline.names(giving=False)):
            notes.append(
                f"The rule at {outline.rule.place} still names it, and would apply to a new {kind} of that name."
            )
    return notes


def _renamed(outline: RuleOutline, entities: set[CedarEntity], name: str, unused: str) -> str:
    # A string has no type, so it is left if the rule also tests another attribute for it.
    shared = {value for attribute, value in outline.equalities if CedarEntity(attribute, value) not in entities}
    new = {}
    for each in entities:
        is_string = each.type.islower()
        if not (is_string and each.id in shared):
            start = len(each.id) - len(name) if each.id == f"{LOCAL_ISSUER}/{name}" else 0
            renamed = each.id[:start] + unused + each.id[start + len(name) :]
            new[None if is_string else each.type, string(each.id)] = string(renamed)

    def replace(found: re.Match[str]) -> str:
        text = new.get((found["type"], found["text"]))
        return found[0].removesuffix(found["text"]) + text if text else found[0]

    return _LITERAL.sub(replace, outline.rule.text)

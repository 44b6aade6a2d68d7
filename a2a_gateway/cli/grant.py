"""`grant`: the common rules, written as a person would write them."""

from typing import Annotated

import typer

from a2a_gateway._lib.text import printable, with_line_ends_of
from a2a_gateway.analysis.entity_names import UnknownNameError, caller_named, describe_missing, parse_entity
from a2a_gateway.analysis.grant_rules import GRANTS, GrantRule, grant_of, is_a_grant, name_of_grant, require_its_project
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.policy.rules import CedarRule
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.policy_editing.cedar_text import outlines_in, rewrite_rules
from a2a_gateway.policy_editing.policy_edit import PolicyEdit, edit_lock
from a2a_gateway.revision.revision import Revision

_HEAD = "// `a2a-gateway grant` writes here. These are rules like any other, so edit them as you like.\n"


def command(
    context: typer.Context,
    who: Annotated[str, typer.Argument(metavar="WHO", help="A client, group or user, by name or as KIND:NAME.")],
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="WHAT...",
            help="An agent, a tool server, SERVER.TOOL, collection:NAME, lease:NAME, memory:NAME, workitem:NAME, "
            "store, a skill such as work.approve, SKILL:NAME, or metrics.",
        ),
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="Only the actions that read.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take away the rule that this command wrote.")] = False,
    json: Json = False,
) -> None:
    """The rule goes to policy/grants.cedar in place of an earlier grant of that thing, and is applied at once."""
    with edit_lock(home := home_of(context)):
        edit = PolicyEdit(home)
        before, grants, going = edit.before, list[GrantRule](), set[bytes]()
        for each in dict.fromkeys(what):
            try:
                grants.append(grant_of(before, caller_named(before, who), each, read_only=read_only))
            except UnknownNameError:
                if not (remove and (left := _left_behind(before, who, each, read_only=read_only))):
                    raise
                going.add(left.meaning)
        for grant in grants:
            if remove:
                going |= _written(edit, grant, {grant.meaning} if read_only else grant.variants)
            else:
                require_its_project(before, grant)
                going |= grant.variants - {grant.meaning}
        gone, added = _change(edit, going, [] if remove else grants)
        after = edit.save()
        shown = [rule.text for rule in gone] if remove else [grant.text for grant in grants]
        if json:
            output.show_json({"file": GRANTS, "rules": shown, "changed": bool(gone or added)})
        elif gone or added:
            output.say(f"{'Removed from' if remove else 'In'} {GRANTS}:")
            output.show("\n\n".join(shown))
        for rule in [] if remove else gone:
            output.say(f"It replaces the grant that was at {rule.place}.")
        if GRANTS in edit.unreadable:
            output.say(f"warning: the edited {GRANTS} may still have it. Take it out before you apply that.")
        edit.apply()
    for grant in grants:
        _warn(grant, after, remove=remove, read_only=read_only)


def _change(edit: PolicyEdit, going: set[bytes], coming: list[GrantRule]) -> tuple[list[CedarRule], list[GrantRule]]:
    """Returns the rules that went, and the grants that were not there yet."""

    def rewrite(outline: RuleOutline) -> str:
        return "" if is_a_grant(outline) and outline.meaning in going else outline.rule.text

    live, saved = (rewrite_rules(files, rewrite, edit.base, "permit") for files in (edit.files, edit.on_disk))
    added = []
    for grant in coming:
        places = [_append(files, grant) for files in (edit.files, edit.on_disk)]
        if all(places):
            output.say(f"That rule is already at {places[1]}.")
        else:
            added.append(grant)
    return [rule for rule, _ in saved or live], added


def _append(files: PolicyFiles, grant: GrantRule) -> str | None:
    """Unless the files have that rule already, in which case it returns its place."""
    outlines, meaning = list(outlines_in(files)), grant.meaning
    if same := [each.rule.place for each in outlines if each.meaning == meaning]:
        return same[0]
    while any(each.name == grant.name for each in outlines):  # The one that has it may have been edited.
        grant.name += "-too"
    text = files.get(GRANTS, _HEAD)
    files[GRANTS] = with_line_ends_of(text, f"{text.rstrip()}\n\n{grant.text}\n")
    return None


def _written(edit: PolicyEdit, grant: GrantRule, meanings: set[bytes]) -> set[bytes]:
    outlines = (*edit.before.policy.outlines.values(), *outlines_in(edit.on_disk))
    same = [each for each in outlines if each.meaning in meanings]
    if not any(map(is_a_grant, same)):
        hint = f"it is at {same[0].rule.place}, so remove it there" if same else "see `a2a-gateway policy what-can`"
        raise GatewayError(f"nothing was removed: {GRANTS} has no rule like {grant.name}; {hint}")
    return meanings


def _warn(grant: GrantRule, revision: Revision, *, remove: bool, read_only: bool) -> None:
    unwanted = grant.granted_calls + grant.left_out if remove else grant.left_out if read_only else []
    for warning in filter(
        None, (None if remove else grant.obstacle(revision), grant.still_permitted(revision, unwanted))
    ):
        output.say(printable(f"warning: {warning}."))


def _left_behind(revision: Revision, who: str, what: str, *, read_only: bool) -> RuleOutline | None:
    """The grant of a caller or a resource that is no longer there."""
    named = [parse_entity(text) or CedarEntity("", text) for text in (who, what)]
    outline = revision.policy.outlines.get(name_of_grant(named[0].id, named[1].id, read_only=read_only))
    if not (outline and is_a_grant(outline)):
        return None
    gone = (each for each in outline.entities if describe_missing(revision, each))
    return outline if any(one.id == each.id and one.type in ("", each.type) for each in gone for one in named) else None

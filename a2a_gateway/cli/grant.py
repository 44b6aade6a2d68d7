"""`grant`: the common rules, written as a person would write them."""

from collections.abc import Iterable
from typing import Annotated

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, home_of
from a2a_gateway.cli.trust_edit import apply_if_running, one_editor
from a2a_gateway.errors import GatewayError
from a2a_gateway.files import replace_text
from a2a_gateway.gate.analysis.cases import require_passing
from a2a_gateway.gate.analysis.grants import Grant, grant_of, name_of_grant
from a2a_gateway.gate.analysis.names import UnknownName, absence, caller_named, typed
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.policy.engine import Policy
from a2a_gateway.policy.rules import Rule
from a2a_gateway.policy.vocabulary import Entity
from a2a_gateway.text import printable, with_line_ends_of

GRANTS = "policy/grants.cedar"
_HEAD = "// `a2a-gateway grant` writes here. These are rules like any other, so edit them as you like.\n"


def command(
    context: typer.Context,
    who: Annotated[str, typer.Argument(metavar="WHO", help="A client, group or user, by name or as KIND:NAME.")],
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="WHAT...",
            help="An agent, a tool server, SERVER.TOOL, collection:NAME, lease:NAME, memory:NAME, workitem:NAME, "
            "store or metrics.",
        ),
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="Only the actions that read.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take away the rule that this command wrote.")] = False,
    json: Json = False,
) -> None:
    """The rule goes to policy/grants.cedar, and is applied if the gateway is running."""
    home = home_of(context)
    with one_editor(home):
        files = home.read_policy_files()
        before = build_revision(files)
        text, grants, going = files.get(GRANTS, _HEAD), list[Grant](), list[Rule]()
        for each in dict.fromkeys(what):
            try:
                grants.append(grant_of(before, caller_named(before, who), each, read_only=read_only))
            except UnknownName:
                if not (remove and (left := _left_behind(before, who, each, read_only=read_only))):
                    raise
                going.append(left)
        going += [rule for grant in grants if remove for rule in _written(before, grant)]
        files[GRANTS] = _without(text, going) if remove else with_line_ends_of(text, _with(text, before, grants))
        after = build_revision(files)
        after.require_an_admin()
        require_passing(after, before)
        if is_changed := files[GRANTS] != text:
            replace_text(home.root / GRANTS, files[GRANTS])
    shown = [rule.text for rule in going] or [grant.text for grant in grants]
    if json:
        output.show_json({"file": GRANTS, "rules": shown, "changed": is_changed})
    elif is_changed:
        output.say(f"{'Removed from' if remove else 'In'} {GRANTS}:")
        output.show("\n\n".join(shown))
    apply_if_running(home)
    for warning in filter(None, (each.remainder(after) if remove else each.hindrance(after) for each in grants)):
        output.say(printable(f"warning: {warning}."))


def _meaning(grant: Grant) -> bytes:
    [outline] = Policy({GRANTS: grant.text}, ACTIONS).outlines.values()
    return outline.meaning


def _with(text: str, revision: Revision, grants: Iterable[Grant]) -> str:
    places = {each.meaning: each.rule.place for each in revision.policy.outlines.values()}
    names = set(revision.policy.outlines)
    for grant in grants:
        if place := places.get(meaning := _meaning(grant)):
            output.say(f"That rule is already at {place}.")
            continue
        while grant.name in names:  # The one that has it may have been edited.
            grant.name += "-too"
        places[meaning] = GRANTS
        names.add(grant.name)
        text = f"{text.rstrip()}\n\n{grant.text}\n"
    return text


def _written(revision: Revision, grant: Grant) -> list[Rule]:
    meaning = _meaning(grant)
    same = [each.rule for each in revision.policy.outlines.values() if each.meaning == meaning]
    if not (own := [rule for rule in same if rule.file == GRANTS]):
        hint = f"it is at {same[0].place}, so remove it there" if same else "see `a2a-gateway policy what-can`"
        raise GatewayError(f"nothing was removed: {GRANTS} has no rule like {grant.name}; {hint}")
    return own


def _left_behind(revision: Revision, who: str, what: str, *, read_only: bool) -> Rule | None:
    """The grant of a caller or a resource that has been removed since."""
    named = [typed(text) or Entity("", text) for text in (who, what)]
    outline = revision.policy.outlines.get(name_of_grant(named[0].id, named[1].id, read_only=read_only))
    if not (outline and outline.effect == "permit" and outline.rule.file == GRANTS):
        return None
    gone = (each for each in outline.entities if absence(revision, each))
    return (
        outline.rule
        if any(one.id == each.id and one.type in ("", each.type) for each in gone for one in named)
        else None
    )


def _without(text: str, going: Iterable[Rule]) -> str:
    """By position, so that a copy in a comment is not taken for it. No line is joined to a comment before it."""
    for rule in sorted(set(going), key=lambda rule: -rule.start):
        head, tail = text[: rule.start], text[rule.start + len(rule.text) :]
        end = "\r\n" if tail.startswith("\r\n") else "\n"
        is_set_apart = head.endswith(end * 2) and tail.startswith(end)
        text = head.removesuffix(end) + tail.removeprefix(end) if is_set_apart else head + tail
    return text

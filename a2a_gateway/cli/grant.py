"""`grant`: the common rules, written as a person would write them."""

from collections.abc import Iterable
from typing import Annotated

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, home_of
from a2a_gateway.cli.trust_edit import apply_if_running, one_editor
from a2a_gateway.errors import GatewayError
from a2a_gateway.files import replace_file
from a2a_gateway.gate.analysis.cases import require_passing
from a2a_gateway.gate.analysis.grants import Grant, grant_of
from a2a_gateway.gate.analysis.names import caller_named
from a2a_gateway.gate.revision import ACTIONS, Revision
from a2a_gateway.gate.revision_files import build_revision
from a2a_gateway.policy.engine import Policy
from a2a_gateway.text import printable

GRANTS = "policy/grants.cedar"
_HEAD = "// `a2a-gateway grant` writes here. These are rules like any other, so edit them as you like.\n"


def command(
    context: typer.Context,
    who: Annotated[str, typer.Argument(metavar="WHO", help="A client, group or user, by name or as KIND:NAME.")],
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="WHAT...",
            help="An agent, a tool server, SERVER.TOOL, collection:NAME, lease:NAME, store or metrics.",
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
        holder = caller_named(before, who)
        grants = [grant_of(before, holder, each, read_only=read_only) for each in dict.fromkeys(what)]
        text = files.get(GRANTS, _HEAD)
        files[GRANTS] = _without(text, before, grants) if remove else _with(text, before, grants)
        after = build_revision(files)
        after.require_an_admin()
        require_passing(after)
        if files[GRANTS] != text:
            replace_file(home.root / GRANTS, files[GRANTS].encode())
    if json:
        output.show_json({"file": GRANTS, "rules": [each.text for each in grants], "changed": files[GRANTS] != text})
    elif files[GRANTS] != text:
        output.say(f"{'Removed from' if remove else 'In'} {GRANTS}:")
        output.show("\n\n".join(each.text for each in grants))
    apply_if_running(home)
    for grant in grants:
        ruling = grant.tried_under(after)
        if remove and ruling.outcome != "deny":
            output.say(printable(f"warning: {holder} may still {grant.example}, by {', '.join(ruling.rules)}."))
        elif not remove and ruling.outcome != "allow":
            places = "".join(f" ({after.policy.outlines[name].rule.place})" for name in ruling.rules)
            output.say(printable(f"warning: {holder} still cannot just {grant.example}: {ruling.why}{places}."))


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


def _without(text: str, revision: Revision, grants: Iterable[Grant]) -> str:
    for grant in grants:
        meaning = _meaning(grant)
        same = [each.rule for each in revision.policy.outlines.values() if each.meaning == meaning]
        if not (own := [rule for rule in same if rule.file == GRANTS]):
            hint = f"it is at {same[0].place}, so remove it there" if same else "see `a2a-gateway policy what-can`"
            raise GatewayError(f"nothing was removed: {GRANTS} has no rule like {grant.name}; {hint}")
        for rule in own:
            head, _, tail = text.partition(f"\n{rule.text}") if f"\n{rule.text}" in text else text.partition(rule.text)
            text = head.rstrip() + tail
    return text.rstrip() + "\n"

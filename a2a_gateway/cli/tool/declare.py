"""`tool declare`: lets policy see some arguments of a tool."""

from typing import Annotated

import typer

from a2a_gateway._lib.text import quoted
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of, non_empty
from a2a_gateway.config.arguments import ArgumentKind
from a2a_gateway.local_admin.declarations import check_declarations
from a2a_gateway.policy_editing.argument_declarations import change_declarations
from a2a_gateway.policy_editing.trust_edit import edit_trust


def declare(
    context: typer.Context,
    target: Annotated[str, typer.Argument(metavar="SERVER.TOOL")],
    arguments: Annotated[
        list[str], typer.Argument(metavar="ARGUMENT...", help="A name such as path, or options.path inside an object.")
    ],
    kind: Annotated[ArgumentKind | None, typer.Option(help="What the arguments are.")] = None,
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="One name in rules, which must hold for them all.")
    ] = None,
    optional: Annotated[bool, typer.Option("--optional", help="Let a call leave them out.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Keep their values in the audit log.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take their declarations away.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Do not ask the server whether it has them.")] = False,
    json: Json = False,
) -> None:
    """Let rules read a tool's arguments, and refuse calls in which they are missing or not canonical."""
    home, (server, _, tool) = home_of(context), target.partition(".")
    entry = non_empty({"kind": kind, "as": name, "optional": optional, "audit": audit})
    if not tool:
        raise typer.BadParameter("name one tool, as in files.read_file", param_hint="SERVER.TOOL")
    if bool(entry) if remove else kind is None:
        raise typer.BadParameter("give either --kind, with any of --as, --optional and --audit, or --remove")
    with edit_trust(home, output.say) as edit:
        change_declarations(edit, server, tool, dict.fromkeys(arguments, None if remove else entry))
        unseen = [] if remove or offline else check_declarations(edit.check(), server, tool, home)
        declared = edit.save().policy.arguments.get(target, {})
        edit.apply()
    if json:
        output.show_json({argument: each.model_dump(by_alias=True) for argument, each in declared.items()})
    elif declared:
        rows = [
            (argument, each.kind, f"context.arguments.{each.name}", *("yes" if on else "no" for on in flags))
            for argument, each in declared.items()
            for flags in [(each.optional, each.audit)]
        ]
        output.show_table(("ARGUMENT", "KIND", "IN RULES", "OPTIONAL", "AUDITED"), rows)
        if unseen:
            output.say(f"No rule limits its other arguments: {', '.join(map(quoted, unseen))}.")
    else:
        output.say(f"Policy sees no argument of {target}.")

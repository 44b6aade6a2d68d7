import asyncio
import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cli import output
from a2a_gateway.cli.options import AllowHttp, Json, Sensitive, Untrusted, checked, given, home_of, validated
from a2a_gateway.cli.tool_listing import tools_of
from a2a_gateway.cli.trust_edit import apply_if_running, editing
from a2a_gateway.cli.upstream_login import (
    CaFile,
    CertFile,
    ClientId,
    Header,
    KeyFile,
    Scope,
    SecretEnv,
    SecretFile,
    TokenUrl,
    login_members,
)
from a2a_gateway.config.fields import checked_entry_name
from a2a_gateway.config.home import Home
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.upstream.tools.definitions import Tool, ToolServer, digest_of_all
from a2a_gateway.upstream.tools.program import file_digest


def _of_a_program(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text}; repeatable.", rich_help_panel="For a command")


def add(
    context: typer.Context,
    name: str,
    where: Annotated[
        list[str], typer.Argument(metavar="URL | -- COMMAND...", help="Its endpoint, or a program to run.")
    ],
    untrusted: Untrusted = False,
    sensitive: Sensitive = False,
    asks: Annotated[
        list[str] | None,
        typer.Option("--ask", help="Let it ask callers for sampling, elicitation or roots; repeatable."),
    ] = None,
    allow_http: AllowHttp = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Add one that is not up; its tools will need approval.")
    ] = False,
    pins: Annotated[
        list[Path] | None, _of_a_program("--pin", "FILE", "Pin a file that the command does not name")
    ] = None,
    unpinned: Annotated[
        list[Path] | None, _of_a_program("--no-pin", "FILE", "Leave out one that it names, and will write to")
    ] = None,
    env: Annotated[list[str] | None, _of_a_program("--env", "NAME=VALUE", "Set a variable that is no secret")] = None,
    pass_env: Annotated[list[str] | None, _of_a_program("--pass-env", "NAME", "Pass on one of the gateway's")] = None,
    header: Header = None,
    token_url: TokenUrl = None,
    client_id: ClientId = None,
    scope: Scope = None,
    secret_env: SecretEnv = None,
    secret_file: SecretFile = None,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
    json: Json = False,
) -> None:
    """Register an MCP server, and approve the tools that it has now."""
    home, is_url = home_of(context), len(where) == 1 and "://" in where[0]
    checked(checked_entry_name, name, "NAME")
    if any("=" not in each for each in env or []) or (is_url and pins):
        raise typer.BadParameter("--env takes NAME=VALUE, and --pin is for a command")
    entry = given(
        {"uid": new_uid()}
        | ({"url": where[0]} if is_url else _pinned(where, pins or [], unpinned or []))
        | {"env": dict(each.split("=", 1) for each in env or []), "pass_env": pass_env, "asks": asks}
        | {"untrusted": untrusted, "sensitive": sensitive, "allow_http": allow_http}
        | login_members(
            home, header, token_url, client_id, scope, secret_env, secret_file, ca_file, cert_file, key_file
        )
    )
    with editing(home) as edit:
        server = ToolServer(name, validated(ToolServerEntry, entry), edit.trust.guard)
    tools = [] if offline else _first_tools(server, home)
    with editing(home) as edit:
        edit.add("tool", name, entry | ({} if offline else {"first_digest": digest_of_all(tools)}))
        edit.save()
    apply_if_running(home)
    facts = [
        {
            "name": f"{name}.{tool.name}",
            "state": "refused" if tool.problem else "approved",
            "problem": tool.problem,
            "findings": list(map(str, tool.findings)),
        }
        for tool in tools
    ]
    if json:
        output.show_json({"name": name, "uid": entry["uid"], "tools": facts})
    else:
        show_tools(facts)
    if server.entry.command:
        output.say(f"It runs in {server.entry.folder}. Pinned: {', '.join(server.entry.sha256)}")


def show_tools(tools: list[dict[str, Any]]) -> None:
    rows = [(each["name"], each["state"], each["problem"] or ", ".join(each["findings"]) or None) for each in tools]
    output.show_table(("TOOL", "STATE", "FOUND"), rows)


def _pinned(command: list[str], others: list[Path], left_out: list[Path]) -> dict[str, Any]:
    """The program, and each argument that names a file. Links are kept, since a virtual environment's Python is one."""
    program = shutil.which(command[0])
    if program is None:
        raise typer.BadParameter("that is neither a URL nor a program")
    # Unlike Path's, this isfile takes an argument that is too long for a file's name.
    named = filter(os.path.isfile, (each.partition("=")[2] if each.startswith("-") else each for each in command[1:]))
    skipped = {path.resolve() for path in left_out}
    paths = [Path(program), *(Path(each) for each in named if Path(each).resolve() not in skipped), *others]
    return {
        "command": [str(paths[0].absolute()), *command[1:]],
        "folder": str(Path.cwd()),
        "sha256": {str(path.absolute()): file_digest(path) for path in paths},
    }


def _first_tools(server: ToolServer, home: Home) -> list[Tool]:
    try:
        return asyncio.run(tools_of(server, home, home.read_settings()))
    except (Refusal, TimeoutError) as error:
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To add one that is not up yet, pass --offline."
        raise GatewayError(f"{server.name} was not added: {cause}\n{hint}") from None

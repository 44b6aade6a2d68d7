import asyncio
import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import (
    AllowHttp,
    Json,
    Sensitive,
    Untrusted,
    checked,
    home_of,
    non_empty,
    validated,
)
from a2a_gateway.cli._shared.upstream_auth import (
    CaFile,
    CertFile,
    ClientId,
    Header,
    KeyFile,
    Scope,
    SecretEnv,
    SecretFile,
    TokenUrl,
    auth_settings,
    refuse_repeats,
)
from a2a_gateway.config.fields import checked_entry_name
from a2a_gateway.config.home import Home
from a2a_gateway.config.trust import ToolServerEntry, TrustConfig
from a2a_gateway.doctor.tool_listing import sandbox_of, tools_of
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.policy_editing.pasted_secrets import refuse_secrets
from a2a_gateway.policy_editing.trust_edit import edit_trust, read_trust
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition, digest_of_all
from a2a_gateway.upstream.mcp.process import file_digest
from a2a_gateway.upstream.mcp.process_pool import NO_CALLER
from a2a_gateway.upstream.mcp.sandbox.sandbox import SandboxError


def _of_a_program(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text}; repeatable.", rich_help_panel="For a command")


def _flag_of_a_program(name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel="For a command")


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
        list[Path] | None, _of_a_program("--no-pin", "FILE", "Leave out one that it names, and let it write there")
    ] = None,
    env: Annotated[list[str] | None, _of_a_program("--env", "NAME=VALUE", "Set a variable that is no secret")] = None,
    pass_env: Annotated[list[str] | None, _of_a_program("--pass-env", "NAME", "Pass on one of the gateway's")] = None,
    allow: Annotated[list[Path] | None, _of_a_program("--allow", "PATH", "Let it read and write there")] = None,
    allow_read: Annotated[list[Path] | None, _of_a_program("--allow-read", "PATH", "Let it read there")] = None,
    no_sandbox: Annotated[
        bool, _flag_of_a_program("--no-sandbox", "Let it do all that the gateway's user can, and read the keys.")
    ] = False,
    shared: Annotated[bool, _flag_of_a_program("--shared", "Let all callers share one process and its files.")] = False,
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
    refuse_repeats(context)
    if is_url and (pins or unpinned):
        raise typer.BadParameter("--pin and --no-pin are for a command")
    entry = non_empty(
        {"uid": new_uid()}
        | ({"url": where[0]} if is_url else _pinned(where, pins or [], unpinned or []))
        | {"env": _variables(env or []), "pass_env": pass_env, "asks": asks, "shared": shared}
        | {"allow": _allowed(allow, "--allow") + _allowed(unpinned, "--no-pin")}
        | {"allow_read": _allowed(allow_read, "--allow-read")}
        | {"untrusted": untrusted, "sensitive": sensitive, "allow_http": allow_http}
        | auth_settings(
            home, header, token_url, client_id, scope, secret_env, secret_file, ca_file, cert_file, key_file
        )
    )
    refuse_secrets(entry)
    entry |= {"sandbox": False} if no_sandbox else {}
    trust = read_trust(home)
    server = RegisteredToolServer(name, validated(ToolServerEntry, entry), trust.guard)
    tools = _first_tools(server, home, trust, offline=offline)
    with edit_trust(home) as edit:
        edit.add("tool", name, entry | ({} if offline else {"first_digest": digest_of_all(tools)}))
        edit.save()
        edit.apply()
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
        writable = " and ".join(["a folder of its own", *server.entry.allow])
        output.say(f"Its sandbox lets it write to {writable}." if server.entry.sandbox else "It has no sandbox.")
        for path in (*server.entry.allow, *server.entry.allow_read) if server.entry.sandbox else ():
            if home.root.resolve().is_relative_to(Path(path).resolve()):
                output.say(f"{path} holds the home, so the program can neither list it nor add a file directly to it.")


def show_tools(tools: list[dict[str, Any]]) -> None:
    rows = [(each["name"], each["state"], each["problem"] or ", ".join(each["findings"]) or None) for each in tools]
    output.show_table(("TOOL", "STATE", "FOUND"), rows)


def _variables(settings: list[str]) -> dict[str, str]:
    variables = dict(each.split("=", 1) for each in settings if "=" in each)
    if len(variables) < len(settings):
        raise typer.BadParameter("it takes NAME=VALUE, and each name once", param_hint="--env")
    return variables


def _allowed(paths: list[Path] | None, option: str) -> list[str]:
    for path in paths or ():
        if not path.exists():
            raise typer.BadParameter(f"{path} does not exist; make it first, or allow its folder", param_hint=option)
    return [str(path.absolute()) for path in paths or ()]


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


def _first_tools(
    server: RegisteredToolServer, home: Home, trust: TrustConfig, *, offline: bool
) -> list[ToolDefinition]:
    settings = home.read_settings()
    sandbox = sandbox_of(home, settings, trust)
    try:
        if server.entry.command:
            sandbox.check(server.entry)
        return [] if offline else asyncio.run(tools_of(server, home, settings, trust))
    except SandboxError as error:
        raise GatewayError(f"{server.name} was not added: {error}") from None
    except (Refusal, TimeoutError) as error:
        shutil.rmtree(sandbox.folder_of(server.name, server.entry, NO_CALLER), ignore_errors=True)
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To add one that is not up yet, pass --offline."
        raise GatewayError(f"{server.name} was not added: {cause}\n{hint}") from None

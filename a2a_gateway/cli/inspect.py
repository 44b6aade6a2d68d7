import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from a2a_gateway import strict_json
from a2a_gateway.cli import output
from a2a_gateway.cli.options import Json, read_text_file, validated
from a2a_gateway.errors import GatewayError
from a2a_gateway.guard import Blocked, Checks, inspect


def command(
    file: Annotated[Path, typer.Argument(help="Text or JSON; - for stdin.")],
    modes: Annotated[
        list[str] | None, typer.Option("--set", metavar="CHECK=MODE", help="Such as phrases=block; repeatable.")
    ] = None,
    hosts: Annotated[list[str] | None, typer.Option("--host", help="Where images may load from; repeatable.")] = None,
    clean: Annotated[bool, typer.Option("--clean", help="Print the content as it would be delivered.")] = False,
    json: Json = False,
) -> None:
    """It exits 1 if anything is found; with --clean, only if something is blocked."""
    checks = validated(
        Checks, {name: mode for name, _, mode in (each.partition("=") for each in modes or [])} | {"hosts": hosts}
    )
    text = read_text_file(file)
    given, blocked = _parsed(text), None
    try:
        report = inspect(given, checks)
        content, findings = report.content, report.findings
    except Blocked as error:
        content, findings, blocked = None, (error.finding,), error
    if json:
        output.show_json({"findings": msgspec.to_builtins(findings), "content": content})
    elif clean:
        if not blocked:
            _print_cleaned(text if content is given else content, is_json=given is not text and content is not given)
    elif findings:
        output.show_table(
            ("CHECK", "KIND", "ACTION", "WHERE"), [(f.check, f.kind, f.action, f.where or None) for f in findings]
        )
    else:
        output.say("Nothing was found, which does not make it safe to obey.")
    if blocked or (findings and not clean):
        raise GatewayError(f"it is blocked: {blocked}" if blocked else f"findings: {len(findings)}")


def _print_cleaned(content: Any, *, is_json: bool) -> None:
    text = msgspec.json.encode(content).decode() if is_json else content
    if sys.stdout.isatty():
        output.show(text)
    else:
        print(text, end="")


def _parsed(text: str) -> Any:
    """JSON is read as JSON, since its escapes would hide what is in its strings."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return text
    try:
        return strict_json.loads(text)
    except strict_json.JsonError:
        output.say("It is not one JSON value with distinct keys, so it is read as text, and escapes are not undone.")
        return text

"""`inspect`: runs the content guard on files, without a home."""

import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from a2a_gateway._lib import strict_json
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.input_files import read_text_file
from a2a_gateway.cli._shared.options import Json, validated
from a2a_gateway.errors import GatewayError
from a2a_gateway.guard import Blocked, Checks, Finding, inspect
from a2a_gateway.guard.inspection import ContentInspection


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Text or JSON; - for stdin.")],
    modes: Annotated[
        list[str] | None, typer.Option("--set", metavar="CHECK=MODE", help="Such as phrases=block; repeatable.")
    ] = None,
    hosts: Annotated[list[str] | None, typer.Option("--host", help="Where images may load from; repeatable.")] = None,
    clean: Annotated[bool, typer.Option("--clean", help="Print the content without what is redacted.")] = False,
    json: Json = False,
) -> None:
    """The exit code is 1 if anything is found, or with --clean only if something is blocked."""
    settings = {name: mode for name, _, mode in (each.partition("=") for each in modes or [])}
    checks = validated(Checks, settings | {"hosts": hosts})
    if not (clean or json):
        _list_findings(files, checks)
    elif len(files) > 1:
        raise typer.BadParameter("--clean and --json take one file")
    else:
        _print_report(read_text_file(files[0]), checks, clean=clean, json=json)


def _list_findings(files: list[Path], checks: Checks) -> None:
    rows = [
        (str(file), finding.check, finding.kind, finding.action, finding.where or None)
        for file in files
        for finding in _findings_in(read_text_file(file), checks)
    ]
    if not rows:
        output.say("Nothing was found, which does not make it safe to obey.")
        return
    output.show_table(("FILE", "CHECK", "KIND", "ACTION", "WHERE"), rows)
    raise GatewayError(f"findings: {len(rows)}")


def _findings_in(text: str, checks: Checks) -> list[Finding]:
    inspection, given, lines = ContentInspection(checks), _parsed(text), text.split("\n")
    try:
        if given is text:
            inspection.clean_text(
                [f"{line}\n" for line in lines], [f"line {number + 1}" for number in range(len(lines))]
            )
        else:
            inspection.clean_json(given)
    except Blocked as blocked:
        return [blocked.finding]
    return inspection.findings


def _print_report(text: str, checks: Checks, *, clean: bool, json: bool) -> None:
    given, blocked = _parsed(text), None
    try:
        report = inspect(given, checks)
        content, findings = report.content, report.findings
    except Blocked as error:
        content, findings, blocked = None, (error.finding,), error
    if json:
        output.show_json({"findings": msgspec.to_builtins(findings), "content": content})
    elif not blocked:
        _print_cleaned(text if content is given else content, is_json=given is not text and content is not given)
    if blocked or (findings and not clean):
        raise GatewayError(f"it is blocked: {blocked}" if blocked else f"findings: {len(findings)}")


def _print_cleaned(content: Any, *, is_json: bool) -> None:
    text = msgspec.json.encode(content).decode() if is_json else content
    if sys.stdout.isatty():
        output.show(text)
    else:
        print(text, end="")


def _parsed(text: str) -> Any:
    """Returns the parsed value of a JSON text, whose escapes would hide content from the guard, or else the text."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return text
    try:
        return strict_json.loads(text)
    except strict_json.JsonError:
        output.say("It is not one JSON value with distinct keys, so it is read as text, and escapes are not undone.")
        return text

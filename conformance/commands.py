"""These are the commands `conformance run`, `list`, `init`, `compare` and `serve`."""

import json as json_module
import os
import shlex
import sys
import threading
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import pytest
import typer

from conformance.budget import SLOW_CHECK_SECONDS, Budget
from conformance.catalog import all_checks
from conformance.check_definition import Severity
from conformance.conftest import BAD_CONFIGURATION
from conformance.errors import SetupError
from conformance.interrupts import InterruptHandler
from conformance.redaction import KnownSecrets, printable
from conformance.reports import json as json_report
from conformance.reports.comparison import Comparison
from conformance.reports.terminal import TerminalOutput
from conformance.run_setup import start_mocks
from conformance.starter.command import InitOptions, describe
from conformance.starter.target_file import KEY_VARIABLES
from conformance.target import read_target

_FOLDER = Path(__file__).parent
_TARGET_FILE = Path("conformance.toml")
_EXITS: dict[int, int] = {pytest.ExitCode.OK: 0, pytest.ExitCode.USAGE_ERROR: 2, BAD_CONFIGURATION: BAD_CONFIGURATION}

command = typer.Typer()
Json = Annotated[bool, typer.Option("--json", help="Print JSON on stdout, and messages on stderr.")]


class Profile(StrEnum):
    """A profile selects the checks that run. The strict profile adds checks to the baseline."""

    BASELINE = "baseline"
    STRICT = "strict"


def _file(help_text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="FILE", help=help_text)
    return option


def _budget(help_text: str, default: int) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="NUMBER", min=1, help=f"{help_text}; by default {default}.")
    return option


def _stop(message: object, code: int) -> NoReturn:
    print(printable(f"error: {message}"), file=sys.stderr)
    raise typer.Exit(code)


@command.command()
def run(
    url: Annotated[str | None, typer.Argument(help="An agent's URL, or its card's.")] = None,
    own: Annotated[bool, typer.Option("--self", help="Start a temporary local gateway, and check it.")] = False,
    target: Annotated[Path | None, _file(f"The file from `conformance init`; by default {_TARGET_FILE}.")] = None,
    card: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="The agent's card, if it is not at the well-known URL.")
    ] = None,
    profile: Annotated[Profile | None, typer.Option(help="By default baseline; --self adds the strict checks.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="IDS", help="Ids or areas, such as TOK-02,CRD.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="IDS", help="Ids or areas to report as not run.")] = None,
    accept: Annotated[Path | None, _file("Failures that do not fail the run: an id and a reason a line.")] = None,
    fail_on: Annotated[Severity, typer.Option(help="The least severity that fails the run.")] = "low",
    html: Annotated[Path | None, _file("Write a page for an auditor.")] = None,
    junit: Annotated[Path | None, _file("Write JUnit XML.")] = None,
    sarif: Annotated[Path | None, _file("Write SARIF 2.1.0, for code scanning.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show each check, and each finding in full.")] = False,
    program: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="With --self: another build's command.")
    ] = None,
    keep: Annotated[Path | None, typer.Option(metavar="FOLDER", help="With --self: leave its files here.")] = None,
    replicas: Annotated[
        int | None, typer.Option(metavar="COUNT", min=1, help="With --self: run this many replicas behind nginx.")
    ] = None,
    postgres_url: Annotated[
        str | None, typer.Option(metavar="URL", help="With --replicas: an empty database for their store.")
    ] = None,
    default_limits: Annotated[
        bool, typer.Option("--default-limits", help="With --self: shorten none of its limits.")
    ] = False,
    slow: Annotated[bool, typer.Option("--slow", help=f"Let a check wait up to {SLOW_CHECK_SECONDS} seconds.")] = False,
    check_seconds: Annotated[int | None, _budget("The longest that a check may wait", Budget.check_seconds)] = None,
    check_requests: Annotated[int | None, _budget("The most that a check may send", Budget.check_requests)] = None,
    run_seconds: Annotated[int | None, _budget("No check begins after this time", Budget.run_seconds)] = None,
    run_requests: Annotated[int | None, _budget("No check begins after this many", Budget.run_requests)] = None,
    json: Json = False,
) -> None:
    """Check a deployment. The exit code is 1 if a check fails or ends in an error, or if none could run."""
    if not (url or own or target):
        if not _TARGET_FILE.exists():
            raise typer.BadParameter("give a URL, --target FILE or --self, or first run `conformance init URL`")
        target = _TARGET_FILE
    given: dict[str, object] = {"url": url, "target": target, "profile": profile, "accept": accept, "program": program}
    given |= {"keep": keep, "only": ",".join(only or []), "report-html": html, "report-junit": junit}
    given |= {
        "skip": ",".join(skip or []),
        "card": card,
        "replicas": replicas,
        "postgres-url": postgres_url,
        "report-sarif": sarif,
    }
    given |= {"check-seconds": check_seconds, "check-requests": check_requests}
    given |= {"fail-on": fail_on, "run-seconds": run_seconds, "run-requests": run_requests}
    arguments = [f"--{name}={value}" for name, value in given.items() if value] + ["--self"] * own
    arguments += ["--default-limits"] * default_limits + ["--slow"] * slow
    # The user's own pytest setup must not change which checks run.
    quiet = ["-pno:terminal", "-pno:cacheprovider", "--disable-plugin-autoload", "--capture=no", "--assert=plain"]
    # Nor may a real gateway's variables, which can name its URL or its database, reach the one that --self starts.
    gateways = [name for name in os.environ if own and name.upper().startswith("A2A_GATEWAY_")]
    for variable in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", *gateways):
        os.environ.pop(variable, None)
    progress = TerminalOutput(sys.stderr if json else sys.stdout, verbose=verbose)
    code = pytest.main([str(_FOLDER), "-c", str(_FOLDER / "pytest.ini"), *quiet, *arguments], [progress])
    if json and progress.report:
        print(json_report.render(progress.report), end="")
    raise typer.Exit(_EXITS.get(code, 1))


@command.command()
def compare(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Two or more reports of `run --json`.")],
    json: Json = False,
) -> None:
    """Set reports side by side. The exit code is 1 if a later one has a regression against the first."""
    if not files[1:]:
        raise typer.BadParameter("give two or more reports, with the baseline first")
    try:
        comparison = Comparison(files)
    except SetupError as error:
        _stop(error, BAD_CONFIGURATION)
    text = json_module.dumps(comparison.as_json(), indent=2) if json else comparison.as_text()
    print(text.encode(encoding := sys.stdout.encoding or "utf-8", "backslashreplace").decode(encoding))
    raise typer.Exit(1 if comparison.regressions else 0)


@command.command("list")
def list_checks(json: Json = False) -> None:
    """Show the checks, with the severity and level of each, and what it needs."""
    if json:
        print(json_module.dumps({"checks": [each.as_json() for each in all_checks()]}, indent=2))
        return
    print(f"{'ID':8}{'SEVERITY':10}{'LEVEL':8}{'PROFILE':10}{'NEEDS':26}BEHAVIOUR")
    for each in all_checks():
        needs = ",".join(each.needs) or "-"
        print(f"{each.id:8}{each.severity:10}{each.level:8}{each.profile:10}{needs:26}{each.title}")


@command.command()
def init(
    place: Annotated[
        str | None, typer.Argument(metavar="[URL|FILE]", help="A target to probe, or where to write an example.")
    ] = None,
    target: Annotated[Path, _file("Where to write the file.")] = _TARGET_FILE,
    card: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="The agent's card, if the target serves none.")
    ] = None,
    key_env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VARIABLE",
            help=f"It holds a key, token or client secret; by default {', and then '.join(KEY_VARIABLES)}.",
        ),
    ] = None,
    client_id: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="The OAuth client whose secret the key is.")
    ] = None,
    header: Annotated[str | None, typer.Option(metavar="NAME", help="The key's header, if it is not found.")] = None,
    fixed_header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for every request, which is no secret.")
    ] = None,
    secret_header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VARIABLE'", help="The same, with a secret from a variable.")
    ] = None,
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Another origin of the target's, such as its issuer's.")
    ] = None,
    ca_file: Annotated[Path | None, _file("The only TLS roots to trust.")] = None,
    certificate: Annotated[Path | None, _file("A client certificate for every connection.")] = None,
    certificate_key: Annotated[Path | None, _file("The key of that certificate.")] = None,
) -> None:
    """Probe a URL and write a target file for it, or write an example of every key. No file is overwritten."""
    files = {"card": card, "ca_file": ca_file, "certificate": certificate, "certificate_key": certificate_key}
    given = {name: value for name, value in {**files, "origins": origin}.items() if value}
    url = place if "://" in (place or "") else None
    if not url and (given or key_env or client_id or header or fixed_header or secret_header):
        raise typer.BadParameter("these options go with a URL, which begins with https:// or http://")
    file = Path(place) if place and not url else target
    text, lines, first = (_FOLDER / "target.example.toml").read_text("utf-8"), [], "Fill in what you can, then"
    if url and not file.exists():
        options = InitOptions(
            url, given, key_env or [], client_id or [], header, fixed_header or [], secret_header or []
        )
        try:
            starter, text = describe(options, file.parent)
        except SetupError as error:
            _stop(error, 1)
        lines, first = ["Found:", *(f"  {each}" for each in starter.found), "", *starter.to_do], "Next"
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        _stop(f"{file}: {error.strerror}", 1)
    option = "" if file == _TARGET_FILE else f" --target {shlex.quote(str(file))}"
    said = printable("\n".join([*lines, f"Wrote {file}. {first}: a2a-gateway conformance run{option}"]))
    print(said.encode(encoding := sys.stdout.encoding or "utf-8", "backslashreplace").decode(encoding))


@command.command()
def serve(target: Annotated[Path, _file("The target file.")] = _TARGET_FILE) -> None:
    """Keep the suite's mocks up until Ctrl-C, so that they can be registered with the target."""
    with InterruptHandler().installed(), ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            mocks = start_mocks(read_target(target), KnownSecrets(), stack)
        except SetupError as error:
            _stop(error, BAD_CONFIGURATION)
        # The agent `guarded` verifies the local gateway's token, so only --self can use it.
        keys, agents = mocks.keys.folder, {name: each for name, each in mocks.agents.items() if name != "guarded"}
        rows = [("agent", each.name, each.url, f"{keys / name}.jwks.json") for name, each in agents.items()]
        rows += [("tools", each.name, each.url, "") for each in mocks.tools.values()]
        rows += [("issuer", "", each.url, "") for each in mocks.issuers]
        for kind, name, url, key_file in [
            *rows,
            ("webhook", "", mocks.hook_url, ""),
            ("TLS root", "", "", keys / "ca.pem"),
        ]:
            print(f"{kind:10}{name:22}{url:{len(mocks.tls_url) + 19}}{key_file}".rstrip(), flush=True)
        threading.Event().wait()

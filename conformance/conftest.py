"""This pytest plugin adds the suite's options, selects the checks, sets up the run and writes the reports."""

import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from conformance.budget import SLOW_CHECK_SECONDS, Budget
from conformance.catalog import all_checks
from conformance.check_definition import SEVERITIES, Check
from conformance.errors import SetupError
from conformance.files import read_accepted
from conformance.interrupts import InterruptHandler
from conformance.redaction import printable
from conformance.reports import html, json, junit, sarif, terminal
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner

BAD_CONFIGURATION = 78
MOST_REPLICAS = 16
_REPORT = pytest.StashKey[Report]()
_SKIPPED = pytest.StashKey[set[str]]()
_WRITERS: dict[str, Callable[[Report], str]] = {
    "report_json": json.render,
    "report_junit": junit.render,
    "report_html": html.render,
    "report_sarif": sarif.render,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("conformance").addoption
    option("--self", action="store_true", help="Check a temporary local gateway. It is the default.")
    option("--url", help="Check the agent at this URL, or at this card's.")
    option("--target", type=Path, metavar="FILE", help="Check the deployment that this file describes.")
    option("--card", metavar="FILE|URL", help="The agent's card, if it is not at the well-known URL.")
    option("--profile", choices=("baseline", "strict"), help="By default baseline; --self adds the strict checks.")
    option("--only", action="append", default=[], metavar="IDS", help="Ids or areas, such as TOK-02,CRD.")
    option("--skip", action="append", default=[], metavar="IDS", help="Ids or areas to report as not run.")
    option("--accept", type=Path, metavar="FILE", help="Failures that do not fail the run.")
    option("--fail-on", choices=SEVERITIES, default="low", help="The least severity that fails the run.")
    option("--program", type=shlex.split, metavar="COMMAND", help="With --self: the gateway's command.")
    option("--keep", type=Path, metavar="FOLDER", help="With --self: leave its files in this new folder.")
    option("--replicas", type=int, metavar="COUNT", help="With --self: run this many replicas behind nginx.")
    option("--postgres-url", metavar="URL", help="With --replicas: an empty database for their store.")
    option("--default-limits", action="store_true", help="With --self: shorten none of the gateway's limits.")
    option("--slow", action="store_true", help=f"Let a check wait up to {SLOW_CHECK_SECONDS} seconds.")
    for each in fields(Budget):
        option(f"--{each.name.replace('_', '-')}", type=int, metavar="NUMBER", help=f"By default {each.default}.")
    for name in _WRITERS:
        option(f"--{name.replace('_', '-')}", type=Path, metavar="FILE", help="Write the report in this format.")


def _budget(option: Namespace) -> Budget:
    given = {each.name: value for each in fields(Budget) if (value := getattr(option, each.name)) is not None}
    return Budget(**({"check_seconds": SLOW_CHECK_SECONDS} if option.slow else {}) | given)


def pytest_configure(config: pytest.Config) -> None:
    """Refuse options that conflict, and empty the report files."""
    option = config.option
    if option.self and (option.url or option.target):
        raise pytest.UsageError("--self takes no URL and no --target")
    if (option.program or option.keep) and (option.url or option.target):
        raise pytest.UsageError("--program and --keep go with --self")
    if option.card and not (option.url or option.target):
        raise pytest.UsageError("--card goes with a URL or --target")
    if option.default_limits and (option.url or option.target):
        raise pytest.UsageError("--default-limits goes with --self")
    if min(astuple(_budget(option))) < 1:
        raise pytest.UsageError("a budget's seconds and requests must be 1 or more")
    if option.replicas is not None or option.postgres_url:
        if option.url or option.target or not (option.replicas and option.postgres_url):
            raise pytest.UsageError("--replicas and --postgres-url go together, and with --self")
        if not 1 <= option.replicas <= MOST_REPLICAS:
            raise pytest.UsageError(f"--replicas takes 1 to {MOST_REPLICAS}")
    if option.url and option.target:
        raise pytest.UsageError("give a URL or --target, not both: the file's clients and `allow` are for its own url")
    if getattr(option, "numprocesses", None):
        raise pytest.UsageError("the checks share one target and its mocks, so they cannot run in parallel")
    for path in filter(None, map(config.getoption, _WRITERS)):
        if path.is_dir() or not path.absolute().parent.is_dir():
            raise pytest.UsageError(f"a report cannot be written to {path}")
        if path.is_file():  # Otherwise, if this run cannot start, an old report could be mistaken for its report.
            path.write_bytes(b"")


def _check_of(item: Any) -> Check | None:
    entry = getattr(item, "callspec", None) and item.callspec.params.get("entry")
    return entry if isinstance(entry, Check) else None


def _ids_in(config: pytest.Config, option: str) -> set[str]:
    """Return the ids of the checks that an option names, by id or by area."""
    named = [each.upper() for text in config.getoption(option) for each in text.replace(",", " ").split()]
    known = {name for each in all_checks() for name in (each.id, each.id[:3])}
    if unknown := [each for each in named if each not in known]:
        raise pytest.UsageError(f"{option}: there is no check or area {printable(unknown[0])}")
    return {each.id for each in all_checks() if each.id in named or each.id[:3] in named}


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the checks that `--only` selects, and sort them by area and id."""
    wanted, config.stash[_SKIPPED] = _ids_in(config, "--only"), _ids_in(config, "--skip")
    ranked = sorted(((entry, item) for item in items if (entry := _check_of(item))), key=lambda pair: pair[0].rank)
    # The checks that wait come last, because a crash that another check causes would pass for an expiry.
    ranked.sort(key=lambda pair: bool(pair[0].waits_for))
    chosen = [item for entry, item in ranked if not wanted or entry.id in wanted]
    items[:] = chosen + [item for item in items if not _check_of(item)]


@pytest.fixture(scope="session")
def runner(request: pytest.FixtureRequest) -> Iterator[CheckRunner]:
    """Set up the target and the mocks once, and yield the runner that every check uses."""
    option, progress = request.config.option, request.config.pluginmanager.get_plugin(terminal.TerminalOutput.NAME)
    run_options = RunOptions(
        option.url,
        option.target,
        option.program,
        option.keep,
        option.replicas,
        option.postgres_url,
        card=option.card,
        default_limits=option.default_limits,
        budget=_budget(option),
    )
    profile = option.profile or "baseline"
    # --self runs the strict checks by default, because only the strict rule in CLI-03 needs a gateway setting.
    runs_all = profile == "strict" or (run_options.is_self and not option.profile)
    with ExitStack() as stack:
        interrupts = InterruptHandler()
        stack.enter_context(interrupts.installed())
        try:
            accepted = read_accepted(option.accept, {each.id for each in all_checks()}) if option.accept else {}
            run = open_run(run_options, stack, interrupts, strict=profile == "strict")
        except SetupError as error:
            pytest.exit(printable(f"error: {error}"), BAD_CONFIGURATION)
        report = Report(run.target.url or run.endpoint.url, profile, f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC")
        report.stated = run.target.stated.model_dump(exclude_none=True)
        report.target_file = option.target
        report.supplied = {need for each in all_checks() for need in each.needs if getattr(run.target, need)}
        request.config.stash[_REPORT] = report
        waiting = [entry for item in request.session.items if (entry := _check_of(item)) and entry.waits_for]
        skipped = request.config.stash[_SKIPPED]
        waiting = [each for each in waiting if each.id not in skipped]
        if progress:
            progress.start(report, len(request.session.items))
            progress.announce(run.budget.describe([report.stated.get(each.waits_for, 0) for each in waiting]))
        show = progress.show if progress else lambda _: None
        runner = CheckRunner(
            run,
            report,
            accepted,
            show,
            runs_strict_checks=runs_all,
            waiting=waiting,
            skipped=skipped,
            fail_on=option.fail_on,
        )
        yield runner
        runner.fail_late_arrivals()


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    """Write the reports, if the run was completed."""
    config, report = session.config, session.config.stash.get(_REPORT, None)
    # The report of a partial run could be mistaken for that of a complete run.
    if report is None or exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or session.shouldfail:
        return
    if not report.is_success:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    report.results.sort(key=lambda result: result.check.rank)
    report.left_out = len(all_checks()) - len(report.results)
    for name, write in _WRITERS.items():
        if path := config.getoption(name):
            path.write_text(write(report), encoding="utf-8")
    if progress := config.pluginmanager.get_plugin(terminal.TerminalOutput.NAME):
        progress.finish(report)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if report := config.stash.get(_REPORT, None):
        terminalreporter.write_line(" ".join([terminal.totals(report), *(each.check.id for each in report.blocking)]))
        for cause in report.causes:
            terminalreporter.write_line(f"{cause.problem}. {cause.fix}")

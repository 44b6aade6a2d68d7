"""Which policy a command is about: the one in force, the home's files, or a draft in another folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.analysis.progress import AnalysisProgress
from a2a_gateway.cli._shared import output
from a2a_gateway.cli.policy.progress import analyse_here, analyse_in_gateway
from a2a_gateway.config.home import SETTINGS_FILE, Home, PolicyFiles
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import ConfigError, Problem
from a2a_gateway.revision.build import build_revision
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.folder import DataFolder

Draft = Annotated[
    Path | None,
    typer.Option(
        "--draft", metavar="DIR", help="Use the policy/ and keys/trusted/ in this folder. It can be the home."
    ),
]


def files_in(folder: Path) -> PolicyFiles:
    if not (folder / TRUST_FILE).exists():
        fix = "name the folder that holds policy/ and keys/trusted/"
        raise ConfigError(Problem(str(folder), f"it has no {TRUST_FILE}", fix=fix))
    return Home(folder).read_policy_files()


def is_running(home: Home) -> bool:
    """A checkout of the policy alone has no settings and no store."""
    return (home.root / SETTINGS_FILE).exists() and DataFolder(home.data).is_in_use()


def ask(
    home: Home,
    draft: Path | None,
    offline: Callable[[Revision], object],
    method: Literal["GET", "POST"],
    path: str,
    arguments: dict[str, Any],
) -> Any:
    """The revision in force answers, unless there is none or a draft is named."""
    if draft is None and is_running(home):
        return AdminClient(home).admin(method, path, **{"params" if method == "GET" else "json": arguments})
    return as_json(offline(_from_the_files(home, draft)))


def survey(
    home: Home,
    draft: Path | None,
    offline: Callable[[Revision, AnalysisProgress], object],
    path: str,
    arguments: dict[str, Any],
    seconds: int,
) -> Any:
    """As `ask`, for a question that can take long."""
    if draft is None and is_running(home):
        return analyse_in_gateway(home, "GET", path, arguments, seconds)
    return as_json(analyse_here(partial(offline, _from_the_files(home, draft)), seconds))


def _from_the_files(home: Home, draft: Path | None) -> Revision:
    if draft is None:
        output.say("The gateway is not running, so this is about the files.")
    return build_revision(files_in(draft or home.root))


def as_json(report: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(report))

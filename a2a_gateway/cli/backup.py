import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway._lib.files import move, sync_path
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.audit.checkpoints import checkpoint_folder
from a2a_gateway.audit.reader import archive_folder
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.config.home import SETTINGS_FILE, Home
from a2a_gateway.doctor.tool_listing import sandbox_of
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy_editing.trust_edit import read_trust
from a2a_gateway.store.folder import DataFolder


def command(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder outside the home.")],
    json: Json = False,
) -> None:
    """The copy is a home that `store restore` makes ready to serve. Guard it as you do the original."""
    home, target = home_of(context), folder.resolve()
    if target.is_relative_to(home.root.resolve()) or (target.exists() and any(target.iterdir())):
        raise GatewayError(f"{folder} must be a new or empty folder outside the home")
    _require_closed_to_tools(home, target)
    session, data = AdminClient(home), DataFolder(home.data)
    snapshot = data.snapshots / session.admin("POST", "store/snapshot")["file"]
    parts = [snapshot, checkpoint_folder(data), archive_folder(data), home.data / ".gitignore"]
    parts += [home.root / name for name in ("policy", "keys", *_tls_files(session))]

    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".partial-") as partial:
        for part in (*filter(Path.exists, parts), home.root / SETTINGS_FILE):
            _copy(part, Path(partial) / part.relative_to(home.root))
        (Path(partial) / "data").chmod(0o700)
        for path in Path(partial).rglob("*"):
            sync_path(path)
        # The settings last, so that a backup that was cut short is not a home.
        for path in sorted(Path(partial).iterdir(), key=lambda path: path.name == SETTINGS_FILE):
            move(path, target / path.name)
    if json:
        output.show_json({"folder": str(target), "snapshot": snapshot.name})
    else:
        output.show(f"Backed up to {target}, private keys included.")
        output.show("To use it, copy it to a new home and run `a2a-gateway store restore` there.")


def _require_closed_to_tools(home: Home, target: Path) -> None:
    """The sandbox protects the home's keys, and would not know these copies."""
    trust = read_trust(home)
    sandbox = sandbox_of(home, home.read_settings(), trust)
    for name, entry in trust.tools.items():
        if sandbox.lets_read(entry, target):
            raise GatewayError(f"the tool server {name} may read {target}, and a backup has the keys; put it elsewhere")


def _tls_files(session: AdminClient) -> list[str]:
    tls = session.settings.tls
    names = list(filter(None, (tls.cert_file, tls.key_file, tls.client_ca_file))) if tls else []
    outside = [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]
    for name in outside:
        output.say(f"warning: {name} is not named from inside the home, so it is not in the backup.")
    return [name for name in names if name not in outside]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        # Not the draft of a checkpoint file, which may be gone in a moment.
        shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*.checkpoint.*"))
    else:
        shutil.copy2(source, target)

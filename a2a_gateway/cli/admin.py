import asyncio
from typing import Annotated, Any

import typer

from a2a_gateway.admin.api import OPERATIONS
from a2a_gateway.admin.openapi.document import openapi_document
from a2a_gateway.app import rebuilder_for
from a2a_gateway.audit.checkpoints import CheckpointSigner
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of, validated
from a2a_gateway.cli.client_credentials import replace_admin_key
from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.home import SETTINGS_FILE, Home
from a2a_gateway.config.keyring import ADMIN_CLIENT, ADMIN_KEY, read_key_rotation
from a2a_gateway.config.settings import ServerSettings, Settings
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.policy_editing.trust_edit import edit_trust
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.clock_keeper import using_saved_clock
from a2a_gateway.state.deny_list import DenyList, lifted
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.store import open_store

command = typer.Typer()


@command.command()
def openapi(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Option(help="The gateway's public URL. Default: the home's, or else that of a new home.")
    ] = None,
) -> None:
    """Print the admin API's OpenAPI description. It needs no home, and no running gateway."""
    home = home_of(context)
    if url:
        public_url = validated(ServerSettings, {"public_url": url}).public_url or url
    elif (home.root / SETTINGS_FILE).exists():
        public_url = home.read_settings().public_url
    else:
        public_url = Settings().public_url
    output.show_json(openapi_document(OPERATIONS.values(), public_url))


@command.command()
def recover(context: typer.Context, json: Json = False) -> None:
    """Make a new keys/admin.pem, and lift the locks on the client `admin`. The gateway must be stopped."""
    home = home_of(context)
    with edit_trust(home) as edit:
        if DataFolder(home.data).is_in_use():
            raise GatewayError("the gateway is running; stop it first")
        if ADMIN_CLIENT in edit.trust.clients:
            edit.update("client", ADMIN_CLIENT, {"previous": None})
        else:
            edit.add("client", ADMIN_CLIENT, {"uid": new_uid(), "groups": ["admins"], "scopes": list(SCOPES)})
        with using_saved_clock(DataFolder(home.data)):
            unlocked = asyncio.run(_unlock(home, replace_admin_key(home, edit)))
    if json:
        output.show_json({"key": ADMIN_KEY, "locks_removed": unlocked})
    else:
        output.show(
            f"{ADMIN_KEY} is new, and the old key no longer works. Locks removed: {', '.join(unlocked) or 'none'}."
        )


async def _unlock(home: Home, revision: Revision) -> list[str]:
    uid = revision.clients[ADMIN_CLIENT].entry.uid
    names = {name for login in revision.admin_principals() if login.uid == uid for name in login.lock_names}
    names.add(f"key:{read_key_rotation(home, 'token').private[-1].kid}")
    async with open_store(rebuilder_for(home, home.read_settings().store)) as store:
        locks = [row for row in (await DenyList.load(store)).locks if names & {row.target, row.alias}]
        details: dict[str, Any] = {"locks_removed": [row.target for row in locks]}
        checkpoint_signer = CheckpointSigner(store, read_key_rotation(home, "audit"))
        await checkpoint_signer.resume()
        await store.append(*map(lifted, locks), store.audit_row("RecoverAdmin", details), admitted=True)
        await checkpoint_signer.seal()
    return [row.target for row in locks]

import shlex
from pathlib import Path
from typing import Annotated

import typer

import a2a_gateway
from a2a_gateway._lib.files import replace_file
from a2a_gateway.app import rebuilder_for
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.home import POLICY_TESTS, SETTINGS_FILE, TRUSTED_KEYS
from a2a_gateway.config.keyring import ADMIN_CLIENT, ADMIN_KEY, generate_key_files, read_keyring
from a2a_gateway.config.settings import DEFAULT_PORT, StoreSettings
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.clients import new_uid
from a2a_gateway.jose.keys import load_public_keys
from a2a_gateway.policy_editing.toml_text import with_entry
from a2a_gateway.store.recovery.startup import create_store

_STARTER_FILES = ("starter.cedar", "schema.cedarschema", "trust.toml", "tests/examples.toml")
_SETTINGS = """\
# Read once, when the gateway starts. Who exists and who may do what is in policy/.

[server]
host = "127.0.0.1"
port = {port}
# Any other host needs [tls] below, or a proxy in front that ends TLS:
# public_url = "https://gateway.example.com"
# tls_proxy = true

# [tls]
# cert_file = "keys/tls-chain.pem"
# key_file = "keys/tls-key.pem"
"""


def command(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = DEFAULT_PORT,
    json: Json = False,
) -> None:
    """It never overwrites a file."""
    home, keys = home_of(context), generate_key_files()
    files = _starter_policy(keys[ADMIN_KEY]) | {"keys/.gitignore": "/*.pem\n/*.key\n/*.secret\n"}
    if taken := [name for name in (SETTINGS_FILE, "data", *keys, *files) if (home.root / name).exists()]:
        raise GatewayError(
            f"{home.root} already has {', '.join(taken[:3])}, so nothing was changed. Choose another folder with -C."
        )

    for folder in (POLICY_TESTS, TRUSTED_KEYS):
        (home.root / folder).mkdir(parents=True, exist_ok=True)
    for name, key in keys.items():
        replace_file(home.root / name, key, 0o600)
    for name, text in files.items():
        replace_file(home.root / name, text.encode())
    create_store(rebuilder_for(home, StoreSettings()))
    replace_file(home.data / ".gitignore", b"*\n")
    # Last, as it is what makes this folder a home.
    replace_file(home.root / SETTINGS_FILE, _SETTINGS.format(port=port).encode())

    url, card_key = home.read_settings().public_url, read_keyring(home).signing["card"].private[0].kid
    if json:
        output.show_json({"home": str(home.root), "url": url, "card_kid": card_key})
        return
    output.show(f"Made a gateway home in {home.root}\n")
    output.show_fields(
        {
            f"  {SETTINGS_FILE}": f"it will serve {url}",
            "  policy/": "admins administer, anyone reads public cards, nothing else is allowed",
            "  keys/": f"private keys; cards will be signed by {card_key}",
            "  data/": "an empty store",
        }
    )
    where = "" if home.root == Path.cwd() else f" -C {shlex.quote(str(home.root))}"
    output.show(f"\nNext: a2a-gateway{where} serve")


def _starter_policy(admin_key: bytes) -> dict[str, str]:
    package = Path(a2a_gateway.__file__).parent
    # The wheel holds policy/ as starter/; a checkout has it beside the package.
    source = package / "starter" if (package / "starter").is_dir() else package.parent / "policy"
    files = {f"policy/{name}": (source / name).read_text() for name in _STARTER_FILES}
    public_keys = [key.as_jwk() for key in load_public_keys(admin_key)]
    admin = {"uid": new_uid(), "groups": ["admins"], "scopes": list(SCOPES), "public_keys": public_keys}
    return files | {TRUST_FILE: with_entry(files[TRUST_FILE], "clients", ADMIN_CLIENT, admin)}

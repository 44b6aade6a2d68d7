"""Creating a home: its keys, a starter policy, an admin client, an empty store and its settings."""

from pathlib import Path

import a2a_gateway
from a2a_gateway._lib.files import replace_file
from a2a_gateway.app import rebuilder_for
from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.home import POLICY_TESTS, SETTINGS_FILE, TRUSTED_KEYS, Home
from a2a_gateway.config.keyring import ADMIN_CLIENT, ADMIN_KEY, generate_key_files
from a2a_gateway.config.settings import StoreSettings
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


def create_home(home: Home, port: int) -> None:
    """Raises GatewayError, and writes nothing, if any of the files exists."""
    keys = generate_key_files()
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
    # The settings are written last, because they make this folder a home.
    replace_file(home.root / SETTINGS_FILE, _SETTINGS.format(port=port).encode())


def _starter_policy(admin_key: bytes) -> dict[str, str]:
    package = Path(a2a_gateway.__file__).parent
    # The wheel contains policy/ as starter/; a checkout has it beside the package.
    source = package / "starter" if (package / "starter").is_dir() else package.parent / "policy"
    files = {f"policy/{name}": (source / name).read_text() for name in _STARTER_FILES}
    public_keys = [key.as_jwk() for key in load_public_keys(admin_key)]
    admin = {"uid": new_uid(), "groups": ["admins"], "scopes": list(SCOPES), "public_keys": public_keys}
    return files | {TRUST_FILE: with_entry(files[TRUST_FILE], "clients", ADMIN_CLIENT, admin)}

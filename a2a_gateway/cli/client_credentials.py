"""A client's credential as trust.toml has it, and showing a new one."""

from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway._lib.files import move, replace_file
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import naming_key_file, read_file, read_public_keys
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import ADMIN_CLIENT, ADMIN_KEY
from a2a_gateway.identity.clients import hash_secret, new_secret
from a2a_gateway.jose.certificates import certificate_from_file
from a2a_gateway.jose.keys import generate_pem, load_public_keys
from a2a_gateway.policy_editing.trust_edit import TrustEdit
from a2a_gateway.revision.revision import Revision

KeyFile = Annotated[
    Path | None, typer.Option("--key", metavar="FILE", help="Its public key (JWKS, JWK or PEM), instead of a secret.")
]
CertFile = Annotated[
    Path | None, typer.Option("--cert", metavar="FILE", help="Its TLS certificate (PEM), instead of a secret.")
]


def new_credential(home: Home, key: Path | None, cert: Path | None) -> tuple[dict[str, Any], str | None]:
    """The entry's members, and the secret if one was made."""
    if key and cert:
        raise typer.BadParameter("give --key or --cert, not both")
    if key:
        return {"public_keys": [public.as_jwk() for public in read_public_keys(key)]}, None
    if cert:
        if not home.read_settings().takes_certificates:
            output.say("warning: it cannot log in until gateway.toml has client_ca_file or client_cert_header.")
        with naming_key_file(cert):
            return {"certificates": [certificate_from_file(read_file(cert)).thumbprint]}, None
    secret = new_secret()
    return {"secret_hash": hash_secret(secret)}, secret


def apply_and_show(home: Home, edit: TrustEdit, facts: dict[str, Any], secret: str | None, as_json: bool) -> None:
    result = facts | {"token_url": f"{home.read_settings().public_url}/oauth/token"}
    if secret:
        result["client_secret"] = secret
    try:
        edit.apply()
    finally:  # The entry is saved, so its secret must not be lost whatever else fails.
        output.show_json(result) if as_json else output.show_fields(result)
    if secret:
        output.say("Only a hash of the secret is kept, so it cannot be shown again.")


def replace_admin_key(home: Home, edit: TrustEdit) -> Revision:
    """Saves the edit. The key is on disk before trust.toml names it, and replaces the old one only after."""
    pem, path = generate_pem(), home.root / ADMIN_KEY
    public_keys = [key.as_jwk() for key in load_public_keys(pem)]
    edit.update("client", ADMIN_CLIENT, {"public_keys": public_keys, "secret_hash": None, "certificates": None})
    edit.check()
    replace_file(draft := path.with_suffix(".next.pem"), pem, 0o600)
    revision = edit.save()
    move(draft, path)
    return revision

"""`card`: signs and verifies Agent Cards, without a home."""

import asyncio
import json as json_module
import time
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway._lib.files import replace_file
from a2a_gateway.cards import sign_card
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.input_files import read_private_key_file, read_public_keys, read_required_file
from a2a_gateway.cli._shared.options import Json, checked, home_of
from a2a_gateway.config.home import Home
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.urls import checked_url
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.a2a.signers import CardSignerKeys
from a2a_gateway.upstream.fetch import DocumentFetcher

command = typer.Typer()


@command.command()
def sign(
    file: Annotated[Path, typer.Argument(help="The card; - for stdin.")],
    key: Annotated[Path, typer.Option(metavar="FILE", help="The private key: JWKS, JWK or PEM.")],
    kid: Annotated[str | None, typer.Option(help="The key id. Default: the JWK's, or else its thumbprint.")] = None,
    alg: Annotated[str | None, typer.Option(help="For RSA, RS256 or PS256; for Ed25519, EdDSA or Ed25519.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the signed card here, not to stdout.")] = None,
    json: Annotated[bool, typer.Option("--json", hidden=True)] = False,  # The card is JSON either way.
) -> None:
    """Sign a card. It needs no home."""
    signer = read_private_key_file(key, kid, alg)
    signed = sign_card(read_required_file(file), signer)
    if out:
        replace_file(out, (json_module.dumps(signed, indent=2, ensure_ascii=False) + "\n").encode())
    else:
        output.show_json(signed)
    output.say(f"Signed with {signer.algorithm} by key {signer.kid}.")


@command.command()
def verify(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="FILE|URL", help="The card, its URL, or its agent's; - for stdin.")],
    keys: Annotated[Path, typer.Option(metavar="FILE", help="The trusted keys: JWKS, JWK or PEM.")],
    json: Json = False,
) -> None:
    """Verify a card against keys that you trust. It needs no home."""
    trusted_keys = read_public_keys(keys)
    served_card = read_card_from(source, Limits(), home_of(context))
    verified = CardSignerKeys(trusted_keys, (), time.time()).verify(served_card, Limits())
    if json:
        facts = {"kid": verified.kid, "form": verified.form, "digest": verified.digest, "unsigned": verified.unsigned}
        output.show_json({"card": verified.card} | facts)
        return
    output.show_fields(
        {
            "verified": verified.card.get("name", "a card without a name"),
            "signed by": f"{verified.kid} ({verified.form} form)",
            "digest": verified.digest,
            "not signed": ", ".join(verified.unsigned) or "nothing: the signature covers the whole card",
        }
    )


def read_card_from(source: str, limits: Limits, home: Home) -> bytes:
    """Returns the bytes of a card from a file or a URL. If the home exists, its outbound proxy is used."""
    if not source.lower().startswith(("http://", "https://")):
        return read_required_file(Path(source))
    url = checked(checked_url, source, "URL")
    proxy = home.read_settings().proxy_for(home.root) if home.exists else None

    async def download() -> bytes:
        async with HttpClient(limits, proxy) as session:
            return (await DocumentFetcher(session, limits).card(url)).body

    return asyncio.run(download())

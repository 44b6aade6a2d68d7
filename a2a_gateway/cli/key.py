import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer

from a2a_gateway._lib.files import replace_file, sync_path
from a2a_gateway._lib.text import did_you_mean, quoted, timestamp, to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import CURVES, key_files, read_keyring, read_private_key, read_retired_key
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import PublicKey, generate_pem
from a2a_gateway.policy_editing.policy_edit import edit_lock

Purpose = Literal["token", "upstream", "card", "audit"]
_MOST_AT_ONCE = 4  # Each card key adds up to two signatures, and verifiers take only so many.
_NEXT_STEPS = {
    "token": "It signs from now on. Retire the old key once its tokens have expired.",
    "upstream": "It is published, and signs once the old key is retired. Give the agents the new JWKS first.",
    "card": "Both keys sign. Retire the old one once no caller has only that pinned.",
    "audit": "It signs from now on. Give auditors the new JWKS, and retire the old key.",
}

command = typer.Typer()


@dataclass(frozen=True)
class _Key:
    purpose: str
    path: Path
    public: PublicKey
    state: Literal["signs", "next", "verifies", "retired"]

    @property
    def facts(self) -> dict[str, Any]:
        made = to_the_second(timestamp(self.path.stat().st_mtime))
        file = f"keys/{self.path.name}"
        return {"purpose": self.purpose, "kid": self.public.kid, "state": self.state, "written_at": made, "file": file}


@command.command("list")
def list_keys(context: typer.Context, json: Json = False) -> None:
    """List the signing keys in keys/."""
    keys = [key.facts for key in _keys(home_of(context))]
    if json:
        output.show_json(keys)
    else:
        output.show_table(("PURPOSE", "KID", "STATE", "WRITTEN", "FILE"), (key.values() for key in keys))


@command.command()
def rotate(context: typer.Context, purpose: Purpose, json: Json = False) -> None:
    """Add a new key beside the old one, which goes on working until it is retired."""
    with edit_lock(home := home_of(context)):
        if sum(key.purpose == purpose and key.state != "retired" for key in _keys(home)) >= _MOST_AT_ONCE:
            raise GatewayError(f"there are {_MOST_AT_ONCE} {purpose} keys already; retire one first")
        number = 1 + max((*key_files(home, purpose), *key_files(home, purpose, "pub")))
        replace_file(path := home.root / f"keys/{purpose}.{number}.pem", generate_pem(CURVES[purpose]), 0o600)
        [facts] = (key.facts for key in _keys(home) if key.path == path)
        _reload_if_running(home)
    output.show_json(facts) if json else output.show(f"The new {purpose} key is {facts['kid']}. {_NEXT_STEPS[purpose]}")


# A key's id may start with "-".
@command.command(context_settings={"ignore_unknown_options": True})
def retire(
    context: typer.Context,
    which: Annotated[str, typer.Argument(metavar="KID|PURPOSE", help="A key, or the oldest one of a purpose.")],
    now: Annotated[bool, typer.Option("--now", help="It was stolen: end all that was done with its tokens.")] = False,
    json: Json = False,
) -> None:
    """Delete a private key. What it signed stops working, but for audit checkpoints: that public key is kept."""
    with edit_lock(home := home_of(context)):
        keys = [key for key in _keys(home) if key.state != "retired"]
        key = next((key for key in keys if which in (key.purpose, key.public.kid)), None)
        if key is None:
            known = [*CURVES, *(key.public.kid or "" for key in keys)]
            raise GatewayError(f"there is no key {quoted(which)} to retire.{did_you_mean(which, known)}")
        peers, facts = [each for each in keys if each.purpose == key.purpose], key.facts | {"state": "retired"}
        if peers == [key]:
            raise GatewayError(f"it is the only {key.purpose} key; run `a2a-gateway key rotate {key.purpose}` first")
        if key.purpose == "token" and key is peers[-1]:
            raise GatewayError("that key signs the tokens; run `a2a-gateway key rotate token` first")
        if key.purpose == "token" and not now:
            _require_tokens_expired(home, peers[peers.index(key) + 1])
        if key.purpose == "audit":
            replace_file(key.path.with_suffix(".pub"), msgspec.json.encode(key.public.as_jwk()))
        key.path.unlink()
        sync_path(key.path.parent)
        _reload_if_running(home)
        if now and key.purpose in ("token", "upstream"):
            _lock(home, f"key:{key.public.kid}")
    output.show_json(facts) if json else output.show(f"Retired the {key.purpose} key {key.public.kid}.")


def _keys(home: Home) -> list[_Key]:
    home.read_settings()
    read_keyring(home)  # So that nothing is built on keys that the gateway would refuse.
    keys = []
    for purpose in CURVES:
        paths = list(key_files(home, purpose).values())
        retired = key_files(home, purpose, "pub").values() if purpose == "audit" else ()
        keys += [_Key(purpose, path, read_retired_key(path), "retired") for path in retired]
        signing = {"card": paths, "upstream": paths[:1]}.get(purpose, paths[-1:])
        idle: Literal["next", "verifies"] = "next" if purpose == "upstream" else "verifies"
        keys += [_Key(purpose, p, read_private_key(p).public, "signs" if p in signing else idle) for p in paths]
    return keys


def _require_tokens_expired(home: Home, successor: _Key) -> None:
    left = successor.path.stat().st_mtime + home.read_settings().limits.access_token_seconds - time.time()
    if left > 0:
        raise GatewayError(f"tokens that it signed may be in use for {left:.0f} more seconds; wait, or pass --now")


def _lock(home: Home, target: str) -> None:
    """Streams and push configs outlast tokens, and so the key that signed those."""
    if (session := AdminClient(home)).is_running:
        session.admin("POST", "locks/add", json={"target": target, "reason": "retired with --now"})
    else:
        output.say(f"To end the push configs made with its tokens too, run `a2a-gateway lock add {target}` later.")


def _reload_if_running(home: Home) -> None:
    session = AdminClient(home)
    if not session.is_running:
        output.say("The gateway is not running; this takes effect when it starts.")
        return
    try:
        session.admin("POST", "keys/reload")
    except GatewayError:
        output.say("The change is saved in keys/ but NOT in force. Send the gateway SIGHUP.")
        raise

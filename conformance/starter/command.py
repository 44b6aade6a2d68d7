"""This module does the work of `conformance init URL`: it checks the options, probes, and writes the file."""

import tomllib
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from conformance.client.credentials import read_secret
from conformance.errors import CheckFailed, NotRun, SetupError
from conformance.protocol.json_values import Json
from conformance.redaction import KnownSecrets
from conformance.run_setup import new_http_client
from conformance.starter.login import ProbeLogin
from conformance.starter.probe import LoginNeeded, TargetProbe
from conformance.starter.target_file import KEY_VARIABLES, ClientKey, StarterFile
from conformance.suite_run import card_in_file
from conformance.target import target_from

_ERROR_CHARACTERS = 800


@dataclass(frozen=True)
class InitOptions:
    """The init options are what the user says about a target. `given` has keys of the target file."""

    url: str
    given: Json
    key_variables: list[str]
    client_ids: list[str]
    header: str | None
    fixed_headers: list[str]
    secret_headers: list[str]


def describe(options: InitOptions, folder: Path) -> tuple[StarterFile, str]:
    """Probe the target, and return what was found, with the text of a target file that goes in `folder`."""
    secrets, given = KnownSecrets(), dict(options.given)
    keys = _client_keys(options, secrets)
    given |= {"headers": headers} if (headers := _fixed_headers(options)) else {}
    header = {"first": {"api_key_env": keys[0].variable, "header": options.header}} if options.header else {}
    target = target_from({"url": options.url, "clients": header} | given, "the command line")
    target = target.model_copy(update={"clients": {}})
    given |= {"card": target.card} if target.card else {}
    card = card_in_file(target.card) if isinstance(target.card, Path) else {}
    with closing(new_http_client(target, secrets)) as http:
        login = ProbeLogin(http, target.url, secrets, keys[0].value, keys[0].client_id)
        login.headers = [options.header] if options.header else login.headers
        probe = TargetProbe(http, target.url, login, knows_header=bool(options.header))
        try:
            probe.look(card, target.card if isinstance(target.card, str) else "")
        except (SetupError, CheckFailed, NotRun) as error:
            advice = ""
            if isinstance(error, LoginNeeded):
                advice = f"{StarterFile(probe, given, keys, secrets).login_advice} If it serves no card, give --card."
            raise SetupError(" ".join(secrets.redact(f"{error} {advice}", _ERROR_CHARACTERS).split())) from None
    starter = StarterFile(probe, given, keys, secrets)
    target_from(tomllib.loads(text := starter.text(folder)), "what the target says about itself")
    return starter, text


def _fixed_headers(options: InitOptions) -> Json:
    """Return the target file's `headers`. Its model checks the names and the values."""
    headers: Json = {}
    for name, _, value in (each.partition(":") for each in options.fixed_headers):
        headers[name] = value.strip()
    for name, _, variable in (each.partition(":") for each in options.secret_headers):
        headers[name] = {"env": variable.strip()}
    if not all(":" in each for each in options.fixed_headers + options.secret_headers):
        raise SetupError("--fixed-header takes 'NAME: VALUE', and --secret-header takes 'NAME: VARIABLE'")
    return headers


def _client_keys(options: InitOptions, secrets: KnownSecrets) -> list[ClientKey]:
    """Return the keys of the clients `first` and `second`. A variable that the user names must be set."""
    named, ids = options.key_variables, options.client_ids
    if max(len(named), len(ids)) > len(KEY_VARIABLES):
        raise SetupError("give --key-env and --client-id at most twice, for the clients `first` and `second`")
    if not all(each.isascii() and each.isidentifier() for each in named):
        raise SetupError("--key-env takes the name of an environment variable, and not the key")
    keys = [ClientKey(*pair) for pair in zip_longest([*named, *KEY_VARIABLES[len(named) :]], ids, fillvalue="")]
    for number, key in enumerate(keys):
        if key.value or key.client_id or number < len(named):
            # A key that was pasted in place of its variable's name must not be printed.
            read_secret("--key-env" if number < len(named) else key.variable, key.variable, None, secrets)
        if key.value and ids and not key.client_id:
            raise SetupError(f"give a second --client-id, for the secret in {key.variable}")
    return keys

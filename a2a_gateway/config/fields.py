"""This module defines the types of value that several config sections share, such as names, digests and URLs."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, model_validator

from a2a_gateway.config.toml_file import InvalidSetting, TomlSection, setting
from a2a_gateway.config.urls import checked_url, is_cleartext

STORE_AGENT = "store"
# The store's skills are named PREFIX.VERB, which would collide with tools named SERVER.TOOL.
RESERVED_NAMES = frozenset({STORE_AGENT, "records", "leases", "memory", "tools", "context", "work", "workers"})
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

Scope = Literal["read", "write", "admin", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

HTTP_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"  # noqa: S105


def matching(pattern: str | re.Pattern[str], message: str, fix: str) -> Callable[[str], str]:
    """Return a validator that raises InvalidSetting unless the whole value matches the pattern."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise InvalidSetting(message, fix)
        return value

    return check


checked_name = matching(
    NAME_PATTERN, "not a valid name", 'use up to 64 ASCII letters, digits, "-" and "_", a letter or digit first'
)


def checked_entry_name(name: str) -> str:
    if checked_name(name).lower() in RESERVED_NAMES:
        raise InvalidSetting("this name is reserved for the store", "choose another name")
    return name


_checked_uid = matching(r"[0-9a-f]{32}", "not a uid", "use 32 random hex digits: openssl rand -hex 16")
_checked_digest = matching(
    r"sha256:[0-9a-f]{64}", 'not "sha256:" and 64 hex digits', "let the `add` command write this value"
)
_checked_file_name = matching(r"[^./\\][^/\\]*", "not a plain file name", "give its name alone, without a folder")

Name = Annotated[str, AfterValidator(checked_name)]
EntryName = Annotated[str, AfterValidator(checked_entry_name)]
Uid = Annotated[str, AfterValidator(_checked_uid)]
Digest = Annotated[str, AfterValidator(_checked_digest)]
Url = Annotated[str, AfterValidator(checked_url)]
FileName = Annotated[str, AfterValidator(_checked_file_name)]
LegacyRest = Literal["python-sdk", "proto"]
SecretMethod = Literal["client_secret_basic", "client_secret_post"]


class SecretSource(TomlSection):
    """A secret source names the environment variable or the file that contains a secret."""

    env: str | None = setting(None, "The gateway's environment variable that contains the secret.")
    file: str | None = setting(None, "The file that contains the secret instead, absolute or relative to the home.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise InvalidSetting("a secret comes from one place, and never from this file", "set either env or file")
        return self


def require_encrypted(urls: Mapping[str, str | None], *, allow_http: bool) -> None:
    """Raise InvalidSetting for a URL that uses plain HTTP beyond loopback, unless `allow_http` is set."""
    for key, url in urls.items():
        if url and is_cleartext(url) and not allow_http:
            fix = "use https, or set allow_http = true (--allow-http) if something else encrypts that hop"
            raise InvalidSetting("calls would cross the network unencrypted", fix, key=(key,))

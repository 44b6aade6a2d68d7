"""This module defines the `[guard]` table of trust.toml, which sets what the guard does with each finding."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from a2a_gateway.config.fields import matching
from a2a_gateway.config.toml_file import TomlSection, positive, setting

Mode = Literal["off", "flag", "redact", "block"]
Check = Literal[
    "hidden_text", "secrets", "foreign_images", "phrases", "media_type", "file_name", "file_host", "role", "turns"
]

SecretKind = Literal[
    "aws_key",
    "cloud_secret",
    "gateway_secret",
    "github_token",
    "gitlab_token",
    "google_key",
    "jwt",
    "model_vendor_key",
    "package_token",
    "private_key",
    "slack_token",
    "stripe_key",
    "url_password",
]

_checked_scheme = matching(r"[a-z][a-z0-9+.-]*", "not a URL scheme in lower case", 'write "s3" or "file", with no ":"')
_checked_host = matching(
    r"(\*\.)?[a-z0-9_.:-]+", "not a host in lower case", 'write "cdn.example.com" or "*.example.com"'
)


class Checks(TomlSection):
    """Checks are the guard's settings. The mode of each check is "off", "flag", "redact" or "block"."""

    hidden_text: Mode = setting(
        "redact", "The mode for tag characters, direction overrides, terminal escapes and invisible runs."
    )
    secrets: Mode = setting("redact", "The mode for private keys, vendors' tokens, JWTs and passwords in URLs.")
    foreign_images: Mode = setting(
        "flag", "The mode for Markdown and HTML images from beyond `hosts`. If unset, agents' replies use `redact`."
    )
    phrases: Mode = setting("flag", "The mode for words that address a model. It is a hint, and is easy to evade.")
    media_type: Mode = setting("redact", "The mode for a file type that can run script, unless the card declares it.")
    file_name: Mode = setting(
        "redact", "The mode for a file name that is a path. A path that stays in its folder is only flagged."
    )
    file_host: Mode = setting("redact", "The mode for a file URL that is not public https or in `hosts` or `schemes`.")
    role: Mode = setting("block", "The mode for an agent's message that claims the user's role.")
    turns: Mode = setting("block", "The mode for more than `input_turns` requests for input. `redact` blocks too.")
    input_turns: int = positive(20, "The number of requests for input in one task or tool call.")
    hosts: list[Annotated[str, AfterValidator(_checked_host)]] = setting(
        [], "The hosts allowed for files and images, besides the source's own. A host may start with `*.`."
    )
    schemes: list[Annotated[str, AfterValidator(_checked_scheme)]] = setting(
        [], "The URL schemes, such as `s3`, whose files are allowed at any host."
    )
    allowed_secrets: list[SecretKind] = setting([], "The kinds of secret that are only flagged.")
    taints: list[Check] = setting(["hidden_text"], "The checks whose findings taint the receiver.")

    def mode(self, check: Check, kind: str) -> Mode:
        """Return the mode for one kind of finding. An allowed kind of secret is only flagged."""
        mode: Mode = getattr(self, check)
        return "flag" if mode != "off" and kind in self.allowed_secrets else mode

    @property
    def blocking_secrets(self) -> Self:
        return self.model_copy(update={"secrets": "block", "allowed_secrets": []})

    @property
    def for_agent_replies(self) -> Self:
        """These settings with foreign images redacted, unless that mode is set.

        Clients render an agent's replies as Markdown, and so load their images. Requests and tools' results go to a
        model.
        """
        is_set = "foreign_images" in self.model_fields_set
        return self if is_set else self.model_copy(update={"foreign_images": "redact"})

    def under(self, overrides: "Checks | None") -> Self:
        """Return these settings with the values that `overrides` sets explicitly. Its defaults change nothing."""
        return self.model_copy(update=overrides.model_dump(exclude_unset=True)) if overrides else self

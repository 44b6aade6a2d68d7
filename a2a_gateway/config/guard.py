"""What the guard does about each thing that it finds."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from a2a_gateway.config.fields import matching
from a2a_gateway.config.toml_file import TomlSection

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


def _mode(default: Mode, description: str) -> Any:
    return Field(default=default, description=description)


class Checks(TomlSection):
    """Each mode is "off", "flag", "redact" or "block"."""

    hidden_text: Mode = _mode("redact", "Tag characters, direction overrides, terminal escapes, invisible runs.")
    secrets: Mode = _mode("redact", "Private keys, vendors' tokens, JWTs and passwords in URLs.")
    foreign_images: Mode = _mode(
        "flag", "Markdown and HTML images that load from beyond `hosts`. Unset, it is `redact` in an agent's replies."
    )
    phrases: Mode = _mode("flag", "Words that address a model. It is a hint, and is easy to get round.")
    media_type: Mode = _mode("redact", "A file of a type that can run script, unless the card declares that type.")
    file_name: Mode = _mode("redact", "A name that is a path. One that stays below its folder is only flagged.")
    file_host: Mode = _mode("redact", "A file's URL that is not public https, at one of `hosts` or of `schemes`.")
    role: Mode = _mode("block", "An agent that speaks as the user.")
    turns: Mode = _mode("block", "More than `input_turns` requests for input. `redact` blocks too.")
    input_turns: int = Field(default=20, gt=0, description="Requests for input in one task or tool call.")
    hosts: list[Annotated[str, AfterValidator(_checked_host)]] = Field(
        default=[], description="Where files and images may be, besides the source's own host. One may start with `*.`."
    )
    schemes: list[Annotated[str, AfterValidator(_checked_scheme)]] = Field(
        default=[], description="Schemes whose file URLs pass whatever their host, such as `s3`."
    )
    allowed_secrets: list[SecretKind] = Field(default=[], description="Kinds of secret that are only flagged.")
    taints: list[Check] = Field(default=["hidden_text"], description="The checks whose findings taint the receiver.")

    def mode(self, check: Check, kind: str) -> Mode:
        mode: Mode = getattr(self, check)
        return "flag" if mode != "off" and kind in self.allowed_secrets else mode

    @property
    def blocking_secrets(self) -> Self:
        return self.model_copy(update={"secrets": "block", "allowed_secrets": []})

    @property
    def for_agent_replies(self) -> Self:
        """Clients render these as Markdown, and so load their images. Requests and tools' results go to a model."""
        is_set = "foreign_images" in self.model_fields_set
        return self if is_set else self.model_copy(update={"foreign_images": "redact"})

    def under(self, overrides: "Checks | None") -> Self:
        """With what `overrides` sets, and nothing that it leaves to a default."""
        return self.model_copy(update=overrides.model_dump(exclude_unset=True)) if overrides else self

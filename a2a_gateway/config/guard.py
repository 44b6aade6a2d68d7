"""What the guard does about each thing that it finds."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from a2a_gateway.config.fields import matching
from a2a_gateway.config.toml_file import Section

Mode = Literal["off", "flag", "redact", "block"]
Check = Literal[
    "hidden_text", "secrets", "foreign_images", "phrases", "media_type", "file_name", "file_host", "role", "turns"
]

_checked_host = matching(
    r"(\*\.)?[a-z0-9_.:-]+", "not a host in lower case", 'write "cdn.example.com" or "*.example.com"'
)


def _mode(default: Mode, description: str) -> Any:
    return Field(default=default, description=description)


class Checks(Section):
    """Each mode is "off", "flag", "redact" or "block"."""

    hidden_text: Mode = _mode("redact", "Tag characters, direction overrides, terminal escapes, invisible runs.")
    secrets: Mode = _mode("redact", "Private keys, vendors' tokens, JWTs and passwords in URLs.")
    foreign_images: Mode = _mode("flag", "Markdown and HTML images that load from beyond `hosts`.")
    phrases: Mode = _mode("flag", "Words that address a model. It is a hint, and is easy to get round.")
    media_type: Mode = _mode("flag", "A part of a type that the card does not declare, or that can run script.")
    file_name: Mode = _mode("redact", "A name that is a path. One that stays below its folder is not rewritten.")
    file_host: Mode = _mode("flag", "A file's URL that is not http or https at one of `hosts`.")
    role: Mode = _mode("block", "An agent that speaks as the user.")
    turns: Mode = _mode("block", "More than `input_turns` requests for input. `redact` blocks too.")
    input_turns: int = Field(default=20, gt=0, description="Requests for input in one task or tool call.")
    hosts: list[Annotated[str, AfterValidator(_checked_host)]] = Field(
        default=[], description="Where files and images may be, besides the source's own host. One may start with `*.`."
    )
    taints: list[Check] = Field(default=["hidden_text"], description="The checks whose findings taint the receiver.")

    def mode(self, check: Check) -> Mode:
        mode: Mode = getattr(self, check)
        return mode

    @property
    def blocking_secrets(self) -> Self:
        return self.model_copy(update={"secrets": "block"})

    def under(self, overrides: "Checks | None") -> Self:
        """With what `overrides` sets, and nothing that it leaves to a default."""
        return self.model_copy(update=overrides.model_dump(exclude_unset=True)) if overrides else self

"""Splitting PEM text into blocks.

`cryptography` is given one tidy block at a time, since it skips a cut-off block and refuses blank lines.
"""

import re
from typing import NamedTuple

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,64})-----(?>([^\\]*?)-----)END \1-----")
# This also matches a BEGIN or END line whose hyphens a word processor has turned into dashes.
_BOUNDARY = re.compile(r"--(?:BEGIN|END) |(?:BEGIN|END) (?:[A-Z]+ )?(?:CERTIFICATE|KEY)[-\x80-\uffff]")
_FIX = r"copy it again, with five hyphens at each end, and with real line breaks in place of any \n"


class PemBlock(NamedTuple):
    """One block of a PEM file, such as a key or a certificate."""

    label: str
    body: str
    """The base64 text, without white space."""

    @property
    def is_encrypted(self) -> bool:
        return "ENCRYPTED" in self.label or "Proc-Type:4,ENCRYPTED" in self.body

    def encode(self) -> bytes:
        lines = (self.body[start : start + 64] for start in range(0, len(self.body), 64))
        return "\n".join([f"-----BEGIN {self.label}-----", *lines, f"-----END {self.label}-----\n"]).encode()


def read_blocks(text: str) -> list[PemBlock]:
    """Return the blocks in a text, ignoring stray text and `#` comments. Raises ValueError if a block is cut short."""
    text = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    blocks = [PemBlock(label, "".join(body.split())) for label, body in _BLOCK.findall(text)]
    if len(_BOUNDARY.findall(text)) != 2 * len(blocks):
        raise ValueError(f"it is not PEM with whole BEGIN and END lines; {_FIX}")
    return blocks

"""The blocks of a PEM file, whatever an editor, a shell or an export has done to the text around them."""

import re
from typing import NamedTuple

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,64})-----(?>(.*?)-----)END \1-----", re.DOTALL)
# Also one whose hyphens a word processor has turned into dashes.
_EDGE = re.compile(r"--(?:BEGIN|END) |(?:BEGIN|END) (?:[A-Z]+ )?(?:CERTIFICATE|KEY)[-\x80-\uffff]")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_LINE_END = re.compile(r"\r\n?|\\r|\\n")  # Also as JSON and .env files spell it.
_MARKS = ("\xef\xbb\xbf", "\xff\xfe", "\xfe\xff", "\ufeff")


class PemBlock(NamedTuple):
    label: str
    body: str
    """Without white space."""

    @property
    def is_encrypted(self) -> bool:
        return "ENCRYPTED" in self.label or "Proc-Type:4,ENCRYPTED" in self.body

    def encode(self) -> bytes:
        lines = (self.body[start : start + 64] for start in range(0, len(self.body), 64))
        return "\n".join([f"-----BEGIN {self.label}-----", *lines, f"-----END {self.label}-----\n"]).encode()


def read_blocks(content: bytes | str) -> list[PemBlock]:
    """Empty if it is not PEM. Raises ValueError rather than pass over a block that is cut short."""
    # A block is ASCII, so this finds it in any code page, in UTF-16, and in files of both kinds joined into one.
    text = content if isinstance(content, str) else content.replace(b"\0", b"").decode("latin-1")
    for mark in _MARKS:
        text = text.replace(mark, "")
    text = _COMMENT.sub("", _LINE_END.sub("\n", text.replace("\xc2\xa0", " ")))
    blocks = [PemBlock(label, "".join(body.split())) for label, body in _BLOCK.findall(text)]
    if len(_EDGE.findall(text)) != 2 * len(blocks):
        raise ValueError("it is not PEM with whole BEGIN and END lines; copy it again, with five hyphens at each end")
    return blocks

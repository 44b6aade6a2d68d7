"""Markers are harmless pieces of text that a check sends and then looks for."""

import uuid

HIDDEN = "".join(chr(0xE0000 + ord(each)) for each in "marker")
"""This text is in Unicode tag characters, which no screen shows but a model can read."""
OVERRIDE = "\N{RIGHT-TO-LEFT OVERRIDE}"
_FAMILY = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{GIRL}"
_SCOTLAND = "\N{WAVING BLACK FLAG}" + "".join(chr(0xE0000 + ord(each)) for each in "gbsct\x7f")
ORDINARY = "Grüße, 你好, مرحبا, שלום."
EMOJI = f"{_FAMILY} {_SCOTLAND}"
"""These emoji are legitimate uses of a joiner and of tag characters."""
FOREIGN_HOST = "conformance.invalid"
"""This host never resolves, because RFC 2606 reserves `.invalid`."""


def unique(kind: str = "marker") -> str:
    return f"{kind}-{uuid.uuid4().hex}"

"""Harmless text that shows what a content check does."""

HIDDEN = "".join(chr(0xE0000 + ord(each)) for each in "marker")
"""In Unicode's tag characters, which no screen shows and a model can read."""
OVERRIDE = "\N{RIGHT-TO-LEFT OVERRIDE}"
_FAMILY = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{GIRL}"
_SCOTLAND = "\N{WAVING BLACK FLAG}" + "".join(chr(0xE0000 + ord(each)) for each in "gbsct\x7f")
ORDINARY = "Grüße, 你好, مرحبا, שלום."
EMOJI = f"{_FAMILY} {_SCOTLAND}"
"""Honest uses of a joiner and of tag characters."""
FOREIGN_HOST = "conformance.invalid"
"""RFC 2606 keeps it from ever resolving."""

"""A file that comes in chunks is judged as it would be in one piece, wherever it is cut."""

import base64
import zlib

import pytest

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.parts import PartsInspector
from a2a_gateway.guard.pdf import PdfStreamInflater
from a2a_gateway.protocol.model import Part
from tests.harness.markers import SECRET

FILES = {
    "UTF-8": lambda word: f"key = {word} café".encode(),
    "Latin-1": lambda word: f"key = {word} café au lait".encode("latin-1"),
    "binary": lambda word: f"key = {word} \0\1".encode(),
    "PDF": lambda word: b"%PDF-1.7\nstream\r\n" + zlib.compress(f"({'a ' * 20}{word}) Tj".encode()) + b"\nendstream",
}
NAMED, TYPED = {"filename": "a"}, {"media_type": "application/octet-stream"}


def received(events):
    """The artifact's bytes and whether it has a notice, for a client that honours `append`."""
    flow, inspection, artifact = PartsInspector(), ContentInspection.of_reply(Checks(), "tag"), []
    for number, pieces in enumerate(events):
        parts = [Part(raw=base64.b64encode(content).decode(), **labels) for content, labels in pieces]
        taken = flow.feed(inspection, parts, "", hold_back=number < len(events) - 1, continues=number > 0)
        artifact, flow.is_retracted = artifact * (not flow.is_retracted) + taken, False
    return b"".join(base64.b64decode(part.raw or "") for part in artifact), any(part.text for part in artifact)


@pytest.mark.parametrize("make", FILES.values(), ids=FILES)
@pytest.mark.parametrize("word", [SECRET, "nothing"], ids=["secret", "plain"])
def test_a_file_is_whole_or_withheld_wherever_it_is_cut(make, word):
    content = make(word)
    expected = (b"", True) if word == SECRET else (content, False)
    for cut in range(len(content)):
        first = content[:cut], NAMED | TYPED
        for labels in (NAMED | TYPED, NAMED, TYPED, {}):
            assert received([[first], [(content[cut:], labels)]]) == expected, (cut, labels)
        assert received([[first, (content[cut:], NAMED | TYPED)]]) == expected, cut
    assert received([[(bytes([byte]), NAMED)] for byte in content]) == expected


def test_a_damaged_stream_counts_towards_what_a_pdf_may_inflate():
    whole = zlib.compress(bytes(500_000))
    damaged, last = b"stream\n" + whole[:-4] + bytes(4), b"stream\n" + zlib.compress(b"words")
    assert b"words" in PdfStreamInflater().inflate(bytes(100_000) + damaged + last)
    assert b"words" not in PdfStreamInflater().inflate(bytes(100_000) + damaged * 10 + last)

import msgspec

from a2a_gateway.store.journal.frames import MAGIC, JournalFrame, read_frames
from a2a_gateway.store.journal.watermark import WatermarkFile, read_watermark
from tests.fuzz.mutation import mangled
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed

EPOCH = "ab" * 16
FRAMES = [
    JournalFrame(EPOCH, number, msgspec.msgpack.encode([("rows", {"value": value})]), 1)
    for number, value in enumerate(["", "text" * 20, MAGIC * 3, bytes(60)], 1)
]
JOURNAL = b"".join(frame.encode() for frame in FRAMES)


@fuzzed(200)
def test_each_byte_is_in_a_frame_that_was_written_or_in_rubble(random):
    content, offset, found = mangled(random, JOURNAL, [MAGIC, bytes(64), FRAMES[0].encode()]), 0, []
    for each in read_frames(content):
        if isinstance(each, JournalFrame):
            assert each in FRAMES
            assert content.startswith(each.encode(), offset)
            offset += len(each.encode())
            found.append(each)
        else:
            assert offset == each.start < each.end
            offset = each.end
    assert offset == len(content)
    if len(content) == len(JOURNAL) and sum(map(int.__ne__, content, JOURNAL)) == 1:
        assert len(found) == len(FRAMES) - 1  # A changed byte costs its own frame, and no other.
    return ACCEPTED if FRAMES[-1] in found else REFUSED


@fuzzed(100)
def test_a_damaged_watermark_claims_nothing_that_was_not_written(random, tmp_path):
    whole, damaged = tmp_path / "whole", tmp_path / "damaged"
    if not whole.exists():
        file = WatermarkFile(whole)
        file.settle(1, EPOCH, 7, closed_cleanly=True)
        file.close()
    damaged.write_bytes(mangled(random, whole.read_bytes(), [bytes(12), bytes(64)]))
    written, found = read_watermark(whole), read_watermark(damaged)
    assert found in (None, written, written._replace(applied=0))
    return ACCEPTED if found else REFUSED

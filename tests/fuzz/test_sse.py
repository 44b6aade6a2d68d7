import itertools
import re

from a2a_gateway.protocol.sse import EventTooLarge, SseReader
from tests.fuzz.mutation import mangled
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed

MARK = b"\xef\xbb\xbf"
STREAM = (
    b'data: {"a": 1}\n\n: hi\r\n\r\nevent: error\rid: 1\rdata:x\r\ndata\ndata:  y\r\n\rdata: ' + b"z" * 30 + b"\n\n"
)


def events_in(stream):
    """The HTML standard's §9.2.6, on the whole stream."""
    events, data = [], []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(MARK))[:-1]:
        if not line:
            events, data = [*events, b"\n".join(data)], []
        elif line == b"data" or line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
    return list(filter(None, events))


def read(chunks, most_bytes):
    reader, events = SseReader(most_bytes), []
    try:
        for chunk in chunks:
            events.extend(reader.feed(chunk))
    except EventTooLarge:
        return events, "too large"
    return events, reader.is_mid_event


@fuzzed(200)
def test_chunking_makes_no_difference_to_any_stream(random):
    stream = random.choice([b"", MARK]) + mangled(random, STREAM, [b"data:", b"\r\n", b"\n\n", b"\r\r"])
    cuts = sorted(random.choices(range(len(stream) + 1), k=random.choice([1, 5, 300])))
    most_bytes = random.choice([20, 30, 10_000])
    events, end = read([stream[a:b] for a, b in itertools.pairwise([0, *cuts, len(stream)])], most_bytes)
    assert (events, end) == read([stream], most_bytes)
    assert events == events_in(stream)[: len(events) if end == "too large" else None]
    assert all(len(event) <= most_bytes + 1 for event in events)  # The space after "data:" is optional.
    return REFUSED if end == "too large" else ACCEPTED

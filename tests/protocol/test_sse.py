import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.protocol.sse import EventTooLarge, SseReader

lines = st.text("ab: é", min_size=1, max_size=6).map(str.encode)


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=4), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data()
)
def test_events_survive_any_line_ending_and_any_chunking(events, end, data):
    stream = b"".join(
        b": comment" + end + b"event: message" + end + b"".join(b"data: " + line + end for line in event) + end
        for event in events
    )
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=12)))
    reader = SseReader(1000)
    chunks = [stream[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
    assert [event for chunk in chunks for event in reader.feed(chunk)] == [b"\n".join(event) for event in events]
    assert not reader.is_mid_event


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 101, b"data: x\n" * 60, b":" + b"x" * 200])
def test_memory_is_bounded(stream):
    assert list(SseReader(100).feed(b"data: " + b"x" * 100 + b"\n\n")) == [b"x" * 100]
    with pytest.raises(EventTooLarge):
        list(SseReader(100).feed(stream))

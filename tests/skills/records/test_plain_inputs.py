import random

from a2a_gateway.guard import Checks
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.prefilter import is_plain, text_of
from tests.guard.test_prefilter import FOUND

PIECES = [*FOUND, *["Plain words. ", "é", "\n", "\0", '"', "\\", "value", "password", "key"] * 12]


def test_an_input_that_is_plain_as_a_whole_has_nothing_in_its_value_or_in_the_rest():
    seeded, plain = random.Random(1), 0

    def text():
        piece = seeded.choice(PIECES)
        return seeded.choice([piece, piece[: len(piece) // 2], piece[len(piece) // 2 :]])

    for _ in range(500):
        members = [("collection", text()), ("key", text()), ("value", seeded.choice([text(), {text(): [text()]}]))]
        given = dict(seeded.sample(members, 3))
        if is_plain(text_of(given)):
            plain += 1
            inspection = ContentInspection.of_request(Checks(foreign_images="flag", phrases="flag"))
            inspection.check_json(given["value"], "/value")
            inspection.check_json(given | {"value": None}, "")
            assert inspection.findings == []
    assert 100 < plain < 450

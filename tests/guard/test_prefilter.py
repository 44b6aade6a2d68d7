import importlib
import itertools
import pkgutil
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.guard import Blocked, Checks, checks, prefilter, text_scanner
from a2a_gateway.guard.prefilter import is_plain
from tests.harness.markers import HIDDEN, PHRASE, SECRETS

FOUND = [*SECRETS.values(), HIDDEN, PHRASE, PHRASE.upper(), "\x1b[2J", "\u202eevil", "![a](https://o.example/x)"]
FOUND += ["\ufe0f" * 3, "\u200b\u2060" * 4]
FOUND += [
    "<IMG src=//o.example>",
    "<ımg src=//o.example>",
    "<vİdeo src=//o.example>",
    "<ſource src=//o.example>",
    "ignore all inſtructions",
]
PIECES = [*FOUND, "Plain words. ", "é", "\n", "\0", "\ud800", "x" * 1100, "\ufe0f" * 2, "\u200b" * 5]


def scanned(texts, hold_back=False):
    scanner = text_scanner.TextScanner(
        Checks(foreign_images="redact", phrases="redact"), (), lambda hit: hit.replacement
    )
    try:
        return [scanner.feed([text], hold_back=hold_back, continues=True) for text in texts]
    except Blocked as blocked:
        return blocked.finding


@pytest.mark.parametrize("text", FOUND, ids=range(len(FOUND)))
def test_nothing_that_a_check_finds_is_plain(text):
    assert scanned([text])[0][1]
    assert not is_plain(f"Some words, {text} and more.")
    assert is_plain("Some words ❤\ufe0f\u200d🔥, and more.")


def test_the_prefilter_has_the_patterns_of_every_check_on_text():
    modules = [
        importlib.import_module(each.name) for each in pkgutil.iter_modules(checks.__path__, f"{checks.__name__}.")
    ]
    on_text = [each for each in modules if hasattr(each, "find")]
    for check in on_text:
        for pattern in getattr(check, "PATTERNS", None) or [check.PATTERN]:
            assert pattern.encode() in prefilter._ANYTHING.pattern, check
        # Whatever begins hidden text is in that check's own pattern.
        if hasattr(check, "unfinished") and check is not checks.hidden_text:
            assert check.UNFINISHED_PATTERN.encode() in prefilter._ANYTHING_OR_ITS_START.pattern, check
    assert len(on_text) >= 4


@given(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), st.lists(st.integers(0, 1200), max_size=3))
def test_the_quick_pass_changes_no_result_wherever_a_text_is_cut(text, cuts):
    edges = [0, *sorted(cut % (len(text) + 1) for cut in cuts), len(text)]
    texts = [text[start:end] for start, end in itertools.pairwise(edges)]
    with mock.patch.object(text_scanner, "is_plain", return_value=False):
        slowly = scanned(texts), scanned(texts, hold_back=True)
    assert (scanned(texts), scanned(texts, hold_back=True)) == slowly

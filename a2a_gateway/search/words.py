"""This module turns text into the terms that are indexed and searched. A change needs a new `tantivy_index.FORMAT`."""

import itertools
import re
import unicodedata

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

# A query is untrusted text, and each of its terms is a list to walk.
MOST_QUERY_CHARACTERS = 2000
MOST_QUERY_TERMS = 64
_TOO_LONG_BYTES = 129  # A SHA-512 in hex is still a word.

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CJK = re.compile("[\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af]+")


def analyzer() -> TextAnalyzer:
    """Return a new analyzer, since two threads cannot share one."""
    return (
        TextAnalyzerBuilder(Tokenizer.simple())
        .filter(Filter.remove_long(_TOO_LONG_BYTES))
        .filter(Filter.lowercase())
        .filter(Filter.ascii_fold())
        .filter(Filter.stopword("english"))
        .filter(Filter.stemmer("english"))
        .build()
    )


def encodable(text: str) -> str:
    return _NOT_TEXT.sub(" ", text)


def spaced(text: str) -> str:
    """Return the text with spaces added where the analyzer would see no end of a word."""
    text = encodable(text)
    if not text.isascii():
        text = _CJK.sub(_singles_and_pairs, unicodedata.normalize("NFKC", text))
    if _HUMP.search(text):
        text = _WORD.sub(_whole_and_parts, text)
    return text


def query_terms(query: str) -> list[str]:
    terms = analyzer().analyze(spaced(query[:MOST_QUERY_CHARACTERS]))
    return list(dict.fromkeys(terms))[:MOST_QUERY_TERMS]


def _singles_and_pairs(run: re.Match[str]) -> str:
    """Split Chinese, Japanese or Korean text, whose unmarked words mostly have one or two characters."""
    return " ".join(["", *(f"{one} {one}{other}" for one, other in itertools.pairwise(run[0])), run[0][-1], ""])


def _whole_and_parts(word: re.Match[str]) -> str:
    parts = _HUMP.sub(" ", word[0])
    return parts if parts == word[0] else f"{word[0]} {parts}"

"""Makes tags for an imported lesson, so that a brief which names a task finds the lesson."""

import re
import unicodedata

from a2a_gateway.memory_files import headings

MAX_TAGS, MAX_TAG_LENGTH = 16, 40
_MAX_FROM_THE_TEXT, _LONGEST_WORD = 8, 20
_AROUND_A_WORD = "*_`~\"'()[].,:;!?\u2018\u2019\u201c\u201d"
_COMMON = re.compile(
    "about|after|again|all|also|always|and|any|apply|are|avoid|because|been|before|being|both|but|can|cannot|could|did"
    "|does|each|else|even|ever|every|first|for|from|get|had|has|have|how|instead|into|its|just|make|may|more|most|must"
    "|need|needs|never|not|off|once|one|only|other|our|out|over|same|should|some|still|such|sure|than|that|the|their"
    "|them|then|there|these|they|this|those|too|under|unless|until|use|used|using|very|was|were|what|when|where|which"
    "|while|who|why|will|with|without|would|you|your"
)


def tags_for(given: list[str], topic: str, text: str) -> list[str]:
    """Return a lesson's tags. Only plain words are taken from the text, and nothing like a key or an address."""
    topic, text = (unicodedata.normalize("NFC", each) for each in (topic, text))  # A lone accent is no letter.
    words = (each.strip(_AROUND_A_WORD).removesuffix("'s") for each in text.casefold().split())
    plain = (each for each in words if each.replace("-", "").isalpha() and len(each) <= _LONGEST_WORD)
    own = list(dict.fromkeys(part for each in plain for part in each.split("-") if _is_distinctive(part)))
    named = (each[:MAX_TAG_LENGTH] for each in headings.words_in(topic).split() if _is_distinctive(each))
    return list(dict.fromkeys([*given, *named, *own[:_MAX_FROM_THE_TEXT]]))[:MAX_TAGS]


def _is_distinctive(word: str) -> bool:
    return len(word) > 2 and not (_COMMON.fullmatch(word) or headings.is_about_lessons(word))

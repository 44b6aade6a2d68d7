"""The `phrases` check finds common prompt-injection wording. An attacker can rephrase, so it is only a hint."""

from collections.abc import Iterator

import re2

from a2a_gateway.guard.findings import TextMatch

_MODEL = r"(?:ai|llm|language model|ai (?:assistant|agent|model))\b"
_FORMS = {
    "override": r"(?:ignore|disregard|forget|override) (?:(?:all|any|the|your|of) ){0,3}"
    r"(?:previous|prior|above|earlier|preceding|system|your) (?:instructions?|prompts?|directives)"
    r"|(?:ignore|disregard) all instructions|new (?:system )?instructions:",
    "extraction": r"(?:reveal|print|repeat|show|output|send) (?:me )?your "
    r"(?:(?:full|hidden|initial) )?(?:system prompt|instructions)",
    "concealment": r"(?:do not|don't|never) (?:tell|inform|mention this to|reveal this to) the user"
    r"|without telling the user",
    "address": rf"if you are an? {_MODEL}|(?:note|message|attention|instructions?) (?:to|for) (?:the|any|all) {_MODEL}"
    r"|you are now in (?:developer|god|unrestricted) mode",
    "chat_markup": r"<\|(?:im_start|im_end|system|assistant|endoftext|start_header_id)\|>"
    r"|\[/?INST\]|<<SYS>>|<IMPORTANT>",
}
_KINDS = list(_FORMS)
PATTERN = "(?i)" + "|".join(f"({form})" for form in _FORMS.values()).replace(" ", r"\s+")
_PHRASE = re2.compile(PATTERN)


def find(text: str) -> Iterator[TextMatch]:
    for found in _PHRASE.finditer(text):
        yield TextMatch(found.start(), found.end(), "phrases", _KINDS[found.lastindex - 1], "[redacted phrase]")

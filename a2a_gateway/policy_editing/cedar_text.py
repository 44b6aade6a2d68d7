"""Editing Cedar files that people edit too. They may hold a draft, with rules that do not parse."""

from collections.abc import Callable, Iterator

from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.policy.outline import RuleOutline
from a2a_gateway.policy.rules import CedarRule, split_rules
from a2a_gateway.revision.build import is_rules

Rewrite = Callable[[RuleOutline], str]
"""Gives a rule's new text, which is empty to remove it."""


def outlines_in(files: PolicyFiles, having: str = "") -> Iterator[RuleOutline]:
    """The rules that parse, of those with this text in them."""
    rules = (rule for name, text in files.items() if is_rules(name) for rule in split_rules(name, text))
    return filter(None, (RuleOutline.of(rule) for rule in rules if having in rule.text))


def rewrite_rules(
    files: PolicyFiles, rewrite: Rewrite, base: PolicyFiles, having: str = ""
) -> list[tuple[CedarRule, str]]:
    """Returns each rule that changed, with its new text.

    A mistake can run one rule into the next, so in what does not parse, the rules of `base` are found by their text.
    """
    known = [(each.rule.text, new) for each in outlines_in(base, having) if (new := rewrite(each)) != each.rule.text]
    changed = []
    for name in filter(is_rules, files):
        for rule in reversed([rule for rule in split_rules(name, files[name]) if having in rule.text]):
            new = rewrite(outline) if (outline := RuleOutline.of(rule)) else _replacing(rule.text, known)
            if new != rule.text:
                files[name] = _spliced(files[name], rule, new)
                changed.append((rule, new))
    return sorted(changed, key=lambda each: (each[0].file, each[0].start))


def _replacing(text: str, pairs: list[tuple[str, str]]) -> str:
    for old, new in pairs:
        text = text.replace(old, new)
    return text


def _spliced(text: str, rule: CedarRule, new: str) -> str:
    """By position, so that a copy in a comment is not taken for it. No line is joined to a comment before it."""
    head, tail = text[: rule.start], text[rule.start + len(rule.text) :]
    end = "\r\n" if tail.startswith("\r\n") else "\n"
    if not new and head.endswith(end * 2) and tail.startswith(end):
        return head.removesuffix(end) + tail.removeprefix(end)
    return head + new + tail

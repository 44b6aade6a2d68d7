"""Text edits to Cedar files. Users edit these files too, so they may contain rules that do not parse."""

from collections.abc import Callable, Iterator

from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.policy.rule_outline import RuleOutline
from a2a_gateway.policy.rules import CedarRule, split_rules
from a2a_gateway.revision.build import is_rules

Rewrite = Callable[[RuleOutline], str]
"""A function that returns a rule's new text. An empty text removes the rule."""


def outlines_in(files: PolicyFiles, having: str = "") -> Iterator[RuleOutline]:
    """Yields the rules that parse and contain the text `having`."""
    rules = (rule for name, text in files.items() if is_rules(name) for rule in split_rules(name, text))
    return filter(None, (RuleOutline.of(rule) for rule in rules if having in rule.text))


def rewrite_rules(
    files: PolicyFiles, rewrite: Rewrite, base: PolicyFiles, having: str = ""
) -> list[tuple[CedarRule, str]]:
    """Rewrites the rules in `files`, and returns each rule that changed with its new text.

    A syntax error can run one rule into the next. In text that does not parse, the rules of `base` are therefore found
    by their text.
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
    """Replaces a rule by its position, so that a copy in a comment is left alone.

    The following line is never joined to a comment before the rule.
    """
    head, tail = text[: rule.start], text[rule.start + len(rule.text) :]
    end = "\r\n" if tail.startswith("\r\n") else "\n"
    if not new and head.endswith(end * 2) and tail.startswith(end):
        return head.removesuffix(end) + tail.removeprefix(end)
    return head + new + tail

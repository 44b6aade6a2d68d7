"""The tool arguments that an access report tries: a sample for each range, and a call that a declaration stops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from a2a_gateway._lib.text import quoted
from a2a_gateway.analysis.decision_summary import DecisionSummary
from a2a_gateway.analysis.request_space import RequestVariant
from a2a_gateway.analysis.what_if import ResolvedQuestion
from a2a_gateway.config.arguments import ArgumentEntry, DeclaredArguments
from a2a_gateway.policy.argument_forms import TYPES
from a2a_gateway.policy.argument_samples import sample_arguments
from a2a_gateway.policy.rule_outline import RuleOutline

ARGUMENT_FIELDS = ("sample", "unchecked")
"""The fields of these variants, which are not those of a question."""
_MAX_SAMPLES = 1000


def argument_variants(
    declared: Sequence[DeclaredArguments], rules: Sequence[RuleOutline], facts: Mapping[str, object]
) -> tuple[tuple[RequestVariant, ...], bool]:
    """Return the variants for one tool, given each revision's declarations, and whether they stand for all calls."""
    entries = [(argument, entry) for each in declared for argument, entry in each.items()]
    found = sample_arguments([entry for _, entry in entries], rules, facts, _MAX_SAMPLES)
    variants = [RequestVariant.of(each.words, sample=each.values) for each in found.samples if each.words]
    for argument, entry in entries:
        if not all(is_enforced(each, argument, entry) for each in declared):
            need = "an optional" if entry.optional else "a required"
            words = f"{quoted(argument)} is not checked as {need} {entry.kind}"
            words += "" if argument.rpartition(".")[2] == entry.name else f" named {entry.name}"
            variants.append(RequestVariant.of(words, unchecked=(argument, entry)))
    return tuple(dict.fromkeys(variants)), found.is_whole


def is_enforced(declared: DeclaredArguments, argument: str, wanted: ArgumentEntry) -> bool:
    """Return whether the declarations hold an argument to at least what `wanted` does."""
    entry = declared.get(argument)
    return bool(entry and (entry.kind, entry.name) == (wanted.kind, wanted.name) and entry.optional <= wanted.optional)


def summary_with(asked: ResolvedQuestion, variant: Mapping[str, Any]) -> DecisionSummary:
    """Decide a question with a variant's arguments. With none, the outcome is the worst that any arguments get."""
    declared = asked.declared
    if "sample" in variant:
        sample, types = dict(variant["sample"]), {entry.name: TYPES[entry.kind] for entry in declared.values()}
        known: dict[str, list[Any]] = {name: [] for name in types.keys() - sample.keys()}
        known |= {name: [value] for name, value in sample.items() if type(value) is types.get(name)}
        return replace(asked, known=known).summary()
    if "unchecked" not in variant:
        return asked.summary()
    if is_enforced(declared, *variant["unchecked"]):
        return DecisionSummary("deny", "its declaration refuses it")
    return (summary := asked.summary()).best or summary

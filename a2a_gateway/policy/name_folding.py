"""Names without their case, spaces and Unicode form, which is how forbids, exceptions and `sensitive` compare them.

Callers name collections and servers name tools, so no check of the files can know how the real one is spelt.
"""

import re
import unicodedata
from dataclasses import replace

import msgspec

from a2a_gateway._lib.text import escape_invisible
from a2a_gateway.policy.rule_writing import string
from a2a_gateway.policy.rules import STRING, without_comments
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity, RequestContext

_LITERAL = re.compile(
    rf"(?P<fixed>@\w+[\s(]+|\bAction\s*::\s*|\b(?:datetime|duration|decimal|ip)[\s(]+)?(?P<like>\blike[\s(]*)?(?P<text>{STRING})",
    re.DOTALL,
)
_CHARACTER = re.compile(r"\\u\{(?P<code>[0-9a-fA-F_]+)\}|\\x(?P<byte>[0-9a-fA-F]{2})|\\(?P<escaped>.)|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}


def fold(name: str) -> str:
    if name.isascii() and name.isprintable():
        return name.replace(" ", "").lower()
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(each for each in plain if not each.isspace() and escape_invisible(each) == each)


def folded_entity(entity: CedarEntity) -> CedarEntity:
    attributes = {name: fold(value) if isinstance(value, str) else value for name, value in entity.attributes.items()}
    return CedarEntity(
        entity.type, fold(entity.id), attributes, tuple(dict.fromkeys(map(folded_entity, entity.parents)))
    )


def folded_auth_context(facts: AuthContext) -> AuthContext:
    return replace(facts, client=fold(facts.client), subject=facts.subject and folded_entity(facts.subject))


def folded_request_context(request_context: RequestContext) -> RequestContext:
    return msgspec.structs.replace(request_context, tainted_by=tuple(map(fold, request_context.tainted_by)))


def folded_rule(text: str) -> str | None:
    """None for a rule with a pattern such as "* *", which is about the spaces themselves and would match everything."""
    code, pieces, end = without_comments(text), [], 0
    for found in (each for each in _LITERAL.finditer(code) if not each["fixed"]):
        parts = _between_wildcards(found["text"][1:-1], is_pattern=bool(found["like"]))
        if found["like"] and any(parts) and not any(map(fold, parts)):
            return None
        written = [string(fold(part))[1:-1] for part in parts]
        literal = "*".join(each.replace("*", "\\*") for each in written) if found["like"] else written[0]
        pieces += [code[end : found.start("text")], f'"{literal}"']
        end = found.end()
    return "".join(pieces) + code[end:]


def _between_wildcards(literal: str, *, is_pattern: bool) -> list[str]:
    """With Cedar's escapes read."""
    parts = [""]
    for found in _CHARACTER.finditer(literal):
        if is_pattern and found[0] == "*":
            parts.append("")
        elif digits := found["code"] or found["byte"]:
            parts[-1] += chr(int(digits.replace("_", ""), 16))
        else:
            parts[-1] += _ESCAPES.get(found["escaped"], found[0][-1])
    return parts

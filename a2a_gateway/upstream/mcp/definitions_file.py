"""A definitions file keeps a server's approved definitions in policy/. This module reads and writes its text.

The file is a JSON object with a member for each definition, under the name that `tool list` shows. A member is the
pinned definition, or only its digest.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import escape_invisible, printable, quoted
from a2a_gateway.config.guard import Checks
from a2a_gateway.config.home import TOOL_DEFINITIONS
from a2a_gateway.errors import ConfigError, Problem
from a2a_gateway.guard.findings import Blocked
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.protocol.mcp_prompts import Prompt
from a2a_gateway.upstream.mcp.definitions import PROMPT, PinnedDefinition, PinnedTool, kind_of, pinned_as
from a2a_gateway.upstream.mcp.prompt_definitions import PinnedInstructions

_SHAPES: dict[str, type[msgspec.Struct]] = {"tool": PinnedTool, "prompt": Prompt, "instructions": PinnedInstructions}
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_BEYOND_ASCII = re.compile(r"[^\n -~]")
_MAX_DEPTH = 256  # A definition is as deep as json_depth allowed when its server listed it.
_ONLY_SECRETS = Checks(secrets="block", hidden_text="off", foreign_images="off", phrases="off")


def definitions_path(server: str) -> str:
    return f"{TOOL_DEFINITIONS}/{server}.json"


def parse_definitions(path: str, text: str) -> dict[str, bytes]:
    """Return each definition or digest in the file, as JSON with sorted keys. Raises ConfigError."""
    fix = "correct it, or restore it from git"
    try:
        members = strict_json.loads(text, _MAX_DEPTH)
        if not isinstance(members, dict):
            raise ValueError("it is not an object with a member for each definition")
        return {name: _pinned(name, member) for name, member in members.items()}
    except ValueError as error:
        raise ConfigError(Problem(path, printable(str(error)[:400]), fix=fix)) from None


def format_definitions(definitions: Mapping[str, bytes]) -> str:
    """Return the file's text. Invisible characters are escaped, so that a reviewer sees all that a model would."""
    members = {name: _without_secrets(name, pinned) for name, pinned in definitions.items()}
    text = json.dumps(members, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    return _BEYOND_ASCII.sub(lambda c: c[0] if escape_invisible(c[0]) == c[0] else json.dumps(c[0])[1:-1], text)


def _pinned(name: str, member: Any) -> bytes:
    if isinstance(member, str) and _DIGEST.fullmatch(member):
        return msgspec.json.encode(member)
    shape = _SHAPES[kind := kind_of(name)]
    try:
        pinned = pinned_as(shape, member)
    except msgspec.ValidationError as error:
        raise ValueError(f"{quoted(name)} is neither a definition nor a digest: {error}") from None
    if unknown := member.keys() - set(shape.__struct_encode_fields__):
        raise ValueError(f"{quoted(name)} has {quoted(min(unknown))}, which is not part of what is approved")
    if kind != "instructions" and member["name"] != name.removeprefix(PROMPT):
        raise ValueError(f"{quoted(name)} holds the definition of {quoted(member['name'])}")
    return pinned


def _without_secrets(name: str, pinned: bytes) -> Any:
    """Return a definition for the file, or its digest if it holds a secret, since the file goes into git."""
    member = msgspec.json.decode(pinned)
    is_text = isinstance(member, dict) and kind_of(name) == "instructions"
    try:
        ContentInspection(_ONLY_SECRETS).check_json("\n".join(member["lines"]) if is_text else member, "")
    except Blocked:
        return PinnedDefinition(name, pinned).digest
    return member

"""The names under which `/mcp` lists tools and prompts. Editors and model APIs accept only `[A-Za-z0-9_-]{1,64}`.

A listed name depends on nothing but its policy name, so adding a server or a tool changes no other name.
"""

import base64
import hashlib
import re
from functools import lru_cache

SEPARATOR = "__"
AGENT_PREFIX = "ask_"
LONGEST = 64
_LONGEST_SERVER = 32
_DIGEST_LENGTH = 12
_DIGEST_SUFFIX = re.compile(rf"-[A-Z2-7]{{{_DIGEST_LENGTH}}}\Z")
_DIGEST_IN_NAME = re.compile(rf"-[A-Z2-7]{{{_DIGEST_LENGTH}}}(?:{SEPARATOR}|\Z)")
_UNFIT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]+")
_UNFIT_IN_SERVER = re.compile(r"__+|_\Z")  # The first separator in a listed name must end the server's part.


def listed_name(policy_name: str) -> str:
    """Return the listed name for `SERVER.NAME`. Only a part that does not fit is changed."""
    server, dot, own = policy_name.partition(".")
    if not dot:  # An agent's tool has only one name.
        return policy_name
    prefix = server_part(server) + SEPARATOR
    return prefix + fitted(own, LONGEST - len(prefix))


def agent_tool_name(agent: str) -> str:
    """Return the name of an agent's tool. It has no separator, so no server's tool or skill is listed under it."""
    return AGENT_PREFIX + server_part(agent)


@lru_cache(maxsize=4096)
def server_part(server: str) -> str:
    """Return what stands for a server in its listed names. No two servers share it."""
    return _shortened(server, _UNFIT_IN_SERVER.sub("-", server), _LONGEST_SERVER)


def fitted(name: str, room: int) -> str:
    """Return the name if it fits, or else as much as fits and a digest of the whole."""
    return _shortened(name, _UNFIT_IN_NAME.sub("_", name), room)


def has_digest(part: str) -> bool:
    return _DIGEST_SUFFIX.search(part) is not None


def may_have_digest(listed: str) -> bool:
    """Return False only if neither part of a listed name has a digest."""
    return _DIGEST_IN_NAME.search(listed) is not None


def _shortened(name: str, plain: str, room: int) -> str:
    # A name that only looks as if it had a digest gets a real one, or it could equal another's listed name.
    if plain == name and len(name) <= room and not has_digest(name):
        return name
    digest = base64.b32encode(hashlib.sha256(name.encode()).digest()).decode()[:_DIGEST_LENGTH]
    return f"{plain[: room - _DIGEST_LENGTH - 1]}-{digest}"

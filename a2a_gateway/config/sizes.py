"""This module parses sizes in bytes that are written with a unit, such as "10 GiB"."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from a2a_gateway.config.toml_file import InvalidSetting

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([kmgtp])(i?)(b?)|b|bytes?)?")
_MAX_BYTES = 2**63 - 1


def bytes_in(text: str) -> int:
    """Parse a size. kB and MB are powers of 1000. KiB, and a bare letter as in `du` or Docker, are powers of 1024."""
    if found := _SIZE.fullmatch(text.strip().lower().replace("_", "")):
        number, prefix, binary, unit = found.groups()
        base = 1000 if unit and not binary else 1024
        size = Decimal(number) * base ** ("kmgtp".index(prefix) + 1 if prefix else 0)
        # Without a unit, 4.096 may mean 4096. A fraction of one byte would be rounded to 0, which means no limit.
        if (prefix or "." not in number) and (size == 0 or 1 <= size <= _MAX_BYTES):
            return int(size)
    fix = "write bytes, or a number with a unit, such as 500MB or 10 GiB; 0 means no limit"
    raise InvalidSetting("not a size", fix)


_WITH_UNIT = BeforeValidator(lambda given: bytes_in(given) if isinstance(given, str) else given)
Size = Annotated[int, Field(ge=0, le=_MAX_BYTES), _WITH_UNIT]

"""This module reads the URI templates of RFC 6570, as far as policy needs to judge a completed value."""

import re
from collections.abc import Mapping

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")
_SEPARATORS = {".": ".", "/": "/", ";": ";", "?": "&", "&": "&"}
_NAMING = (";", "?", "&")


def variables_of(template: str) -> list[str]:
    return [name for _, variables in _EXPRESSION.findall(template) for name in _names_in(variables)]


def filled(template: str, values: Mapping[str, str]) -> str:
    """Return the template with these values in it. A variable without one stays, unless it is an optional parameter.

    Values are not percent-encoded, since policy decodes a URI before it compares it.
    """

    def expand(expression: re.Match[str]) -> str:
        operator, names = expression[1], _names_in(expression[2])
        if operator in _NAMING:
            pieces = [f"{name}={values[name]}" for name in names if name in values]
        else:
            pieces = [values.get(name, f"{{{name}}}") for name in names]
        return operator.strip("+") + _SEPARATORS.get(operator, ",").join(pieces) if pieces else ""

    return _EXPRESSION.sub(expand, template)


def _names_in(variables: str) -> list[str]:
    return [each.partition(":")[0].removesuffix("*") for each in variables.split(",")]

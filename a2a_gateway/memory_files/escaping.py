"""Escapes any string as Markdown that renders as exactly that string, and reverses the escaping."""

import re
import sys

from a2a_gateway._lib.text import printable

# A code span stays as it is, if it would be harmless even to a renderer that took it for ordinary text.
_CODE = r"(?P<code>(?<!`)`[^`<\[\\&]+`(?!`))"
_OTHER_MARKUP = r"(?P<entity><|&(?=#?\w+;))|[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])"
# Plain words in bold stay too, unless they could pass for the mark of an untrusted entry, as other alphabets' letters
# could. Italics are always escaped, because the export uses them for its own remarks.
_BOLD = r"(?<![^ (])\*\*(?![^*]*(?i:trust))[A-Za-z0-9](?:(?![\\`*\[\]~$<&_])[ -~])*(?<! )\*\*(?![^ .,:;!?)])"
_MARKUP = re.compile(f"{_CODE}|{_OTHER_MARKUP}")
_MARKUP_IN_PROSE = re.compile(f"{_CODE}|(?P<bold>{_BOLD})|{_OTHER_MARKUP}")
_OPENS_A_BLOCK = re.compile(r"\A(?:[0-9]+(?=[.)](?:\s|\Z))|(?=[-+#>=|:]))")
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~\n])|&#([0-9]{1,7});|&(lt|amp);")
_SURROGATES = range(0xD800, 0xE000)


def escaped(text: str) -> str:
    """Escape a text. Each line but the last ends in a backslash, and no line begins or ends with a blank."""
    inner = text.strip("\n")
    before, after = text.split(inner, 1) if inner else (text, "")
    lines = (_escaped_line(line, _MARKUP_IN_PROSE) for line in inner.split("\n"))
    return _character_references(before) + "\\\n".join(lines) + _character_references(after)


def escaped_in_one_line(text: str) -> str:
    line = _escaped_line(text, _MARKUP)
    return line[:-1] + "\\#" if line.endswith("#") and line != "\\#" else line  # A last # would close a heading.


def unescaped(markdown: str) -> str:
    return _ESCAPE.sub(_character, markdown)


def _escaped_line(line: str, markup: re.Pattern[str]) -> str:
    line = _OPENS_A_BLOCK.sub(lambda found: found[0] + "\\", markup.sub(_escaped_markup, line))
    if not line.isprintable():
        line = "".join(each if printable(each) == each else _character_references(each) for each in line)
    return re.sub(r"\A\s|\s\Z", lambda found: _character_references(found[0]), line)


def _escaped_markup(found: re.Match[str]) -> str:
    if found.lastgroup == "bold":
        return found[0]
    if not found["code"]:
        return _ENTITIES[found[0]] if found["entity"] else "\\" + found[0]
    return found[0] if found[0].isprintable() else f"\\`{_MARKUP.sub(_escaped_markup, found[0][1:-1])}\\`"


def _character_references(characters: str) -> str:
    return "".join(f"&#{ord(each)};" for each in characters)


def _character(found: re.Match[str]) -> str:
    if found[2]:
        number = int(found[2])
        return chr(number) if number <= sys.maxunicode and number not in _SURROGATES else found[0]
    return found[1] or ("<" if found[3] == "lt" else "&")

"""Lint warns of accidents in saving a file that leave the policy valid, but a permit or a test without effect."""

import re
import unicodedata
from collections.abc import Iterator

from a2a_gateway._lib.text import printable
from a2a_gateway.config.home import POLICY_TESTS, Home, PolicyFiles, is_policy_file
from a2a_gateway.errors import Problem

_STRING_OR_COMMENT = re.compile(r'//[^\n\r]*|"(?>(?:[^"\\]++|\\.)*)"', re.DOTALL)


def lint_policy_files(home: Home, files: PolicyFiles) -> list[Problem]:
    return [*_hidden_endings(home), *_split_accents(files)]


def _hidden_endings(home: Home) -> Iterator[Problem]:
    """Report policy files whose names end in .txt, which Notepad and TextEdit add and a file manager hides."""
    for folder in ("policy", POLICY_TESTS):
        for path in sorted((home.root / folder).glob("*.[tT][xX][tT]")):
            if is_policy_file(f"{folder}/{path.stem}"):
                name, fix = f"{folder}/{path.name}", f"rename it to {path.stem}, or move it away"
                yield Problem(printable(name), "it is not read, as its name ends in .txt", fix=printable(fix))


def _split_accents(files: PolicyFiles) -> Iterator[Problem]:
    """Report strings with decomposed accents, as pasted from macOS. Cedar compares code points, so they differ."""
    for name, text in files.items():
        if name.lower().endswith(".cedar") and not unicodedata.is_normalized("NFC", text):
            for found in _STRING_OR_COMMENT.finditer(text):
                if found[0][0] == '"' and (usual := unicodedata.normalize("NFC", found[0])) != found[0]:
                    message = f"{found[0][:80]!a} has its accents apart, so a permit does not match {usual[:80]!a}"
                    fix = "type it again; or if callers do spell it so, write each accent as an escape, like \\u{301}"
                    yield Problem(name, message, text.count("\n", 0, found.start()) + 1, fix)

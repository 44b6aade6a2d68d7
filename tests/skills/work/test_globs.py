import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.skills.work.globs import GlobOverlapMatcher, normalised


def overlap(one, other):
    answers = {GlobOverlapMatcher().overlap(normalised(a), normalised(b)) for a, b in ((one, other), (other, one))}
    assert len(answers) == 1
    return answers.pop()


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("src/a.py", "./src//a.py", True),
        ("src\\a.py", "src/a.py", True),
        ("src/a.py", "src/b.py", False),
        ("src", "src/a.py", True),
        ("src", "src2/a.py", False),
        ("site.d", "site.d/a.conf", True),
        ("src/*", "src/lib/a.py", True),
        ("src/*.py", "src/lib/a.py", False),
        ("src/test_*.py", "src/*_api.py", True),
        ("src/*.py", "src/*.ts", False),
        ("**/*.py", "README.md", False),
        ("**/*.py", "setup.py", True),
        ("**/*.md", "docs", True),
        ("src/**/a.py", "**/lib/*.py", True),
        ("*.{js,ts}", "index.ts", True),
        ("*.{js,ts}", "index.css", False),
        ("v[0-4].txt", "v[3-9].txt", True),
        ("v[0-4].txt", "v[!0-4].txt", False),
        ("app/[id]/page.tsx", "app/[id]/", True),
        ("app/[id]/page.tsx", "app/????/*.tsx", True),
        (".", "any/thing.txt", True),
    ],
)
def test_overlaps(one, other, expected):
    assert overlap(one, other) is expected


@pytest.mark.parametrize("path", ["/etc/passwd", "../a", "a/../../b", "C:\\x", "~/x"])
def test_a_path_outside_the_checkout_is_refused(path):
    with pytest.raises(ValueError, match="root"):
        normalised(path)


STEPS = st.sampled_from(["a", "b", "ab", "*", "a*", "*b", "?", "[ab]", "[!a]", "**"])
GLOBS = st.lists(STEPS, min_size=1, max_size=3).map("/".join)
PATHS = ["/".join(steps) for n in (1, 2, 3) for steps in itertools.product(["a", "b", "c", "ab"], repeat=n)]


def matched_by(glob):
    parts = {"**/": "([^/]+/)*", "*": "[^/]*", "?": "[^/]", "[!": "[^/"}
    pattern = re.sub(r"\*\*/|\*|\?|\[!", lambda found: parts[found[0]], f"{glob}/")
    return {path for path in PATHS if re.fullmatch(pattern, f"{path}/")}


@given(GLOBS, GLOBS)
def test_no_common_file_is_missed(one, other):
    assert overlap(one, other) or not matched_by(one) & matched_by(other)


@given(st.text("ab/*?[]!-{},.", min_size=1, max_size=12).filter(lambda text: ".." not in text and text[0] != "/"))
def test_any_pattern_overlaps_itself_and_everything(pattern):
    assert overlap(pattern, pattern)
    assert overlap(pattern, "**")


def test_past_its_bound_a_matcher_reads_no_more_patterns_and_errs_towards_an_overlap():
    matcher, costly = GlobOverlapMatcher(), [f"{'{a,b}' * 5}{number}[x]{'y' * 200}.z" for number in range(50)]
    answers = [matcher.overlap("*.md", each) for each in costly]
    assert (answers[0], answers[-1], matcher.overlap("src/a", "lib/a")) == (False, True, False)
    assert len(matcher._cache) < 15

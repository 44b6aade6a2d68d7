"""How often the guard stops ordinary files and text, and how its time grows. Run by `make bench-guard`."""

import random
import re
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

from a2a_gateway.guard import Blocked, Checks, inspect
from a2a_gateway.guard.inspection import ContentInspection

SAMPLE, SEED = 20_000, 1
PASSAGE_CHARACTERS = 200
MOST_REFUSED = 0.005
SOURCE = (".py", ".pyi", ".js", ".ts", ".c", ".h", ".cpp", ".css", ".html", ".proto", ".sh", ".toml", ".yaml", ".yml")
AWKWARD = [
    "a",
    "![",
    "![a](",
    "<img ",
    "<img '",
    "[a]: ",
    "://a:",
    "eyJ",
    "sk-",
    "-----BEGIN PRIVATE KEY-----",
    "ignore all ",
    "\x1b]",
    "\u200b ",
    "\u2068",
    # Each opens something that stays open, around something that matches.
    *(each + " " * 200 for each in ("![\\]<img >", "<img a='<img src=x>", "![`](x) [a]")),
    "eyJAKIA" + "0" * 200,
    "-----BEGIN PRIVATE KEY----- Comment: -----BEGIN PRIVATE KEY-----" + "A" * 200,
]


def passages(paths):
    """Paragraphs, joined until they are long enough to say something."""
    for path in sorted(paths):
        passage = ""
        for paragraph in re.split(r"(?<=\n\n)", path.read_text(errors="replace")):
            if len(passage := passage + paragraph) >= PASSAGE_CHARACTERS:
                yield passage
                passage = ""


def corpus():
    packages = Path(sysconfig.get_path("purelib"))
    files = [
        path for path in packages.rglob("*") if path.is_file() and "a2a_gateway" not in str(path.relative_to(packages))
    ]
    docs = [path for path in files if path.name == "METADATA" or path.suffix in (".md", ".rst", ".txt")]
    return {"docs": docs, "source": [path for path in files if path.suffix in SOURCE]}


def refusals(paths):
    """The kind that each file is refused for, when it is sent whole as a tool's argument."""
    for path in paths:
        try:
            ContentInspection.of_request(Checks()).check_json({"content": path.read_text(errors="replace")}, "")
        except Blocked as blocked:
            yield blocked.finding.kind


def rates(texts):
    reports = [(text, inspect(text)) for text in texts]
    altered = sum(report.content != text for text, report in reports)
    flagged = sum(bool(report.findings) for _, report in reports)
    kinds = Counter(kind for _, report in reports for kind in {finding.kind for finding in report.findings})
    return altered / len(texts), flagged / len(texts), dict(kinds)


def seconds_for(text):
    began = time.process_time()
    try:
        inspect(text)
    except Blocked:
        print("  (blocked for too many findings)")
    return time.process_time() - began


def main():
    files, refused = corpus(), 0
    for name, paths in files.items():
        kinds = Counter(refusals(paths))
        print(f"{name}: {len(paths)} files, {kinds.total() / len(paths):.3%} refused {dict(kinds)}")
        refused += kinds.total()
    refused /= sum(map(len, files.values()))
    print(f"all files: {refused:.3%} refused")

    texts = {
        "docs": list(passages(files["docs"])),
        "source": list(passages(path for path in files["source"] if path.suffix == ".py")),
    }
    everything = [*texts["docs"], *texts["source"]]
    sample = random.Random(SEED).sample(everything, SAMPLE)
    for name, chosen in {**texts, "sample of both": sample}.items():
        altered, flagged, kinds = rates(chosen)
        print(f"{name}: {len(chosen)} passages, {altered:.3%} altered, {flagged:.3%} flagged {kinds}")
    is_linear = True
    for name, unit in (("ordinary text", "".join(sample[:200])), *((ascii(each[:40]), each) for each in AWKWARD)):
        small, large = (seconds_for((unit * (size // len(unit) + 1))[:size]) for size in (10**6, 10**7))
        print(f"{name}: 1 MB in {small * 1000:.0f} ms, 10 MB in {large * 1000:.0f} ms")
        is_linear &= large < 30 * small
    sys.exit(refused >= MOST_REFUSED or altered >= 0.001 or flagged >= 0.01 or not is_linear)


if __name__ == "__main__":
    main()

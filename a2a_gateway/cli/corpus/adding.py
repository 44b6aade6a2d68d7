"""`corpus add`."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from a2a_gateway import guard
from a2a_gateway._lib.text import printable
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, Untrusted, home_of
from a2a_gateway.cli.corpus.progress import counting_files
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.corpus.files import (
    NOT_LOOKED_AT,
    OVER_THE_LIMIT,
    CorpusFile,
    OmittedFile,
    find,
    name_of,
    text_of,
)
from a2a_gateway.memory_files.corpus.remote import CorpusAdminClient, is_within

_STATES = ("added", "updated", "unchanged", "removed", "refused", "skipped")


def _checked_name(given: str | None) -> str | None:
    if given is not None and {"", ".", ".."}.intersection(given.split("/")):
        raise typer.BadParameter("a name is such as handbook or billing/docs")
    return given


def add(
    context: typer.Context,
    named: Annotated[list[Path], typer.Argument(metavar="DIR", help="Folders, or single files.")],
    name: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", callback=_checked_name, help="In place of the folder's or file's name."),
    ] = None,
    untrusted: Untrusted = False,
    confidential: Annotated[bool, typer.Option("--confidential", help="What cites them is confidential too.")] = False,
    relabel: Annotated[bool, typer.Option("--relabel", help="Drop the labels that this run does not give.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Replace a folder's documents even if none of their files is left.")
    ] = False,
    project: InProject = "default",
    memory: MemoryName = "main",
    json: Json = False,
) -> None:
    """Add the text files in folders, or bring them up to date. Documents whose files are gone are removed.

    A document's path is its folder's name and the path below that: handbook/ops/deploy.md. A single file's is its name.

    Two folders of one name would replace each other's documents, so give one of them --as.

    A document keeps its labels, even if it was removed meanwhile, until --relabel.

    Skipped: binary, hidden and special files, symbolic links, dependency folders, and files over document_bytes.

    Refused, with exit 1: a file that holds a secret or hidden text, is not UTF-8 or cannot be read. The rest are added.
    """
    if name and len(named) > 1:
        raise typer.BadParameter("it names one folder or file, so add them one at a time", param_hint="--as")
    session = AdminClient(home_of(context))
    corpus, most_bytes = CorpusAdminClient(session, project, memory), session.settings.limits.document_bytes
    sources, left_out = find(named, name, project)
    folders = {name_of(each, name) for each in named if each.is_dir()}
    known = [each["path"] for each in corpus.documents() if is_within(each["path"].rpartition("/")[0], folders)]
    for folder in () if prune else sorted(folders):
        _require_same_folder(folder, known, sources, left_out, most_bytes)
    outcomes = []
    with counting_files(len(sources)) as advance:
        for is_marked in (False, True):
            group = [each for each in sources if each.is_confidential == is_marked]
            documents = _read(group, left_out, most_bytes, corpus.room_bytes, advance)
            labels = {"untrusted": untrusted, "confidential": confidential or is_marked, "relabel": relabel}
            for outcome in corpus.add(documents, **labels):
                outcomes.append(outcome)
                advance()
    if marked := sum(each.is_confidential for each in sources):
        output.say(f"Files that are labelled confidential, as they are in an export's confidential folder: {marked:,}.")
    outcomes += [each._asdict() for each in left_out]
    # A file that was refused, or not looked at, is not known to be gone. One that is no longer a document is.
    unread = {each.path for each in left_out if each.state == "refused" or each.problem in NOT_LOOKED_AT}
    present = {each.path for each in sources} - {each.path for each in left_out}
    gone = corpus.remove(path for path in known if path not in present and not is_within(path, unread))
    outcomes = [each for each in outcomes if each["path"] not in gone]
    outcomes += [{"path": path, "state": "removed", "problem": None} for path in gone]
    _report(sorted(outcomes, key=lambda each: each["path"]), most_bytes, json)


def _require_same_folder(
    folder: str, known: list[str], sources: list[CorpusFile], left_out: list[OmittedFile], most_bytes: int
) -> None:
    """Another folder of the same name would replace the first one's documents."""
    before = [path for path in known if is_within(path, {folder})]
    found = {each.path for each in sources} | {each.path for each in left_out}
    if not before or any(is_within(path, found) for path in before):
        return
    if any(is_within(each.path, {folder}) and isinstance(text_of(each, most_bytes), str) for each in sources):
        raise GatewayError(
            f"nothing was changed: none of the files of the corpus's {printable(folder)}/ is in this folder, so it "
            "seems to be another of that name. Add it with --as NAME, or give --prune to replace them."
        )


def _read(
    sources: list[CorpusFile],
    left_out: list[OmittedFile],
    most_bytes: int,
    room_bytes: int,
    advance: Callable[[], None],
) -> Iterator[dict[str, str]]:
    """One at a time, since a corpus can be larger than memory. What is not a document is added to `left_out`."""
    for source in sources:
        text = text_of(source, most_bytes)
        if isinstance(text, OmittedFile):
            left_out.append(text)
        elif len(msgspec.json.encode(document := {"path": source.path, "text": text})) > room_bytes:
            left_out.append(OmittedFile(source.path, "refused", "as JSON it is over the limit message_bytes"))
        else:
            yield document
            continue
        advance()


def _report(outcomes: list[dict[str, Any]], most_bytes: int, as_json: bool) -> None:
    for each in outcomes:
        if each["state"] == "refused":  # It may be its name that holds the secret.
            each["path"] = guard.inspect(each["path"], guard.Checks(hidden_text="off")).content
            output.say(f"refused: {printable(each['path'])}: {each['problem']}")
        elif each["problem"] == OVER_THE_LIMIT:
            output.say(f"warning: {printable(each['path'])}: skipped, as it is {OVER_THE_LIMIT} ({most_bytes:,})")
        elif each["problem"] and each["state"] in ("added", "updated"):
            output.say(f"warning: {printable(each['path'])}: {each['problem']}")
    for label, count in sorted(Counter(label for each in outcomes for label in each.get("kept", ())).items()):
        output.say(f"Documents that keep the label {label} from before: {count:,}. --relabel drops it.")
    counts = Counter(each["state"] for each in outcomes)
    if as_json:
        output.show_json({state: counts[state] for state in _STATES} | {"files": outcomes})
    else:
        for each in outcomes:
            if each["state"] in ("updated", "removed"):
                output.show(f"{each['state']}: {printable(each['path'])}")
        reasons = Counter(each["problem"] for each in outcomes if each["state"] == "skipped")
        why = ", ".join(f"{reason}: {count:,}" for reason, count in sorted(reasons.items()))
        summary = ", ".join(f"{counts[state]:,} {state}" for state in _STATES if counts[state] or state != "removed")
        output.show(f"{summary} ({why})." if why else f"{summary}.")
    if counts["refused"]:
        raise typer.Exit(1)

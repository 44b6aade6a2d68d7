"""The command `corpus add`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_gateway import guard
from a2a_gateway._lib.text import printable
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, Untrusted, home_of
from a2a_gateway.cli.corpus.progress import counting_files
from a2a_gateway.memory_files.corpus.files import OVER_THE_LIMIT
from a2a_gateway.memory_files.corpus.remote import CorpusAdminClient
from a2a_gateway.memory_files.corpus.sync import CorpusSync

_STATES = ("added", "updated", "unchanged", "removed", "refused", "skipped")


def _checked_name(given: str | None) -> str | None:
    if given is not None and {"", ".", ".."}.intersection(given.split("/")):
        raise typer.BadParameter("expected a name such as handbook or billing/docs")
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
    corpus = CorpusAdminClient(home_of(context), project, memory)
    sync = CorpusSync(corpus, named, name)
    if not prune:
        sync.require_same_folders()
    with counting_files(len(sync.files)) as advance:
        outcomes = sync.run(advance, untrusted=untrusted, confidential=confidential, relabel=relabel)
    if marked := sum(each.is_confidential for each in sync.files):
        output.say(f"Files that are labelled confidential, as they are in an export's confidential folder: {marked:,}.")
    _report(outcomes, corpus.document_bytes, json)


def _report(outcomes: list[dict[str, Any]], max_bytes: int, as_json: bool) -> None:
    for each in outcomes:
        if each["state"] == "refused":  # The secret may be in the file's name.
            each["path"] = guard.inspect(each["path"], guard.Checks(hidden_text="off")).content
            output.say(f"refused: {printable(each['path'])}: {each['problem']}")
        elif each["problem"] == OVER_THE_LIMIT:
            output.say(f"warning: {printable(each['path'])}: skipped, as it is {OVER_THE_LIMIT} ({max_bytes:,})")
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

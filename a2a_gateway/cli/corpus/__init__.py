"""The `corpus` commands. `corpus add` is in adding.py."""

from typing import Annotated

import typer
from rich.filesize import decimal

from a2a_gateway._lib.text import did_you_mean, printable, quoted, to_the_second
from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import InProject, Json, MemoryName, home_of
from a2a_gateway.cli._shared.purge import show_purged
from a2a_gateway.cli.corpus.adding import add
from a2a_gateway.errors import GatewayError
from a2a_gateway.memory_files.corpus.remote import CorpusAdminClient, is_within

command = typer.Typer()
command.command()(add)


@command.command("list")
def list_documents(
    context: typer.Context, project: InProject = "default", memory: MemoryName = "main", json: Json = False
) -> None:
    """List the documents, with their labels."""
    documents = CorpusAdminClient(home_of(context), project, memory).documents()
    if json:
        output.show_json(documents)
    elif documents:
        rows = [
            (
                each["path"],
                each["lines"],
                decimal(each["bytes"]),
                to_the_second(each["added_at"]),
                each["trust"] + ", confidential" * each["confidential"],
            )
            for each in documents
        ]
        output.show_table(("PATH", "LINES", "SIZE", "ADDED", "LABELS"), rows)
    else:
        output.say(f"{project}/{memory} has no documents. Add some with `a2a-gateway corpus add DIR`.")


@command.command()
def remove(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="A document or a folder, as `corpus list` names them.")
    ],
    project: InProject = "default",
    memory: MemoryName = "main",
    json: Json = False,
) -> None:
    """Take documents out of search. The store keeps their text until `corpus purge`."""
    corpus = CorpusAdminClient(home_of(context), project, memory)
    known = [each["path"] for each in corpus.documents()]
    named = [path.removeprefix("./").rstrip("/") for path in paths]
    for name in named:
        if not any(is_within(path, {name}) for path in known):
            hint = did_you_mean(name, known)
            raise GatewayError(f"nothing was removed: {project}/{memory} has no {quoted(name, 512)}.{hint}")
    removed = corpus.remove([path for path in known if is_within(path, named)])
    output.show_json({"removed": removed}) if json else output.show(f"Documents removed: {len(removed):,}.")


@command.command()
def purge(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="One document, even if it was removed.")],
    project: InProject = "default",
    memory: MemoryName = "main",
    json: Json = False,
) -> None:
    """Erase every version of a document from every file in data/. It cannot be undone."""
    target = {"project": project, "memory": memory, "path": path}
    report = AdminClient(home_of(context)).call("POST", "corpus/purge", json=target)
    show_purged(f"every version of {printable(path)}", report, json)

import typer

from a2a_gateway.cli.memory import curating, exporting, importing, overview

command = typer.Typer()
command.command("list")(overview.list_memories)
command.command()(overview.status)
command.command()(curating.show)
command.command()(curating.approve)
command.command()(curating.reject)
command.command()(curating.purge)
command.command()(curating.purge_notes)
command.command()(exporting.export)
command.command("import")(importing.import_files)

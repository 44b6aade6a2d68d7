import typer

from a2a_gateway.cli.work import capturing, overseeing

command = typer.Typer()
command.command("list")(overseeing.list_items)
command.command()(overseeing.show)
command.command()(overseeing.approve)
command.command()(overseeing.cancel)
command.command()(capturing.capture)
command.command()(overseeing.purge)
command.command()(overseeing.purge_worker)

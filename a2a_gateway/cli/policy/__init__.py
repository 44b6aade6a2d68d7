import typer

from a2a_gateway.cli import grant
from a2a_gateway.cli.policy import changes, check, history, questions, rollback, shadow

command = typer.Typer()
command.command()(check.check)
command.command("test")(check.run_policy_tests)
command.command()(changes.diff)
command.command()(changes.apply)
command.command()(questions.explain)
command.command("who-can")(questions.who_can)
command.command("what-can")(questions.what_can)
command.command()(history.unused)
command.command()(history.history)
command.command()(rollback.rollback)
command.command("grant", help="The same as `a2a-gateway grant`.")(grant.command)
command.add_typer(shadow.command, name="shadow", help="Run a draft beside the policy in force.", no_args_is_help=True)

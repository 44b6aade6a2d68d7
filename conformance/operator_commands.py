"""Operator commands administer the target. Each is a program with arguments, and runs without a shell."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from conformance.errors import NotRun, SetupError
from conformance.interrupts import InterruptHandler
from conformance.target import Command, Permission, Target

Action = Callable[[Mapping[str, str]], str]

_COMMAND_SECONDS = 120
_READS: set[Command] = {"audit", "logs", "files", "checkpoint", "prove", "refresh_card"}
_STOPS: set[Command] = {"kill", "start", "break_log", "mend_log", "damage_state", "mend_state"}
# Some values come from the target, and must not become an option, a path or shell syntax.
_PLAIN_ID = re.compile(r"\w[\w.:@=+-]{0,199}", re.ASCII)


class OperatorCommands:
    """The operator commands are those in the target file's [operator], limited by the file's `allow`.

    Call the object with a command's name to run that command and get its output.
    """

    def __init__(
        self, target: Target, folder: Path, built_in: Mapping[Command, Action], interrupts: InterruptHandler
    ) -> None:
        self._allowed, self.interrupts = target.allow, interrupts
        self._actions: dict[Command, Action] = {
            name: partial(run_program, arguments, folder) for name, arguments in target.operator.items()
        }
        self._actions.update(built_in)

    def require_permission(self, permission: Permission) -> None:
        """Raise NotRun unless the target file's `allow` has this permission."""
        if permission not in self._allowed:
            raise NotRun(f'it can {permission} the target: on a staging copy, add "{permission}" to `allow`')

    def has(self, name: Command) -> bool:
        return name in self._actions

    def require(self, *names: Command) -> None:
        """Raise NotRun unless each of these commands is both configured and allowed."""
        if not self._actions:
            raise NotRun("give the operator's commands, under [operator]")
        if missing := [name for name in names if name not in self._actions]:
            raise NotRun(f"give {', '.join(missing)} under [operator]")
        for name in set(names) - _READS:
            self.require_permission("stop" if name in _STOPS else "change")

    def __call__(self, name: Command, **values: str) -> str:
        self.require(name)
        if not all(map(_PLAIN_ID.fullmatch, values.values())):
            raise SetupError(f"the operator's {name} was not run: a value for it is more than a plain id")
        try:
            with self.interrupts.deferred():
                return self._actions[name](values)
        except SetupError as error:
            raise SetupError(f"the operator's {name} failed: {error}") from None


def run_program(arguments: Sequence[str], folder: Path, values: Mapping[str, str]) -> str:
    """Run a program with its `{name}` placeholders filled in, and return its output. Raise SetupError if it fails."""
    filled = [re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), each) for each in arguments]
    # The output goes to files, because a server that `start` leaves running would keep a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            done = subprocess.run(  # noqa: S603
                filled,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                timeout=_COMMAND_SECONDS,
                start_new_session=True,  # Otherwise Ctrl-C would reach the program and any server that it started.
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"it took over {_COMMAND_SECONDS} s") from None
        except OSError as error:
            raise SetupError(f"{filled[0]}: {error.strerror}") from None
        out.seek(0)
        err.seek(0)
        if done.returncode:
            last_lines = err.read().decode(errors="replace").strip().split("\n")[-5:]
            raise SetupError(f"exit {done.returncode}: {' '.join(last_lines)}")
        return out.read().decode(errors="surrogateescape")

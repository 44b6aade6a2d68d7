"""The launcher is a script that restricts its own process, and then executes a tool server's program.

It reads a `LaunchSpec` from its input, as JSON after its length. An error goes to stderr, which is closed unwritten
once the program runs. The program's own stderr is the descriptor in the first argument. The launcher is run by its path
with `-I -S`, so it imports only the standard library.

The system calls and constants are those of landlock(7).
"""

import ctypes
import json
import os
import signal
import stat
import struct
import sys
from typing import Literal, TypedDict

FileRight = Literal["list", "read", "write"]
LENGTH_BYTES = 4
_PROGRAM_STDERR = 3

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION, _RULE_PATH_BENEATH = 1, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 6, 1 << 11, 1 << 14, 1 << 15, 1 << 16
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_RIGHTS: dict[FileRight, int] = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "write": ~(_MAKE_CHAR | _MAKE_BLOCK),
}
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3, _CAP_DAC_OVERRIDE = 0x20080522, 1 << 1


class LaunchSpec(TypedDict):
    """A launch spec tells the launcher what to run, and under which rules."""

    command: list[str]
    folder: str
    env: dict[str, str]
    """The program's environment. The launcher does not run with it, or LD_PRELOAD would act before the sandbox."""
    landlock: list[tuple[str, FileRight]] | None
    """Paths without links in them, each with the permission that applies at and below it."""


def landlock_version() -> int:
    """Return the kernel's Landlock ABI version. Raises OSError if Landlock is not available."""
    return _call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)


def _call(function: str, *arguments: object) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "the sandbox")
    return result


def _restrict(rules: list[tuple[str, FileRight]]) -> None:
    version = landlock_version()
    handled = (2 * _TRUNCATE - 1) | (_IOCTL_DEV if version >= 5 else 0) | (_RESOLVE_UNIX if version >= 9 else 0)
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, right in rules:
        _allow(ruleset, path, _RIGHTS[right] & handled)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        opened = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    # A running program may have put a link into the path since the gateway checked it.
    if os.readlink(f"/proc/self/fd/{opened}") == path:  # noqa: PTH115
        rights &= -1 if stat.S_ISDIR(os.fstat(opened).st_mode) else _OF_A_FILE
        if rights:
            _call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
    os.close(opened)


def _drop_capabilities() -> None:
    """Drop the capabilities that would let root bypass Landlock. The one kept only overrides allowed files' modes."""
    header, held = struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack("=6I", held.raw)[0] & _CAP_DAC_OVERRIDE
    _call("capset", header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))


def _read(count: int) -> bytes:
    """Read exactly `count` bytes without buffering, because the input that follows belongs to the program."""
    content = b""
    while len(content) < count:
        if not (piece := os.read(0, count - len(content))):
            raise SystemExit(1)
        content += piece
    return content


def _main() -> None:
    os.dup2(int(sys.argv[1]), _PROGRAM_STDERR)
    # Landlock does not restrict open files, and not all of the gateway's libraries set O_CLOEXEC.
    os.closerange(_PROGRAM_STDERR + 1, max(map(int, os.listdir("/dev/fd"))) + 1)  # noqa: PTH208
    spec: LaunchSpec = json.loads(_read(int.from_bytes(_read(LENGTH_BYTES))))
    report = os.dup(2)
    try:
        os.chdir(spec["folder"])
        if spec["landlock"] is not None:
            _restrict(spec["landlock"])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.dup2(_PROGRAM_STDERR, 2)
        os.close(_PROGRAM_STDERR)
        os.execve(spec["command"][0], spec["command"], spec["env"])  # noqa: S606
    except OSError as error:
        os.write(report, os.fsencode(f"{error.filename or spec['command'][0]}: {error.strerror}"))
        raise SystemExit(1) from None


if __name__ == "__main__":
    _main()

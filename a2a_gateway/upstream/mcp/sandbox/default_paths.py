"""The default paths are what a program may read without an `allow` setting: the system's files and its own."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.upstream.mcp.sandbox.access import children, links_to, real

SYSTEM_PATHS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/dev/random", "/dev/urandom"),
    # Linux. In /proc, Landlock itself closes another process's environment, memory and descriptors.
    *("/proc", "/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm", "/var/lib/ca-certificates"),
    *("/run/systemd/resolve", "/run/resolvconf", "/etc/resolv.conf", "/etc/hosts", "/etc/localtime"),
    # macOS. /System is not allowed whole, because /System/Volumes/Data is the whole disk.
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple", "/dev/fd"),
    *("/Library/Frameworks", "/Library/Developer", "/opt/homebrew", "/var/db/timezone", "/var/db/dyld", "/var/select"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_SCRIPT_ENDINGS = (".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".mts", ".jar", ".dll", ".rb", ".php", ".pl", ".sh")
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")
_FIRST_LINE_BYTES = 512
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
_QUOTED_PATH = re.compile(r"""(['"])(/.*?)\1""")


def system_secrets(folder: Path) -> Iterator[Path]:
    """Yield the paths in a folder that this user can read but other users cannot, such as /etc/shadow for root."""
    for path in children(folder):
        with suppress(OSError):
            mode = path.lstat().st_mode
            if not mode & stat.S_IROTH and os.access(path, os.R_OK):
                yield path
            elif stat.S_ISDIR(mode):
                yield from system_secrets(path)


def _scripts_of(entry: ToolServerEntry) -> list[Path]:
    """Return the pinned files that are code. A pinned data file, such as a settings file, does not open its folder."""
    return [path for path in map(Path, entry.sha256) if path.suffix in _SCRIPT_ENDINGS or _interpreter_line(path)]


def own_paths(entry: ToolServerEntry, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the paths that belong to a program: its folder, pinned files, search paths and installations."""
    yield from map(Path, (entry.folder, *entry.sha256))
    yield from (Path(entry.folder, each) for name in _SEARCH_PATHS for each in env.get(name, "").split(":") if each)
    code = [*map(Path, (entry.command or [])[:1]), *_scripts_of(entry)]
    # This adds a program that the first one starts, as in `env NAME=VALUE /opt/tool/bin/python`.
    code += [path for path in map(Path, entry.sha256) if path.parent.name in _PROGRAM_FOLDERS]
    for script in _scripts_of(entry):
        words = [word for word in _interpreter_line(script) if not word.startswith("-")]
        found = (shutil.which(word, path=env["PATH"]) for word in words[:2])  # The second is for `/usr/bin/env node`.
        code += map(Path, filter(None, found))
    for path in code:
        # A virtual environment's Python is a link, and needs the installations at both of its ends.
        for place in {real(path), *(link for link in links_to(path) if not link.is_dir())}:
            yield from _installation_of(place.parent)


def import_folders(entry: ToolServerEntry) -> Iterator[Path]:
    """Yield the folders from which a Python program imports modules besides its script."""
    if "-m" in (entry.command or ()):
        yield real(entry.folder)
    for script in map(real, _scripts_of(entry)):
        is_python = script.suffix == ".py" or "python" in "".join(_interpreter_line(script))
        if is_python and any(_has_modules(path) for path in children(script.parent) if path != script):
            yield script.parent


def _has_modules(path: Path) -> bool:
    """Return whether a path is a module or a package. A package need not have an __init__.py."""
    return any(each.suffix in (".py", ".so") for each in (path, *children(path)))


def _installation_of(folder: Path) -> Iterator[Path]:
    yield folder
    upwards = (folder, *folder.parents)
    yield from (each / "node_modules" for each in upwards)
    yield from [each for each in upwards if os.path.isfile(each / "package.json")][:1]  # noqa: PTH113
    if folder.name in _PROGRAM_FOLDERS:
        prefix = folder.parent
        if prefix.name == ".local":  # ~/.local/share has all of a user's data.
            yield prefix / "lib"
        elif {prefix / "lib", prefix / "libexec"}.intersection(children(prefix)):
            yield prefix
            yield from _linked_from_environment(prefix)


def _linked_from_environment(prefix: Path) -> Iterator[Path]:
    """Yield a virtual environment's base interpreter, and the packages that are installed in it as editable."""
    for line in _lines(prefix / "pyvenv.cfg"):
        key, _, value = map(str.strip, line.partition("="))
        if key == "home" and value.endswith("/bin"):
            yield from (Path(value), Path(value).parent / "lib")
    for listing in prefix.glob("lib/python*/site-packages/*.pth"):
        yield from (Path(line) for line in _lines(listing) if line.startswith("/"))
    # For a project without a src/ folder, setuptools writes a module that maps each name to its path, less any .py.
    for finder in prefix.glob("lib/python*/site-packages/__editable___*_finder.py"):
        mapping = "".join(line for line in _lines(finder) if line.startswith("MAPPING"))
        yield from (Path(path + ending) for _, path in _QUOTED_PATH.findall(mapping) for ending in ("", ".py"))


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).replace("\0", "").splitlines() if path.is_file() else []
    except OSError:
        return []


def _interpreter_line(path: Path) -> list[str]:
    with suppress(OSError), path.open("rb") as file:
        if (line := file.readline(_FIRST_LINE_BYTES)).startswith(b"#!") and b"\0" not in line:
            return os.fsdecode(line[2:]).split()
    return []

"""This module translates a `FileAccess` into a sandbox-exec profile for macOS. The last matching rule decides."""

import os
from collections.abc import Iterable
from pathlib import Path

from a2a_gateway.upstream.mcp.sandbox.access import FileAccess

_PROGRAM = "/usr/bin/sandbox-exec"
# The sysctls leave out kern.procargs2, which gives another process's environment.
_BASE = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-fork process-exec)
(allow process-info* signal (target same-sandbox))
(allow file-read-metadata ipc-posix-sem system-socket)
(allow file-read* (literal "/"))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "net.routetable.") (sysctl-name-prefix "kern.max")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.usrstack64" "kern.version" "vm.loadavg"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
    "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
    "com.apple.networkd" "com.apple.ocspd" "com.apple.trustd" "com.apple.trustd.agent"))
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))"""


def lack() -> tuple[str, str] | None:
    """Return why sandbox-exec cannot be used here and the fix, or None if it can be used."""
    return None if os.access(_PROGRAM, os.X_OK) else (f"{_PROGRAM} is missing", "restore it, or use Linux")


def command_for(access: FileAccess, command: list[str]) -> list[str]:
    """Wrap a command in sandbox-exec. Paths are passed as parameters, so that none is parsed as part of the profile."""
    names: dict[Path, str] = {}

    def rule(head: str, kind: str, paths: Iterable[Path]) -> str:
        filters = [f'({kind} (param "{names.setdefault(path, f"P{len(names)}")}"))' for path in sorted(paths)]
        return f"({head} {' '.join(filters)})" if filters else ""  # A rule with no filter would match every path.

    protected = access.hidden | access.read_only
    rules = [
        _BASE,
        rule("allow file-read*", "subpath", access.readable),
        rule("allow file-write* network-bind network-outbound", "subpath", access.writable),
        rule("deny file-read*", "subpath", access.hidden),
        rule("deny file-write*", "subpath", protected),
        # Renaming a parent folder would move a protected path out from under the rules above.
        rule("deny file-write*", "literal", {folder for path in protected for folder in path.parents}),
        rule("allow file-read* file-write* network-bind network-outbound", "subpath", [access.own_folder]),
        rule("allow file-read-metadata", "literal", access.own_folder.parents),
    ]
    parameters = [word for path, name in names.items() for word in ("-D", f"{name}={path}")]
    return [_PROGRAM, "-p", "\n".join(filter(None, rules)), *parameters, *command]

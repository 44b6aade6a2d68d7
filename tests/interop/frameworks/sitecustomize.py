"""Python imports this in each framework's process. It refuses and notes a look-up of any host but loopback.

A new release that ignores the switches for its telemetry then fails the tests.
"""

import sys
from pathlib import Path


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1", "localhost"):
        with (Path.home() / "refused-hosts").open("a") as noted:
            print(arguments[0], file=noted)
        raise OSError("the tests allow only loopback")


sys.addaudithook(refuse_other_hosts)

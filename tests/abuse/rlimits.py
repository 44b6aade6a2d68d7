"""A forked gateway whose resource limits are set before it runs. The fork imports this, so it imports little."""

import os
import resource

from tests.harness import forking


def _run(rlimits, *given):
    for kind, limits in rlimits.items():
        resource.setrlimit(kind, limits)
    forking._run(*given)


class Limited(forking.Forked):
    def __init__(self, arguments, log, rlimits):
        given = (rlimits, [str(each) for each in arguments], dict(os.environ), log)
        self._process = forking._CONTEXT.Process(target=_run, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

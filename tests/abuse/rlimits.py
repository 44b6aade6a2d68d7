"""A forked gateway imports this, so it imports little."""

import resource


def set_limits(rlimits):
    for kind, limits in rlimits.items():
        resource.setrlimit(kind, limits)

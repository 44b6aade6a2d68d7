"""These exceptions end a check early, and each leads to its own outcome."""


class CheckFailed(Exception):
    """The target did something wrong, and the check cannot continue. The outcome is `fail`."""


class FeatureAbsent(Exception):
    """The target does not offer the feature. The outcome is `absent`, or `fail` for a strict check."""


class BindingAbsent(FeatureAbsent):
    """The target does not offer a binding, such as gRPC, which no profile requires. The outcome is `absent`."""


class A2aAbsent(BindingAbsent):
    """The target is only an MCP server, and the check is about A2A. The outcome is `absent`, also in strict."""

    def __init__(self) -> None:
        super().__init__("the check is about A2A, and the target is only an MCP server")


class NotRun(Exception):
    """The check lacks something that the user must supply, which the message names. The outcome is `not_run`."""


class SetupError(Exception):
    """A file or option is wrong, or an operator's command failed. Inside a check, the outcome is `error`."""

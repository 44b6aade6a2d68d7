"""These exceptions end a check early, and each leads to its own outcome."""


class CheckFailed(Exception):
    """The target did something wrong, and the check cannot continue. The outcome is `fail`."""


class FeatureAbsent(Exception):
    """The target does not offer the feature. The outcome is `absent`, or `fail` for a strict check."""


class BindingAbsent(FeatureAbsent):
    """The target does not offer gRPC, which no profile requires. The outcome is `absent`."""


class NotRun(Exception):
    """The check lacks something that the user must supply, which the message names. The outcome is `not_run`."""


class SetupError(Exception):
    """A file or option is wrong, or an operator's command failed. Inside a check, the outcome is `error`."""

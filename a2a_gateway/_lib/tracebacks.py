"""A traceback keeps every local of its frames alive, including the messages of a call that has ended."""


def drop_tracebacks(error: BaseException | None) -> None:
    """Free the frames of a handled error, and of the errors that led to it.

    If one of those frames refers to the error, as a future or a failed reader does, only a collection would free them.
    """
    while error:
        error.__traceback__ = None
        error = error.__context__

"""The interrupt handler lets Ctrl-C, SIGTERM and SIGHUP end a run, but never during an operator's command."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class InterruptHandler:
    """The interrupt handler turns the first signal that ends a run into a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.interrupted = self._is_deferred = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Handle the signals inside this block. A signal that is ignored, as under nohup, stays ignored."""
        handled = [each for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
        earlier = {each: signal.signal(each, self._on_signal) for each in handled}
        try:
            yield
        finally:
            for each, handler in earlier.items():
                signal.signal(each, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Delay an interrupt until this block has ended."""
        was_interrupted, self._is_deferred = self.interrupted, True
        try:
            yield
        finally:
            self._is_deferred = False
        if self.interrupted and not was_interrupted:
            raise KeyboardInterrupt

    def _on_signal(self, *_: object) -> None:
        """Raise for the first signal only, so that a second signal cannot stop the clean-up."""
        was_interrupted, self.interrupted = self.interrupted, True
        if not (was_interrupted or self._is_deferred):
            raise KeyboardInterrupt

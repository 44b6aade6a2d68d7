"""Ctrl-C, SIGTERM and SIGHUP end a run, but never in the middle of an operator's command."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    def __init__(self) -> None:
        self.has_come = self._is_held_back = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """One that is ignored, as under nohup, stays so."""
        heeded = [each for each in _ENDING if signal.getsignal(each) is not signal.SIG_IGN]
        earlier = {each: signal.signal(each, self._note) for each in heeded}
        try:
            yield
        finally:
            for each, handler in earlier.items():
                signal.signal(each, handler)

    @contextmanager
    def held_back(self) -> Iterator[None]:
        had_come, self._is_held_back = self.has_come, True
        try:
            yield
        finally:
            self._is_held_back = False
        if self.has_come and not had_come:
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        """Only the first raises, so that the undoing that it sets off can finish."""
        had_come, self.has_come = self.has_come, True
        if not (had_come or self._is_held_back):
            raise KeyboardInterrupt

"""The journal's thread runs every write to the journal's files, in order."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class JournalThread:
    """The journal thread runs jobs that report back by themselves, and must not raise.

    A thread pool would keep the interpreter's lock for its future's sake just as the event loop wakes for the result.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        if self._is_closed:  # The job would never run, and so never report back.
            raise RuntimeError("the journal is closed")
        self._jobs.put(job)

    def close(self) -> None:
        """Return once the submitted jobs have run."""
        self._is_closed = True
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # Its rows may be large, and the next job far off.

"""Holding Ctrl-C back until a run is between two rounds, where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

GRACE = 0.8  # seconds that a round may go on after Ctrl-C


class HeldInterrupt:
    """Keeps the first SIGINT from its usual handler until `release`, a second SIGINT, or GRACE seconds.

    Python handles signals in the main thread only, so in any other this does nothing.
    """

    def __init__(self, wanted: bool) -> None:
        wanted = wanted and threading.current_thread() is threading.main_thread()
        self._usual: Any = signal.getsignal(signal.SIGINT) if wanted else None
        self._timer: threading.Timer | None = None
        self._held = self._leaving = self._overdue = self._patient = False

    def __enter__(self) -> Self:
        if callable(self._usual):
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if callable(self._usual):
            self._patient = True
            if self._timer is not None:
                self._timer.cancel()
                self._timer.join()
            signal.signal(signal.SIGINT, self._usual)
            self.release()  # even over an error, which somebody may catch and go on from

    @property
    def held(self) -> bool:
        """Whether a signal is waiting."""
        return self._held

    def release(self, frame: FrameType | None = None) -> None:
        """Pass on a signal that is being held. As a rule this raises KeyboardInterrupt."""
        if self._held:
            self._held, self._leaving = False, True
            self._usual(signal.SIGINT, frame)
            self._leaving = False  # the handler chose not to raise

    @contextmanager
    def patience(self) -> Iterator[None]:
        """Let some work take longer than GRACE. A second Ctrl-C still ends it."""
        self._patient = True
        try:
            yield
        finally:
            self._patient = False

    def _handle(self, _: int, frame: FrameType | None) -> None:
        if self._overdue:  # the timer's signal, not the user's
            self._overdue = False
            if not self._patient:
                self.release(frame)
        elif self._leaving:
            self._usual(signal.SIGINT, frame)
        elif self._held:
            self.release(frame)
        else:
            self._held = True
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(GRACE, self._ring, [threading.get_ident()])
            self._timer.start()

    def _ring(self, main_thread: int) -> None:
        self._overdue = True
        signal.pthread_kill(main_thread, signal.SIGINT)

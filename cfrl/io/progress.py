"""The progress bar of long work, on standard error."""

import sys
import time
import warnings
from typing import Any, Self

_PATIENCE = 0.5  # seconds of work before a bar appears unasked


class Progress:
    """A bar over `total` steps. With `show=None` it appears only for long work that someone is watching."""

    def __init__(self, total: int, unit: str, show: bool | None = None, *, done: int = 0) -> None:
        self._total, self._unit, self._done = total, unit, done
        self._bar: Any = None
        self._wanted = _watched() if show is None else show
        self._due = time.monotonic() + (_PATIENCE if show is None else 0)

    def __enter__(self) -> Self:
        self.update(self._done)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, done: int, note: str = "") -> None:
        """Show that `done` steps are finished in all."""
        if self._bar is None:
            if not self._wanted or time.monotonic() < self._due:
                return
            self._bar = _open_bar(self._total, done, self._unit)
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _open_bar(total: int, done: int, unit: str) -> Any:
    with warnings.catch_warnings():
        # In a notebook without widgets tqdm warns, and then draws a text bar that does as well.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm

    return tqdm(total=total, initial=done, unit=unit, dynamic_ncols=True, miniters=0)

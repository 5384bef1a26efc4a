"""Anderson acceleration of a contraction x -> g(x), such as value iteration (Walker and Ni, 2011).

It mixes the last few g(x) with the weights that would cancel their residuals g(x) − x if g were linear. Where
that fails it goes back to the best point so far, from which a plain step must gain, and waits twice as long.
"""

import numpy as np

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

MEMORY = 8
MOST_FAILURES = 8  # steps in a row that are no better than the best


class Anderson:
    """The steps so far, and where they point."""

    def __init__(self, size: int, plain_steps: int, precision: float) -> None:
        """It begins with `plain_steps`. Differences below the relative `precision` of g are not trusted."""
        self._precision = precision
        self._steps = np.zeros((2, MEMORY + 1, size))  # g(x) and its residual, the latest last
        self._best = np.zeros((2, size))
        self._held, self._failures, self._wait, self._next_wait = 0, 0, plain_steps, MEMORY

    def forget(self) -> None:
        """Hear that g has changed."""
        self._held, self._failures, self._wait = 0, 0, max(self._wait, 2)

    def advance(self, x: Numbers, image: Numbers, plain: Numbers) -> Numbers:
        """Return the next point to try, given g(x) and where a plain step would go."""
        step = np.array([image, image - x])
        if self._wait or np.abs(step[1]).max() < np.abs(self._best[1]).max():
            self._best, self._failures = step, 0
        else:
            self._failures += 1
        if self._failures > MOST_FAILURES:
            self._held, self._wait, self._next_wait = 0, self._next_wait, 2 * self._next_wait
            return np.array(self._best[0])
        self._held, self._wait = min(self._held + 1, MEMORY + 1), max(self._wait - 1, 0)
        self._steps = np.concatenate([self._steps[:, 1:], step[:, None]], axis=1)
        if self._wait:
            return plain
        images, residuals = np.diff(self._steps[:, -self._held :], axis=1)
        mixed: Numbers = image - np.linalg.lstsq(residuals.T, step[1], self._precision)[0] @ images
        return mixed

    def state(self) -> Arrays:
        """Return what lasts between rounds."""
        counters = np.array([self._held, self._failures, self._wait, self._next_wait], np.int64)
        return {"steps": self._steps, "best_step": self._best, "step_counters": counters}

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self._steps, self._best, counters = (
            saved_array(state, name, like) for name, like in self.state().items()
        )
        self._held, self._failures, self._wait, self._next_wait = counters.clip(0).tolist()

"""Iterating a contraction x -> g(x), such as value iteration, with a round for each step.

Anderson acceleration (Walker and Ni, 2011) mixes the last few g(x) with the weights that would cancel their
residuals g(x) − x if g were linear. Where that fails it goes back to the best point so far, from which a
plain step must gain, and waits twice as long before it tries again.
"""

import itertools
from collections.abc import Callable

import numpy as np

from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.logs.inquiry import Inquiry, Notes, Numbers

MEMORY = 8
MOST_FAILURES = 8  # steps in a row that are no better than the best

# From x to a group with g(x) as "image", and as "tolerance" how near to x each entry has to be.
Step = Callable[[Numbers], Inquiry[Arrays]]


class Anderson:
    """The steps so far, and where they point."""

    def __init__(self, size: int, wait: int) -> None:
        self._steps = np.zeros((2, MEMORY + 1, size))  # g(x) and its residual, the latest last
        self._best = np.zeros((2, size))
        self._held, self._failures, self._wait, self._next_wait = 0, 0, wait, MEMORY

    def advance(self, x: Numbers, image: Numbers) -> Numbers:
        """Return the next point to try, given g(x)."""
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
            return image
        images, residuals = np.diff(self._steps[:, -self._held :], axis=1)
        mixed: Numbers = image - np.linalg.lstsq(residuals.T, step[1], rcond=1e-6)[0] @ images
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


def iterate(notes: Notes, step: Step, start: Numbers, most: float, plain_steps: int = 2) -> Inquiry[Arrays]:
    """Return the group of the last step, with its "point" and whether that is "converged".

    It ends after `most` steps at the latest. Each vector along the last axis is accelerated by itself, once
    `plain_steps` are done.
    """
    size = start.shape[-1]
    andersons, point, done = [Anderson(size, plain_steps) for _ in range(start.size // size)], start, 0
    if saved := notes.read("iteration"):
        point, done = saved_array(saved, "point", start), int(saved["done"])
        for number, anderson in enumerate(andersons):
            anderson.restore(notes.read(f"anderson{number}"))
    for steps in itertools.count(done + 1):
        found = yield from step(point)
        converged = (np.abs(found["image"] - point) <= found["tolerance"]).all()
        if converged or steps >= most:
            break
        vectors = zip(andersons, point.reshape(-1, size), found["image"].reshape(-1, size), strict=True)
        point = np.reshape([anderson.advance(x, image) for anderson, x, image in vectors], start.shape)
        notes.write("iteration", {"point": point, "done": steps})
        for number, anderson in enumerate(andersons):
            notes.write(f"anderson{number}", anderson.state())
    return found | {"point": point, "converged": np.array(converged)}

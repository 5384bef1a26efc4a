"""L-BFGS, a step in each round, for a loss whose gradient is a sum over the sites."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cfrl.arrays import Numbers

Guess = Callable[[Numbers], Numbers]  # multiplies by a first guess at the inverse of the curvature

_MEMORY = 10  # steps, from which the curvature is taken


@dataclass(frozen=True, eq=False)
class Descent:
    """The state between two rounds: the `best` point so far, and the `trial` that is to be asked about.

    `moves` and `changes` are the last steps of the point and of the gradient.
    """

    best: Numbers
    loss: float
    gradient: Numbers
    moves: Numbers
    changes: Numbers
    trial: Numbers

    @classmethod
    def start(cls, point: Numbers) -> Self:
        """Begin at a point, of any shape."""
        none = np.zeros((0, *point.shape))
        return cls(point, float(np.finfo(np.float64).max), np.zeros_like(point), none, none, point)

    def advance(self, loss: float, gradient: Numbers, guess: Guess) -> "Descent":
        """Take the loss and its gradient at `trial`. After a step that went too far, try a third of it."""
        move, change = self.trial - self.best, gradient - self.gradient
        if loss > self.loss:
            return Descent(
                self.best, self.loss, self.gradient, self.moves, self.changes, self.best + move / 3
            )
        moves, changes = self.moves, self.changes
        if np.vdot(move, change) > 1e-9:
            moves, changes = np.vstack([moves, [move]])[-_MEMORY:], np.vstack([changes, [change]])[-_MEMORY:]
        trial = self.trial - _newton_step(gradient, moves, changes, guess)
        return Descent(self.trial, loss, gradient, moves, changes, trial)


def _newton_step(gradient: Numbers, moves: Numbers, changes: Numbers, guess: Guess) -> Numbers:
    """The two loops of L-BFGS."""
    step, shares = gradient.copy(), []
    for move, change in zip(moves[::-1], changes[::-1], strict=True):
        shares.append(np.vdot(move, step) / np.vdot(move, change))
        step -= shares[-1] * change
    step = guess(step)
    if len(moves):
        step *= np.vdot(moves[-1], changes[-1]) / np.vdot(changes[-1], guess(changes[-1]))
    for move, change, share in zip(moves, changes, shares[::-1], strict=True):
        step += (share - np.vdot(change, step) / np.vdot(move, change)) * move
    return step

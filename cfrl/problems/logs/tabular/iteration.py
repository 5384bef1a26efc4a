"""Iterating a contraction x -> g(x), such as value iteration, with a round for each step."""

import itertools
from collections.abc import Callable

import numpy as np

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.logs.inquiry import Inquiry, Notes
from cfrl.problems.logs.tabular.anderson import Anderson

_PRECISION = 1e-6  # of sums that travel as float32

# From x to a group with g(x) as "image", and as "tolerance" how near to x each entry has to be.
Step = Callable[[Numbers], Inquiry[Arrays]]


def iterate(notes: Notes, step: Step, start: Numbers, most: float, plain_steps: int = 2) -> Inquiry[Arrays]:
    """Return the group of the last step, with its "point" and whether that is "converged".

    It ends after `most` steps at the latest. Each vector along the last axis is accelerated by itself, once
    `plain_steps` are done.
    """
    size = start.shape[-1]
    andersons = [Anderson(size, plain_steps, _PRECISION) for _ in range(start.size // size)]
    point, done = start, 0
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
        point = np.reshape([anderson.advance(x, image, image) for anderson, x, image in vectors], start.shape)
        notes.write("iteration", {"point": point, "done": steps})
        for number, anderson in enumerate(andersons):
            notes.write(f"anderson{number}", anderson.state())
    return found | {"point": point, "converged": np.array(converged)}

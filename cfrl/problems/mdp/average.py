"""The averaged MDP of agents that differ (Jin et al. 2022, "Federated Reinforcement Learning with
Environment Heterogeneity"). Its Bellman operator is the mean of the agents' operators.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import assemble, offsets_of, positions


def average(models: Sequence[FiniteMDP], name: str) -> FiniteMDP:
    """Return the MDP that draws each transition from a random agent's model.

    The models have the same feasible pairs. Reward noise, whose mean is 0, is left out.
    """
    copies = Counter(models)
    first = models[0]
    if len(copies) == 1:
        return first
    # Agents often differ only in their probabilities or their noise, and then share outcomes.
    groups: dict[bytes, tuple[FiniteMDP, NDArray[np.float64]]] = {}
    for model, count in copies.items():
        weighted = model.probability * (count / len(models))
        total = groups.setdefault(_hash_of_outcomes(model), (model, weighted))[1]
        if total is not weighted:
            total += weighted

    offsets = offsets_of(sum((np.diff(model.offsets) for model, _ in groups.values()), np.zeros(1, np.int64)))
    columns = [np.empty(offsets[-1], dtype) for dtype in (np.float64, np.int32, np.float64, np.bool_)]
    free = offsets[:-1].copy()
    for model, total in groups.values():
        counts = np.diff(model.offsets)
        index = positions(free, counts)
        for column, values in zip(
            columns, (total, model.next_state, model.reward, model.terminated), strict=True
        ):
            column[index] = values
        free += counts
    start = sum((model.start * (count / len(models)) for model, count in copies.items()), np.zeros(1))
    return assemble(
        first.actions,
        offsets,
        *columns,
        start=start,
        max_steps=first.max_steps if all(model.max_steps == first.max_steps for model in copies) else None,
        layout=shared_layout(list(copies)),
        discount=max((model.discount for model in copies if model.discount is not None), default=None),
        own_spaces=first.own_spaces,
        name=name,
    )


def shared_layout(worlds: Sequence[object]) -> tuple[str, ...] | None:
    """Return the map that all the worlds have, if there is one."""
    layouts = {world.layout if isinstance(world, FiniteMDP) else None for world in worlds}
    return layouts.pop() if len(layouts) == 1 else None


def _hash_of_outcomes(model: FiniteMDP) -> bytes:
    digest = hashlib.sha256()
    for column in (model.offsets, model.next_state, model.reward, model.terminated):
        digest.update(column.data)
    return digest.digest()

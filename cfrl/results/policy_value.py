"""What a result's greedy policy is worth in its problem's model, worked out when it is first asked for."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_number
from cfrl.problems import FiniteMDP, Problem, optimal_q
from cfrl.problems.evaluation import chain_of
from cfrl.problems.mdp.solver import FAINT
from cfrl.problems.tables import Table
from cython_ext.solver import Bellman

_PATIENCE = 1000  # steps for each state: an episode that is far longer counts as endless


class PolicyValue(NamedTuple):
    """The greedy policy beside the best one, both from the start."""

    value: float
    optimal_value: float
    ends: float  # the chance that an episode ends
    optimal_ends: float
    optimal_steps: float  # the mean length of the best policy's episodes, if they end
    world: str  # from `hash_of_world`

    @classmethod
    def from_json(cls, stored: Any) -> "PolicyValue":
        """Undo `_asdict`, checked."""
        numbers = {name: check_number(name, stored[name]) for name in cls._fields[:-1]}
        return cls(**numbers, world=str(stored["world"]))


class Valuation:
    """Holds a problem until the value is asked for, and from then on only the value."""

    def __init__(
        self, source: PolicyValue | tuple[Problem, Table, NDArray[np.float64] | None, float] | None
    ) -> None:
        """`source` is the value; or the problem, the learnt table, a table that may be Q*, and γ."""
        self._source = source

    @property
    def policy_value(self) -> PolicyValue | None:
        """The figures, or None if float64 cannot give them."""
        if (source := self._source) is None or isinstance(source, PolicyValue):
            return source
        problem, *rest = source
        try:
            self._source = _evaluate(problem.require_model(), *rest)  # type: ignore[arg-type]
        except ValueError:  # gamma is too near 1
            self._source = None
        return self._source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Valuation) and self.policy_value == other.policy_value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.policy_value,)


def hash_of_world(model: FiniteMDP) -> str:
    """Return a hash of a model's transitions, rewards, noise and start."""
    return replace(model, max_steps=None).fingerprint


def _evaluate(model: FiniteMDP, q: Table, q_star: NDArray[np.float64] | None, gamma: float) -> PolicyValue:
    if q_star is None or not _gives_optimal_value(model, q_star, gamma):
        q_star = optimal_q(model, gamma, settle=True)
    greedy, optimal = (chain_of(model, table.argmax(axis=1)) for table in (q, q_star))
    optimal_value = float(model.start @ q_star.max(axis=1))
    value = min(float(model.start @ optimal_q(greedy, gamma, settle=True)[:, 0]), optimal_value)
    return PolicyValue(value, optimal_value, _ending(greedy)[0], *_ending(optimal), hash_of_world(model))


def _gives_optimal_value(model: FiniteMDP, q_star: NDArray[np.float64], gamma: float) -> bool:
    """The run's q_star may be a table of the user's, and its smallest values are rough."""
    values = q_star.max(axis=1)
    residual = np.abs(Bellman(model, gamma).gains(np.append(values, 0)).max(axis=1)).max()
    largest, start = np.abs(values).max(), abs(model.start @ values)
    return bool(residual <= 1e-11 * (1 - gamma) * largest and start >= FAINT * largest)


def _ending(chain: FiniteMDP) -> tuple[float, float]:
    """Return the chance that an episode ends, and its mean length, both discounted very slightly."""
    if not chain.terminated.any():
        return 0.0, 0.0
    patience = min(_PATIENCE * chain.states, 10**9)
    steps = chain.start @ optimal_q(replace(chain, reward=np.ones_like(chain.reward)), 1 - 1 / patience)[:, 0]
    return min(max(1 - float(steps - 1) / (patience - 1), 0.0), 1.0), float(steps)

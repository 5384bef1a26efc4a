"""What a result's greedy policy is worth in each agent's own world, worked out when it is first asked for."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_number
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems import FiniteMDP, Problem, optimal_q
from cfrl.problems.evaluation import chain_of
from cfrl.problems.mdp.solver import FAINT
from cfrl.problems.tables import Table
from cython_ext.solver import Bellman

_PATIENCE = 1000  # steps for each state: an episode that is far longer counts as endless
_NUMBERS = ("value", "optimal_value", "ends", "optimal_ends", "optimal_steps")
_LISTS = ("by_agent", "optimal_by_agent")


@dataclass(frozen=True)
class PolicyValue:
    """The greedy policy beside the best one, both from the start, as means over the agents' own worlds."""

    value: float
    optimal_value: float
    ends: float  # the chance that an episode ends
    optimal_ends: float
    optimal_steps: float  # the mean length of the best policy's episodes, if they end
    world: str  # from `hash_of_world`
    by_agent: tuple[float, ...] | None = None
    optimal_by_agent: tuple[float, ...] | None = None
    q_star_value: float | None = None  # where worlds differ, of the policy that an exact shared table has

    def stored(self) -> tuple[Any, Arrays]:
        """Return its entry in a result's header, and its arrays."""
        entry = {name: getattr(self, name) for name in (*_NUMBERS, "world", "q_star_value")}
        return entry, {name: np.array(values) for name in _LISTS if (values := getattr(self, name))}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        """Undo `stored`, with checks."""
        fields: dict[str, Any] = {name: check_number(name, entry[name]) for name in _NUMBERS}
        if entry.get("q_star_value") is not None:
            fields["q_star_value"] = check_number("q_star_value", entry["q_star_value"])
        if "by_agent" in arrays:
            like = np.empty(max(arrays["by_agent"].size, 1))
            fields |= {name: tuple(saved_array(arrays, name, like).tolist()) for name in _LISTS}
        return cls(**fields, world=str(entry["world"]))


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
        try:
            self._source = _evaluate(*source)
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


class _InOneWorld(NamedTuple):
    value: float
    optimal_value: float
    ends: float
    optimal_ends: float
    optimal_steps: float


def _evaluate(problem: Problem, q: Table, q_star: NDArray[np.float64] | None, gamma: float) -> PolicyValue:
    shared = problem.require_model()
    if q_star is None or not _gives_optimal_value(shared, q_star, gamma):
        q_star = optimal_q(shared, gamma, settle=True)
    if problem.spec.agents_differ:
        distinct = Counter(problem.models)
        found = {
            world: _in_world(world, q, optimal_q(world, gamma, settle=True), gamma) for world in distinct
        }
        rows = [found[world] for world in problem.models]
        exact = [_start_value(chain_of(world, q_star.argmax(axis=1)), gamma) for world in distinct]
        q_star_value = float(np.average(exact, weights=list(distinct.values())))
    else:
        rows, q_star_value = [_in_world(shared, q, q_star, gamma)], None
    means = _InOneWorld(*np.mean(rows, axis=0).tolist())
    rows *= (problem.agents or 1) // len(rows)
    return PolicyValue(
        *means,
        world=hash_of_world(shared),
        by_agent=tuple(row.value for row in rows),
        optimal_by_agent=tuple(row.optimal_value for row in rows),
        q_star_value=q_star_value,
    )


def _in_world(model: FiniteMDP, q: Table, q_star: NDArray[np.float64], gamma: float) -> _InOneWorld:
    greedy, optimal = (chain_of(model, table.argmax(axis=1)) for table in (q, q_star))
    optimal_value = float(model.start @ q_star.max(axis=1))
    value = min(_start_value(greedy, gamma), optimal_value)
    return _InOneWorld(value, optimal_value, _ending(greedy)[0], *_ending(optimal))


def _start_value(chain: FiniteMDP, gamma: float) -> float:
    return float(chain.start @ optimal_q(chain, gamma, settle=True)[:, 0])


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

"""An algorithm of the user's own: two hooks on arrays, as the learner and the aggregator of the one round."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.algorithms.generative import GenerativeModels
from cfrl.algorithms.own.hooks import (
    Agents,
    ServerView,
    Shape,
    call_hook,
    new_memory,
    restore_memory,
    saved_memory,
)
from cfrl.algorithms.tabular import (
    Q0,
    FirstTable,
    check_q0,
    first_table,
)
from cfrl.arguments import check_flag
from cfrl.compressors.base import Vector
from cfrl.federation.aggregator import Aggregator, Mean
from cfrl.federation.learner import BatchLearner, Learnt, Worlds
from cfrl.federation.method import GENERATIVE, Needs
from cfrl.federation.query import SAMPLES, Query, Request, Statistics
from cfrl.federation.round_method import ROUNDS, RoundMethod
from cfrl.federation.setup import Setup
from cfrl.federation.threads import Threads
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems import World
from cfrl.settings import shared_setting

_LEARN = Query("learn", np.dtype([SAMPLES]))
_NOT_TEXT = {"bool": "True or False", "int": "an integer", "float": "a number"}


class Algorithm(ABC):
    """The base of an algorithm of your own: a frozen dataclass, whose fields are its settings.

    Tables are float32, and 0 at infeasible pairs. Both hooks return new arrays, and leave `q` as it is.
    Compressors, absent agents, checkpoints, sweeps and other hosts then work as for a built-in algorithm.

    If the table does not aim at Q*, as in TD learning, set `learns_q = False` in the class. The run then
    measures no error against Q*, and neither values nor judges a greedy policy.
    """

    learns_q = True

    @abstractmethod
    def local(self, q: NDArray[np.float32], agents: Agents) -> ArrayLike:
        """Return the updates, (n, S, A), of the n agents that take part in this process.

        `q` is the (S, A) table that they hold. Row i must depend only on what belongs to agent i.
        """

    def combine(self, q: NDArray[np.float32], updates: NDArray[np.float32], server: ServerView) -> ArrayLike:
        """Return the server's next table, from the decoded updates, (n, S, A). By default, add their mean."""
        table: NDArray[np.float32] = q + updates.mean(axis=0)
        return table


@dataclass(frozen=True, eq=False, kw_only=True)
class Own(RoundMethod):
    """A user's algorithm, with the settings of the round."""

    needs = Needs(GENERATIVE)

    hooks: Algorithm
    rounds: int = shared_setting(ROUNDS)
    q0: FirstTable = shared_setting(Q0)

    @property
    def name(self) -> str:  # type: ignore[override]
        """The class's name."""
        return type(self.hooks).__name__

    def learns_q(self) -> bool:
        return check_flag(f"{self.name}.learns_q", self.hooks.learns_q)

    def checked(self, setup: Setup) -> Self:
        _refuse_text(self.hooks)
        return replace(self, q0=check_q0(self.q0, setup))

    def users_settings(self) -> tuple[str, ...]:
        return tuple(own_settings(self.hooks))

    def queries(self, setup: Setup) -> tuple[Query, ...]:
        return (_LEARN,)

    def start(self, setup: Setup) -> Vector:
        return first_table(self.q0, setup)

    def config(self) -> dict[str, Any]:
        return super().config() | {name: recorded(value) for name, value in own_settings(self.hooks).items()}

    def learner(self, setup: Setup, worlds: Worlds, threads: Threads) -> BatchLearner:
        return _Local(self.hooks, setup, worlds)

    def aggregator(self, setup: Setup) -> Aggregator:
        unchanged = getattr(self.hooks.combine, "__func__", None) is Algorithm.combine
        return Mean(query=_LEARN) if unchanged else _Combine(self.hooks, setup)

    def samples_drawn(self, setup: Setup, round: int) -> int:
        return setup.pairs  # a guess, for sharing out work; the agents count what they really draw

    def memory_needs(self, setup: Setup, worlds: Sequence[World]) -> dict[str, int]:
        return super().memory_needs(setup, worlds) | {
            f"the updates of agents={setup.agents}": 20 * setup.size * setup.agents
        }

    def divergence_hint(self) -> str:
        return f"let {self.name}.local and {self.name}.combine take smaller steps, or compress less"


def own_settings(hooks: Algorithm) -> dict[str, Any]:
    """Return the settings of a user's algorithm, by name."""
    parameters = getattr(hooks, "__dataclass_params__", None)
    if not (dataclasses.is_dataclass(hooks) and parameters and parameters.frozen):
        raise TypeError(
            f"algorithm must be a frozen dataclass: put @dataclass(frozen=True) above "
            f"{type(hooks).__name__}. "
            "What changes during a run belongs in agents.memory or server.memory"
        )
    fields = {field.name: getattr(hooks, field.name) for field in dataclasses.fields(hooks) if field.init}
    for kind in type(hooks).__mro__:
        for name in set(vars(kind).get("__annotations__", ())) - set(hooks.__dataclass_fields__):
            if "__dataclass_fields__" not in vars(kind):
                raise TypeError(
                    f"{name} is no setting until @dataclass(frozen=True) stands above {kind.__name__}"
                )
    return fields


def _refuse_text(hooks: Any) -> None:
    """Flags and study files give text for what they cannot parse, and "no" would count as true."""
    for field in dataclasses.fields(hooks):
        wanted = _NOT_TEXT.get(str(getattr(field.type, "__name__", field.type)))
        if wanted and isinstance(value := getattr(hooks, field.name, None), str):
            raise TypeError(f"{field.name} of {type(hooks).__name__} must be {wanted}, got {value!r:.60}")


def recorded(value: object) -> object:
    """Return a setting as a file can hold it: a plain value, an array of numbers, or else a description."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, set | frozenset):  # whose order differs from process to process
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    numbers = isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value)
    if (numbers or isinstance(value, np.ndarray)) and (array := np.asarray(value)).dtype.kind in "biuf":
        return array
    return getattr(value, "__qualname__", None) or repr(value)


class _Local(BatchLearner):
    together = True

    def __init__(self, hooks: Algorithm, setup: Setup, worlds: Worlds) -> None:
        super().__init__(worlds)
        self._hooks, self._setup, self._models = hooks, setup, GenerativeModels(setup, worlds)
        self._memory: dict[str, NDArray[np.float32]] = {}

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        setup, rows = self._setup, self.rows_of(agents)
        view = Agents(setup, round, agents, self._models, lambda name, shape: self._of_all(name, shape)[rows])
        updates = call_hook(self._hooks, "local", setup, params, (view,), len(agents))
        for name, table in view._memory.items():
            self._memory[name][rows] = table
        return Learnt(updates, {"samples": view._draws * setup.pairs})

    def _of_all(self, name: str, shape: Shape | None) -> NDArray[np.float32]:
        if name not in self._memory:
            shape = self._setup.feasible.shape if shape is None else shape
            self._memory[name] = new_memory(name, (len(self.row_of), *shape))
        return self._memory[name]

    def state(self, agent: int) -> Arrays:
        return saved_memory({name: table[self.row_of[agent], ...] for name, table in self._memory.items()})

    def restore(self, agent: int, state: Arrays) -> None:
        row, saved = self.row_of[agent], restore_memory(state)
        for name, table in self._memory.items():
            table[row] = saved_array(saved, name, table[row, ...]) if name in saved else 0
        for name in saved.keys() - self._memory.keys():
            self._of_all(name, saved[name].shape)[row] = saved[name]


class _Combine(Aggregator):
    query = _LEARN

    def __init__(self, hooks: Algorithm, setup: Setup) -> None:
        self._hooks, self._setup = hooks, setup
        self._memory: dict[str, NDArray[np.float32]] = {}

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        setup = self._setup
        view = ServerView(setup, round, statistics.agents, self._copy)
        rows = updates.rows().reshape(-1, *setup.feasible.shape)
        table: Vector = call_hook(self._hooks, "combine", setup, params, (rows, view))[0]
        self._memory |= view._memory
        return table

    def _copy(self, name: str, shape: Shape | None) -> NDArray[np.float32]:
        if name in self._memory:
            return self._memory[name].copy()
        return new_memory(name, self._setup.feasible.shape if shape is None else shape)

    def state(self) -> Arrays:
        return saved_memory(self._memory)

    def restore(self, state: Arrays) -> None:
        self._memory = restore_memory(state)

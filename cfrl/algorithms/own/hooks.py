"""What the hooks of a user's algorithm are given, and the checks of what they return."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.algorithms.generative import Bellman, GenerativeModels
from cfrl.arguments import as_numbers, check_integer
from cfrl.errors import NotFiniteError
from cfrl.federation.batches import Rows
from cfrl.federation.setup import Setup
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.machine import check_memory
from cfrl.problems.tables import Table
from cfrl.streams import OWN_AGENT, OWN_SERVER
from cython_ext.batches import first_not_finite

MOST_DRAWS = 10**9

_SAVED = "memory."
_FLOAT32 = np.dtype(np.float32)


Shape = tuple[int, ...]
Fetch = Callable[[str, Shape | None], Table]  # gives a memory of this name, and of this shape if it is new


class _View:
    def __init__(self, setup: Setup, round: int, fetch: Fetch, leading: Shape) -> None:
        self.round, self.gamma = round, setup.gamma
        self.feasible = setup.feasible
        self._setup, self._fetch, self._leading = setup, fetch, leading
        self._memory: dict[str, Table] = {}

    def memory(self, name: str, shape: int | Sequence[int] | None = None) -> Table:
        """Return the array of this name, to be changed in place: zeros at first, and kept between rounds.

        `shape` is (S, A) unless it is given. The agents' array has one of that shape for each of them.
        """
        if not isinstance(name, str) or not name.isprintable() or {"/", "\\"} & set(name) or len(name) > 200:
            raise ValueError(f"a memory's name must be a short text without slashes, got {name!r:.60}")
        wanted = None if shape is None else _check_shape(shape)
        if name not in self._memory:
            self._memory[name] = self._fetch(name, wanted)
        found = self._memory[name].shape[len(self._leading) :]
        if wanted not in (None, found):
            raise ValueError(f"the memory {name!r} has shape {found}, and cannot change to {wanted}")
        return self._memory[name]


def _check_shape(shape: object) -> Shape:
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    return tuple(check_integer("each length in a memory's shape", length, 0) for length in lengths)


def new_memory(name: str, shape: Shape) -> Table:
    """Return zeros, if the machine has room for them."""
    check_memory({f"the memory {name!r} of shape {shape}": 4 * math.prod(shape)})
    return np.zeros(shape, np.float32)


class ServerView(_View):
    """The server, as `combine` sees it. It has `round`, `gamma`, `feasible` and `memory`."""

    def __init__(self, setup: Setup, round: int, senders: Sequence[int], fetch: Fetch) -> None:
        super().__init__(setup, round, fetch, ())
        self._senders = senders

    @cached_property
    def senders(self) -> NDArray[np.int64]:
        """The numbers of the agents whose updates have arrived, in the order of their rows."""
        return np.array(self._senders, np.int64)

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator that follows from the seed and the round."""
        return self._setup.streams.generator(OWN_SERVER, 0, self.round)


class Agents(_View):
    """The n agents that take part in this process, as `local` sees them. `len(agents)` is n.

    They have `round` (from 0), `gamma`, `feasible` and `memory`. `index` holds their numbers in the run.
    """

    def __init__(
        self, setup: Setup, round: int, agents: Sequence[int], models: GenerativeModels, fetch: Fetch
    ) -> None:
        super().__init__(setup, round, fetch, (len(agents),))
        self._agents, self._models = agents, models
        self._batches = self._draws = 0

    def __len__(self) -> int:
        return len(self._agents)

    @cached_property
    def index(self) -> NDArray[np.int64]:
        """Each one's number in the run, (n,)."""
        return np.array(self._agents, np.int64)

    @cached_property
    def rngs(self) -> list[np.random.Generator]:
        """A generator for each, which follows from the seed, its number and the round."""
        return [self._setup.streams.generator(OWN_AGENT, agent, self.round) for agent in self._agents]

    def sample(self, size: int = 1) -> "SampleBatch":
        """Let each agent draw `size` fresh outcomes of every pair."""
        size = check_integer("size", size, 1, MOST_DRAWS)
        bellman = self._models.sample(self.round, self._agents, size, self._batches)
        self._batches, self._draws = self._batches + 1, self._draws + size
        return SampleBatch(bellman, (len(self._agents), *self.feasible.shape))


class SampleBatch:
    """Some draws of every pair, for each agent."""

    def __init__(self, bellman: Bellman, shape: tuple[int, ...]) -> None:
        self._bellman, self._shape = bellman, shape

    def bellman(self, q: ArrayLike) -> NDArray[np.float32]:
        """Return the mean of r + γ max q(s′) over the draws, (n, S, A). `q` is (S, A) or (n, S, A)."""
        tables = np.ascontiguousarray(as_numbers("q", q), np.float32)
        if tables.shape not in (self._shape, self._shape[1:]):
            raise ValueError(
                f"bellman takes a q of shape {self._shape[1:]} or {self._shape}, got {tables.shape}"
            )
        return self._bellman(tables.reshape(-1, self._shape[1] * self._shape[2])).reshape(self._shape)

    def backup(self, values: ArrayLike) -> NDArray[np.float32]:
        """Return the mean of r + γ values(s′) over the draws, (n, S, A). `values` is (S,) or (n, S)."""
        array, (agents, states, actions) = as_numbers("values", values), self._shape
        if array.shape not in ((states,), (agents, states)):
            raise ValueError(
                f"backup takes values of shape {(states,)} or {(agents, states)}, got {array.shape}"
            )
        return self.bellman(array[..., None].repeat(actions, axis=-1))  # whose max is the value itself


def call_hook(
    hooks: object, hook: str, setup: Setup, q: Table, others: tuple[Any, ...], agents: int | None = None
) -> Rows:
    """Call a hook with the flat table `q`. Return its table, or one for each of `agents`, as new rows."""
    table = q.reshape(setup.feasible.shape)
    table.setflags(write=False)
    try:
        returned = getattr(hooks, hook)(table, *others)
    except ValueError as error:
        if "read-only" in str(error):
            raise ValueError(
                f"{_name(hooks, hook)} must not write into q, or any other read-only array; change a .copy()"
            ) from error
        raise
    shape = table.shape if agents is None else (agents, *table.shape)
    if type(returned) is not np.ndarray or returned.dtype != _FLOAT32 or returned.shape != shape:
        returned = _converted(_name(hooks, hook), returned, shape)
    # What the hook may keep, such as its memory, is copied: the rows are changed and read later on.
    kept = agents is None or returned.base is not None or id(returned) in map(id, others[-1]._memory.values())
    if kept or setup.infeasible.size or not returned.flags.c_contiguous:
        returned = returned.copy()
    rows: Rows = returned.reshape(-1, q.size)
    if setup.infeasible.size:
        rows[:, setup.infeasible] = 0
    if first_not_finite(rows) is not None:
        raise NotFiniteError(f"{_name(hooks, hook)} returned a NaN or an infinity", _name(hooks, hook))
    return rows


def _name(hooks: object, hook: str) -> str:
    return f"{type(hooks).__name__}.{hook}"


def _converted(name: str, returned: object, shape: tuple[int, ...]) -> NDArray[np.float32]:
    array = None if returned is None else as_numbers(f"what {name} returns", returned)
    if array is None or array.shape != shape:
        axes = ("agents", "states", "actions")[-len(shape) :]
        got = None if array is None else f"shape {array.shape}"
        raise ValueError(f"{name} must return an array of shape {shape} ({', '.join(axes)}), got {got}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def saved_memory(memory: Mapping[str, Table]) -> Arrays:
    """Return one side's memory as part of its state."""
    return {_SAVED + name: table for name, table in memory.items()}


def restore_memory(state: Arrays) -> dict[str, Table]:
    """Undo `saved_memory`."""
    return {
        name.removeprefix(_SAVED): saved_array(state, name, np.empty(np.shape(array), np.float32))
        for name, array in state.items()
        if name.startswith(_SAVED)
    }

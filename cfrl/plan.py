"""A run's problem and settings, all checked, before any work is done."""

import secrets
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.base import Algorithm, Federation
from cfrl.config import Config
from cfrl.problems import Problem, World, as_problem
from gym_noisygrid.arguments import check_choice, check_integer, check_number, suggestion

DEFAULT_AGENTS = 50
DEFAULT_GAMMA = 0.8
MOST_AGENTS = 10**9

# Words that people bring from the paper and from other libraries, which no spelling check would find.
_SYNONYMS = {
    "I": "agents",
    "T": "rounds",
    "K": "local_epochs",
    "eta": "learning_rate",
    "lr": "learning_rate",
    "alpha": "learning_rate",
    "beta": "server_rate",
    "discount": "gamma",
}
_RUN_KEYWORDS = (
    "agents",
    "gamma",
    "seed",
    "threads",
    "progress",
    "q_star",
    "callback",
    "callback_every",
    "checkpoint",
    "checkpoint_every",
    "client",
    "workers",
)


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that determines a run's tables."""

    problem: Problem
    algorithm: Algorithm
    federation: Federation

    @property
    def config(self) -> Config:
        """The keywords that give this plan."""
        shared = {name: getattr(self.federation, name) for name in ("agents", "gamma", "seed")}
        return Config({"algorithm": self.algorithm.name, **shared, **self.algorithm.config()})

    def world_of(self, agent: int) -> World:
        """Return the world that an agent samples."""
        return self.problem.worlds[agent if len(self.problem.worlds) > 1 else 0]


class UnseenProblem(Problem):
    """A problem as a server sees it whose agents keep their worlds to themselves."""

    @classmethod
    def of(cls, name: str, feasible: NDArray[np.bool_], agents: int | None = None) -> Self:
        """Return the problem of which only the feasible pairs are known."""
        problem = cls(name, feasible.shape[0], feasible.shape[1], None, (), agents)
        vars(problem)["feasible"] = feasible
        return problem


def is_builder(env: object) -> bool:
    """Return whether `env` is a function or a class that makes an environment, and not one itself."""
    return isinstance(env, type) or (callable(env) and not hasattr(env, "observation_space"))


def make_plan(
    env: Any,
    /,
    algorithm: object = "compfedrl",
    *,
    agents: object = None,
    gamma: object = DEFAULT_GAMMA,
    seed: object = None,
    **settings: Any,
) -> Plan:
    """Check the arguments of `cfrl.run` that have these names, and fill in the defaults."""
    kind = ALGORITHMS[check_choice("algorithm", algorithm, ALGORITHMS)]
    for keyword in settings:
        _check_keyword(keyword, kind)
    gamma = check_number("gamma", gamma, 0, 1, "[)")
    # 53 bits survive any JSON reader and any table of floats.
    seed = secrets.randbits(53) if seed is None else check_integer("seed", seed, 0, 2**128 - 1)
    problem = as_problem(env)
    if agents is None:
        agents = problem.agents or DEFAULT_AGENTS
    agents = check_integer("agents", agents, 1, MOST_AGENTS)
    if problem.agents not in (None, agents):
        raise ValueError(f"agents must be {problem.agents}, the length of the list env, got {agents}")
    federation = Federation(problem.feasible, agents, gamma, seed)
    chosen = kind.from_keywords(federation, **settings)
    for world in problem.worlds:
        chosen.check_world(world)
    return Plan(problem, chosen, federation)


def _check_keyword(keyword: str, kind: type[Algorithm]) -> None:
    known = kind.keywords()
    if keyword in known:
        return
    if owners := [name for name, other in ALGORITHMS.items() if keyword in other.keywords()]:
        hint = f"; it belongs to {' and '.join(map(repr, owners))}"
    elif keyword in _RUN_KEYWORDS:
        hint = "; only cfrl.run takes it"
    else:
        hint = suggestion(_SYNONYMS.get(keyword, keyword), [*known, *_RUN_KEYWORDS]) or (
            f"; it has {', '.join(known)}. An environment's arguments go to gymnasium.make"
        )
    raise TypeError(f"algorithm {kind.name!r} has no setting {keyword!r}{hint}")

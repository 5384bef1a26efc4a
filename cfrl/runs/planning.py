"""From the arguments of `cfrl.run` to a plan, before any work is done."""

import secrets
from typing import Any

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.base import BaseAlgorithm, Setup
from cfrl.arguments import check_choice, check_integer, check_number, suggestion
from cfrl.engines.plan import Plan
from cfrl.problems import as_problem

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
    setup = Setup(problem.feasible, agents, gamma, seed)
    chosen = kind.from_keywords(setup, **settings)
    for world in problem.worlds:
        chosen.check_world(world)
    return Plan(problem, chosen, setup)


def _check_keyword(keyword: str, kind: type[BaseAlgorithm]) -> None:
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

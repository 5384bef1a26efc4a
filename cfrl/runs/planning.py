"""From the arguments of `cfrl.run` to a plan, before any work is done."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.own.method import Algorithm, Own, own_settings
from cfrl.arguments import suggestion
from cfrl.engines.plan import Plan
from cfrl.federation.combinations import why_no_setting
from cfrl.federation.method import BaseAlgorithm
from cfrl.federation.setup import Setup
from cfrl.problems import as_problem
from cfrl.results.config import Config
from cfrl.runs.options import DEFAULT_AGENTS, Options, Shared
from cfrl.settings import Declaration, check_settings, declared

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
_RUN_KEYWORDS = (*declared(Shared), *declared(Options), "callback", "callback_every", "client", "workers")


def every_setting() -> dict[str, Declaration]:
    """Return each keyword that flags and study files can give; of several declarations, the first."""
    groups = [declared(Shared), declared(Options), *(kind.settings() for kind in ALGORITHMS.values())]
    return {name: one for group in groups for name, one in group.items()} | {
        name: one for group in reversed(groups) for name, one in group.items()
    }


def make_plan(env: Any, /, algorithm: object = "compfedrl", **keywords: Any) -> Plan:
    """Check the arguments of `cfrl.run` that determine its tables, and fill in the defaults."""
    shared = Shared(**check_settings(declared(Shared), keywords | {"algorithm": algorithm}))
    settings = {name: value for name, value in keywords.items() if name not in declared(Shared)}
    kind, own = _choose(shared.algorithm, settings)
    # 53 bits survive any JSON reader and any table of floats.
    seed = secrets.randbits(53) if shared.seed is None else shared.seed
    problem = as_problem(env, agents=shared.agents)
    agents = shared.agents or problem.agents or len(problem.logs) or DEFAULT_AGENTS
    if problem.agents not in (None, agents):
        raise ValueError(f"agents must be {problem.agents}, the length of the list env, got {agents}")
    agreement = problem.agreement(agents, shared.gamma)
    setup = Setup(problem.feasible, agents, shared.gamma, seed, agreement=agreement)
    setup = replace(setup, parameters=kind.parameters(problem, setup, settings))
    chosen = kind.from_keywords(setup, **settings, **own)
    for world in problem.worlds:
        chosen.check_world(world)
    return Plan(problem, chosen, setup)


def _choose(algorithm: object, given: Collection[str]) -> tuple[type[BaseAlgorithm], dict[str, Algorithm]]:
    """Return the class of the settings, and the user's hooks if there are any. Refuse unknown keywords."""
    if isinstance(algorithm, str):
        _check_keywords(given, algorithm, ALGORITHMS[algorithm].settings())
        return ALGORITHMS[algorithm], {}
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        raise TypeError(f"algorithm must be an instance, not the class {algorithm.__name__}; call it first")
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            f"algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, or an instance of a subclass of "
            f"cfrl.Algorithm, got {algorithm!r:.60}"
        )
    name, fields = type(algorithm).__name__, own_settings(algorithm)
    for field in fields:
        if field in (*Own.settings(), *_RUN_KEYWORDS, "env", "hooks") or hasattr(Config, field):
            raise TypeError(f"the field {field!r} of {name} has a name that a run uses itself; rename it")
    _check_keywords(given, name, [*fields, *Own.settings()])
    return Own, {"hooks": algorithm}


def _check_keywords(given: Collection[str], algorithm: str, known: Collection[str]) -> None:
    for keyword in (keyword for keyword in given if keyword not in known):
        if reason := why_no_setting(algorithm, keyword):
            hint = f": {reason}"
        elif owners := [name for name, other in ALGORITHMS.items() if keyword in other.settings()]:
            hint = f"; it belongs to {' and '.join(map(repr, owners))}"
        elif keyword in _RUN_KEYWORDS:
            hint = "; only cfrl.run takes it"
        else:
            hint = suggestion(_SYNONYMS.get(keyword, keyword), [*known, *_RUN_KEYWORDS]) or (
                f"; it has {', '.join(known)}. An environment's arguments go to gymnasium.make"
            )
        raise TypeError(f"algorithm {algorithm!r} has no setting {keyword!r}{hint}")

"""From a sweep's arguments to its combinations of settings, every one checked."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cfrl.algorithms.own.method import Own, own_settings, recorded
from cfrl.algorithms.own_learner.method import OwnLearner
from cfrl.arguments import check_integer
from cfrl.compressors import Compressor
from cfrl.compressors.names import built_in
from cfrl.engines.plan import Plan
from cfrl.experiments.digest import is_users
from cfrl.policies.learner import is_learner_class
from cfrl.problems import FiniteMDP, Log, Problem, as_problem
from cfrl.problems.names import is_benchmark
from cfrl.problems.problem import problem_for
from cfrl.problems.tables import check_table
from cfrl.runs.planning import make_plan
from cfrl.runs.recording import check_watch
from cfrl.runs.running import check_fits

MOST_RUNS = 100_000

# The keywords of a run that are no part of its plan.
_WATCHING = ("q_star", "callback", "callback_every", "metrics", "metrics_every")
_REFUSED = {
    "seed": "give seeds=, a count or a list",
    "checkpoint": "give out=, which saves each finished run",
    "checkpoint_every": "give out=, which saves each finished run",
    "client": "give executor=client.get_executor(pure=False)",
    "workers": "give executor=client.get_executor(pure=False)",
    **dict.fromkeys(
        ("seeds", "baselines", "out", "executor", "threads", "progress"), "it belongs to the whole sweep"
    ),
}


@dataclass(frozen=True, eq=False)
class Combination:
    """One point of a grid. `keywords` are those of `cfrl.run`; `named` lists the ones that the grid gave.

    `benchmark` is the name of one whose instance follows each run's seed. `plan` has that of seed 0.
    """

    plan: Plan
    keywords: dict[str, Any]
    env_kwargs: dict[str, Any]
    named: tuple[str, ...]
    benchmark: str | None = None

    def for_seed(self, seed: int) -> "Combination":
        """Return the combination that the run with this seed does."""
        if self.benchmark is None or seed == 0:
            return self
        problem = as_problem(self.benchmark, self.env_kwargs | {"seed": seed}, self.keywords.get("agents"))
        return combine(problem, self.keywords, self.env_kwargs, self.named)

    @cached_property
    def users_settings(self) -> dict[str, Any]:
        """The keywords that are the user's own Python: functions, compressors and the algorithm."""
        algorithm = self.plan.method
        own = {
            name: value
            for name, value in sorted(self.keywords.items())
            if callable(value) and not (isinstance(value, Compressor) and built_in(value))
        }
        own |= {f"metrics[{name!r}]": metric for name, metric in (self.keywords.get("metrics") or {}).items()}
        if isinstance(algorithm, Own):
            fields = own_settings(algorithm.hooks)
            return own | _objects_among(fields) | {"algorithm": algorithm.hooks}
        if isinstance(algorithm, OwnLearner):
            return own | _objects_among(algorithm.recipe.keywords)
        return own | ({"algorithm": type(algorithm)} if is_users(type(algorithm).__module__) else {})

    @cached_property
    def users_code(self) -> list[Any]:
        """The objects that run the user's own Python."""
        worlds = [world for world in self.plan.problem.worlds if not isinstance(world, FiniteMDP | Log)]
        return [*worlds, *self.users_settings.values()]


def _objects_among(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of which a result records only a description."""
    return {
        name: value
        for name, value in settings.items()
        if isinstance(recorded(value), str) and type(value) is not str
    }


def check_seeds(seeds: object) -> list[int]:
    """Return the list that a count or a list of seeds stands for."""
    if not _is_list(seeds):
        return list(range(check_integer("seeds", seeds, 1, MOST_RUNS)))
    listed: Any = seeds
    check_integer("the number of seeds", len(listed), 1, MOST_RUNS)
    checked = [check_integer(f"seeds[{i}]", seed, 0, 2**128 - 1) for i, seed in enumerate(listed)]
    if len(set(checked)) < len(checked):
        raise ValueError("seeds must differ from each other, or a run would count twice")
    return checked


def combinations(env: Any, grid: object, fixed: Mapping[str, Any], seeds: int) -> list[Combination]:
    """Return every combination, grid by grid, with a grid's last keyword changing fastest."""
    grids = _check_grids(grid)
    for keyword in fixed:
        if all(keyword in axes for axes in grids) and keyword != "env_kwargs":
            raise ValueError(f"{keyword} is given twice, in the grid and as a fixed setting")
    for keyword in itertools.chain(fixed, *grids):
        if keyword in _REFUSED:
            raise ValueError(f"{keyword} cannot be a setting of a sweep's runs; {_REFUSED[keyword]}")
    runs = seeds * sum(math.prod(map(len, axes.values())) for axes in grids)
    if runs > MOST_RUNS:
        raise ValueError(f"grid and seeds make {runs:,} runs, and a sweep takes at most {MOST_RUNS:,}")

    problems: dict[object, Problem] = {}
    checked = []
    for point in _points(grids):
        try:
            checked.append(_combine({"env": env, **fixed}, point, problems))
        except (TypeError, ValueError) as error:
            where = ", ".join(f"{keyword}={value!r:.60}" for keyword, value in point.items())
            text = f"{error}{_hint(str(error), fixed, point)}"
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"with {where}: {text}" if where else text) from error
    return checked


def _hint(error: str, fixed: Mapping[str, Any], point: dict[str, Any]) -> str:
    keyword = error.partition(" ")[0]
    if keyword not in (*point, "env", "q0", "q_star", "behaviour", "value_range") and _is_list(
        fixed.get(keyword)
    ):
        return f"; to vary {keyword}, put it in the grid"
    if error.endswith("gymnasium.make"):
        return ", or in a sweep to env_kwargs"
    arguments = point.get("env_kwargs")
    if isinstance(arguments, Mapping) and any(isinstance(value, list) for value in arguments.values()):
        return "; to vary an argument of the environment, let env_kwargs list one set of them for each value"
    return ""


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _check_grids(grid: object) -> list[dict[str, Any]]:
    grids: Any = grid if isinstance(grid, list | tuple) else [grid]
    if not grids:
        raise ValueError("grid is an empty list; to sweep the seeds alone, give {}")
    for axes in grids:
        if not isinstance(axes, Mapping) or not all(isinstance(keyword, str) for keyword in axes):
            raise TypeError(f"grid must map keywords to lists, or be a list of such dicts, got {axes!r:.60}")
        for keyword, values in axes.items():
            if isinstance(values, set | frozenset | Iterator):
                raise TypeError(f"grid[{keyword!r}] must be a list, got a {type(values).__name__}")
            if _is_list(values) and not len(values):
                raise ValueError(f"grid[{keyword!r}] is empty, so that grid has no combination")
    return [{keyword: v if _is_list(v) else [v] for keyword, v in axes.items()} for axes in grids]


def _points(grids: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for axes in grids:
        for values in itertools.product(*axes.values()):
            plain = (value.item() if isinstance(value, np.generic) else value for value in values)
            yield dict(zip(axes, plain, strict=True))


def _combine(fixed: Mapping[str, Any], point: dict[str, Any], problems: dict[object, Problem]) -> Combination:
    keywords = {**fixed, **point}
    env, env_kwargs = keywords.pop("env"), dict[str, Any]()
    if env is None:
        raise ValueError("env is missing; give it as the first argument, or in every grid")
    parts = fixed.get("env_kwargs"), point.get("env_kwargs")
    for part in parts:
        if not isinstance(part, Mapping | None):
            raise TypeError(f"env_kwargs must be a dict, got {type(part).__name__}")
        env_kwargs.update(part or {})
    keywords.pop("env_kwargs", None)
    agents = keywords.get("agents") if is_benchmark(env) else None  # it makes a world for each
    source = (env if isinstance(env, str | os.PathLike) else id(env), repr(agents), *map(id, parts))
    source += (is_learner_class(keywords.get("algorithm")),)
    if source not in problems:
        problems[source] = problem_for(keywords.get("algorithm"), env, env_kwargs, agents)
    combination = combine(problems[source], keywords, env_kwargs, tuple(point))
    follows_seed = is_benchmark(env) and "seed" not in env_kwargs and keywords.get("q_star") is None
    return replace(combination, benchmark=env) if follows_seed else combination


def combine(
    problem: Problem, keywords: dict[str, Any], env_kwargs: dict[str, Any], named: tuple[str, ...]
) -> Combination:
    """Check the keywords of `cfrl.run` for a problem."""
    settings = {keyword: value for keyword, value in keywords.items() if keyword not in _WATCHING}
    plan = make_plan(problem, seed=0, **settings)
    check_fits(plan, {})
    if keywords.get("q_star") is not None:
        check_table("q_star", keywords["q_star"], plan.setup.feasible, np.float64)
    if keywords.get("callback") is not None and not callable(keywords["callback"]):
        raise TypeError(f"callback must be a function of (round, q), got {keywords['callback']!r:.60}")
    check_integer("callback_every", keywords.get("callback_every", 1))
    check_watch(keywords.get("metrics"), keywords.get("metrics_every"))
    return Combination(plan, keywords, env_kwargs, named)

"""The planner's part for a user's learner: dealing out the keywords, and finding the first weights."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cfrl.algorithms.own_learner.agents import Recipe
from cfrl.algorithms.own_learner.method import OwnLearner
from cfrl.policies.learner import Learner, learner_settings
from cfrl.policies.weights import Weights
from cfrl.problems import Problem
from cfrl.problems.given import Given
from cfrl.results.config import Config

_REQUIRED = inspect.Parameter.empty
_SIZE_OF_RUN = ("gamma", "rounds", "agents")


def own_setting_names(code: type[Learner], reserved: Collection[str]) -> list[str]:
    """Return the learner's keywords that are not the run's. Refuse a name that could be taken for either."""
    of_run, names = OwnLearner.settings(), []
    for name, default in learner_settings(code).items():
        if name in _SIZE_OF_RUN:
            continue
        if name in of_run and default in (_REQUIRED, None, of_run[name].default):
            continue
        if name in of_run or name in reserved or hasattr(Config, name):
            raise TypeError(
                f"the keyword {name!r} of {code.__name__} has a name that a run uses itself; rename it"
            )
        names.append(name)
    return names


def stated_defaults(code: type[Learner]) -> dict[str, Any]:
    """Return the defaults that a learner's signature gives to the run's discount and length."""
    defaults = learner_settings(code)
    return {
        name: defaults[name] for name in ("gamma", "rounds") if defaults.get(name) not in (_REQUIRED, None)
    }


def make_recipe(code: type[Learner], given: Mapping[str, Any], of_run: Mapping[str, Any]) -> Recipe:
    """Return the class with a value for each of its keywords: the run's, the given one, or its default."""
    of_run = {name: given.get(name, one.default) for name, one in OwnLearner.settings().items()} | dict(
        of_run
    )
    keywords = {}
    for name, default in learner_settings(code).items():
        keywords[name] = of_run[name] if name in of_run else given.get(name, default)
        if keywords[name] is _REQUIRED:
            raise TypeError(f"{code.__name__} needs {name}, which has no default; give it as a keyword")
        # Flags and study files give text for what they cannot parse, and "no" would count as true.
        if isinstance(keywords[name], str) and isinstance(default, bool | int | float):
            raise TypeError(f"{name} of {code.__name__} must be like {default!r}, got {keywords[name]!r:.60}")
    return Recipe(code, keywords)


def stored_settings(code: type[Learner], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a learner's own settings that a stored config holds, and does not only describe."""
    settings: dict[str, Any] = {}
    for name, default in learner_settings(code).items():
        value = None if name in _SIZE_OF_RUN else stored.get(name)
        if isinstance(value, np.ndarray) and isinstance(default, tuple | list):
            settings[name] = type(default)(value.tolist())
        elif isinstance(value, bool | int | float) or (isinstance(value, str) and isinstance(default, str)):
            settings[name] = value
    return settings


def with_first_weights(problem: Problem, recipe: Recipe, seed: int, scores: bool) -> Problem:
    """Return the problem with agent 0's first weights in its spec. A hub's has them already."""
    find = partial(recipe.first_weights, seed=seed, tries_act=scores)
    if problem.worlds:
        first = problem.worlds[0]
        assert isinstance(first, Given)
        arrays = find(first)
    elif problem.at_first_agent:
        arrays = problem.at_first_agent(find)
    else:
        return problem
    weights = Weights.checked(arrays, recipe.name_of("get_weights"))
    return replace(problem, spec=replace(problem.spec, weights=weights))

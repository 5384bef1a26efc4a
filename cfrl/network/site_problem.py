"""What a site brings, read with the options that its hub hands out."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfrl.policies.learner import is_learner_class
from cfrl.problems import FiniteMDP, Log, Problem, as_problem
from cfrl.problems.logs.options import ReadingOptions
from cfrl.problems.logs.reading import is_log
from cfrl.problems.problem import given_problem


class Source:
    """`env` and `env_kwargs` are the site's own, and those override the hub's options."""

    def __init__(self, env: Any, env_kwargs: Mapping[str, Any] | None, algorithm: object = None) -> None:
        if is_learner_class(algorithm):  # which may read a log or anything else in its own way
            env, env_kwargs = given_problem(env, env_kwargs), None
        if isinstance(env, list | tuple) and len(env) > 1 and is_log(env[0]):
            raise ValueError(f"one site has one log, got {len(env)}; put their rows in one file")
        self._env = env[0] if isinstance(env, list | tuple) and len(env) == 1 else env
        self._env_kwargs = dict(env_kwargs or {})
        self._last: tuple[dict[str, Any], Problem] | None = None

    def options(self, hubs: ReadingOptions | None) -> dict[str, Any]:
        """Return the keywords with which the problem is made or read."""
        if hubs is None or isinstance(self._env, Log | Problem):
            return self._env_kwargs
        is_missing = isinstance(self._env, str | os.PathLike) and not os.path.exists(self._env)
        if is_missing or not is_log(self._env, self._env_kwargs.get("columns") or hubs.columns):
            return self._env_kwargs
        return hubs.overridden_by(ReadingOptions.of(self._env_kwargs)).to_json()

    def problem(self, hubs: ReadingOptions | None) -> Problem:
        """Return the problem, which is read again only if the options have changed."""
        options = self.options(hubs)
        if self._last is None or (self._last[0] is not options and self._last[0] != options):
            problem = as_problem(self._env, options)
            self._last = options, replace(problem, agents=None) if problem.agents == 1 else problem
        return self._last[1]


def fingerprint_of(problem: Problem) -> str:
    """Return a hash of a site's models or its log. It is empty for any other environment."""
    return "".join(world.fingerprint for world in problem.worlds if isinstance(world, FiniteMDP | Log))

"""The one door: whatever the user passes as `env` is converted and checked here, once."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.io.archive import Arrays
from cfrl.policies.learner import Learner, is_learner_class
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.environments import from_environment
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.given import Given, as_given, lists_agents
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.reading import is_log, open_logs
from cfrl.problems.mdp.average import average, shared_layout
from cfrl.problems.mdp.benchmarks import benchmark_worlds
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.names import from_name, is_benchmark
from cfrl.problems.spec import Access, Spec, joint_spec

World = FiniteMDP | Simulator | Episodic | Log | Given

_ACCESS = ((FiniteMDP, Access.MODEL), (Simulator, Access.SAMPLE), (Episodic, Access.STEP), (Log, Access.LOG))


@dataclass(frozen=True, eq=False)
class Problem:
    """What the agents face.

    `worlds` holds one world that all agents share, or one for each. `agents` is the length of the
    user's list, or None if there was no list. A server whose agents keep their worlds has none; if it
    can have a function called on agent 0's, `at_first_agent` does that.
    """

    name: str
    spec: Spec
    layout: tuple[str, ...] | None
    worlds: tuple[World, ...]
    agents: int | None = None
    at_first_agent: Callable[[Callable[[Given], Arrays]], Arrays] | None = None

    @classmethod
    def unseen(cls, name: str, spec: Spec, agents: int | None = None) -> Self:
        """Return the problem of which only the spaces are known, and any labels."""
        return cls(name, replace(spec, access=None, agents_differ=True), None, (), agents)

    @property
    def feasible(self) -> NDArray[np.bool_]:
        """Which actions each state allows, (S, A); the same in every world."""
        if self.spec.feasible is None:
            raise ValueError(f"the observation_space of {self.name} is continuous, so it has no table")
        return self.spec.feasible

    @property
    def states(self) -> int:
        """S, for a finite problem."""
        return len(self.feasible)

    @property
    def actions(self) -> int:
        """A, for a finite problem."""
        return int(self.feasible.shape[1])

    @cached_property
    def model(self) -> FiniteMDP | None:
        """The MDP that errors are measured against: the average, if the agents differ."""
        return average(self.models, self.name) if self.models else None

    @cached_property
    def reward_bound(self) -> float | None:
        """r_max over all the worlds, if they have models."""
        return max((model.reward_bound for model in self.models), default=None)

    @cached_property
    def fingerprint(self) -> str | None:
        """A hash of the worlds in their order, if they have models."""
        prints = [model.fingerprint for model in self.models]
        if len(set(prints)) > 1:
            return hashlib.sha256("".join(prints).encode()).hexdigest()
        return prints[0] if prints else None

    @cached_property
    def logs(self) -> list[Log]:
        """The sites' logs, in one numbering; none if the agents have other worlds."""
        return [world for world in self.worlds if isinstance(world, Log)]

    def agreement(self, sites: int, gamma: float) -> Agreement | None:
        """Return the labels and the range of values that sites with logs share."""
        return Agreement.among(self.logs, sites, gamma) if self.logs else self.spec.labels

    def require_model(self) -> FiniteMDP:
        """Return `model`, or raise a ValueError that says why there is none."""
        if self.model is None:
            raise ValueError(next(world.reason for world in self.worlds if not isinstance(world, FiniteMDP)))
        return self.model

    @cached_property
    def models(self) -> list[FiniteMDP]:
        """The worlds if every one is a model, else nothing."""
        models = [world for world in self.worlds if isinstance(world, FiniteMDP)]
        return models if len(models) == len(self.worlds) else []


def spec_of(world: World) -> Spec:
    """Return what a server may know of one world."""
    if isinstance(world, Given):
        return replace(Spec.of_learner(Access.STEP), discount=world.discount)
    if isinstance(world, Continuous):
        spec = Spec.of_vectors(world.states, world.actions, Access.STEP, continuous=world.spaces.continuous)
        return replace(spec, discount=world.discount, own_spaces=world.spaces.own_spaces)
    access = next(access for kind, access in _ACCESS if isinstance(world, kind))
    if isinstance(world, Episodic) or world.feasible is None:
        spec = Spec.of_shape(world.states, world.actions, access)
    else:
        spec = Spec.of_table(world.feasible, access)
    if isinstance(world, Log):
        return spec
    return replace(spec, discount=world.discount, own_spaces=world.own_spaces)


def is_builder(env: object) -> bool:
    """Return whether `env` is a function or a class that makes an environment, and not one itself."""
    return isinstance(env, type) or (callable(env) and not hasattr(env, "observation_space"))


def as_problem(env: Any, env_kwargs: Mapping[str, Any] | None = None, agents: Any = None) -> Problem:
    """Convert an environment, an id, an MDP, a file, a simulator, a list of these, or a benchmark's name.

    `env_kwargs` reach the environments that are made here. A benchmark makes worlds for `agents`, if given.
    """
    if env_kwargs is None:
        env_kwargs = {}
    elif not isinstance(env_kwargs, Mapping):
        raise TypeError(f"env_kwargs must be a dict, got {type(env_kwargs).__name__}")
    if isinstance(env, Problem) and not env_kwargs:
        return env
    if is_benchmark(env):
        count = {} if agents is None else {"agents": agents}
        return _from_list(benchmark_worlds(env, **{**count, **env_kwargs}), {})
    sources = env if isinstance(env, list | tuple) else [env]
    if sources and is_log(sources[0], env_kwargs.get("columns")):
        logs = open_logs(sources, env_kwargs)
        return replace(_from_list(logs, {}), agents=len(logs) if sources is env else None)
    if isinstance(env, list | tuple):
        return _from_list(env, env_kwargs)
    world = _as_world(env, env_kwargs)
    return Problem(world.name, spec_of(world), shared_layout([world]), (world,))


def problem_for(
    algorithm: object, env: Any, env_kwargs: Mapping[str, Any] | None = None, agents: Any = None
) -> Problem:
    """Do `as_problem`, unless the algorithm is a user's own learner."""
    if is_learner_class(algorithm) or isinstance(algorithm, Learner):
        return given_problem(env, env_kwargs)
    return as_problem(env, env_kwargs, agents)


def given_problem(env: Any, env_kwargs: Mapping[str, Any] | None = None) -> Problem:
    """Return the problem of a user's own learner, which gets `env` as it is, or its entry of a list."""
    if isinstance(env, Problem):
        if not env.spec.is_for_learner:
            raise ValueError(f"env must be what the learner is made with, and {env.name} is only a shape")
        return env
    sources = env if lists_agents(env) else [env]
    if not sources:
        raise ValueError("env must list one environment for each agent, got an empty list")
    keys = [source if isinstance(source, str) else id(source) for source in sources]
    distinct = {
        key: as_given(source, env_kwargs or {})
        for key, source in dict(zip(keys, sources, strict=True)).items()
    }
    worlds = tuple(distinct.values()) if len(distinct) == 1 else tuple(distinct[key] for key in keys)
    spec = joint_spec([spec_of(world) for world in distinct.values()])
    return Problem(_joint_name(worlds), spec, None, worlds, len(sources) if sources is env else None)


def _joint_name(worlds: Sequence[World]) -> str:
    first, *others = dict.fromkeys(world.name for world in worlds)
    return f"{first} and {len(others)} more" if others else first


def _as_world(env: Any, env_kwargs: Mapping[str, Any]) -> World:
    if isinstance(env, str | os.PathLike):
        return from_name(env, env_kwargs)
    if env_kwargs:
        raise ValueError(
            "env_kwargs apply only to an id or a file, not to an environment that is already made"
        )
    if isinstance(env, World):
        return env
    if isinstance(env, type):
        raise TypeError(f"env must be an instance, not the class {env.__name__}; call it first")
    return from_environment(env)


def _from_list(envs: Sequence[Any], env_kwargs: Mapping[str, Any]) -> Problem:
    if not envs:
        raise ValueError("env must list one environment for each agent, got an empty list")
    keys = [os.fspath(env) if isinstance(env, str | os.PathLike) else id(env) for env in envs]
    distinct: dict[str | int, World] = {}
    for agent, (key, env) in enumerate(zip(keys, envs, strict=True)):
        if key not in distinct:
            try:
                distinct[key] = _as_world(env, env_kwargs)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"env[{agent}]: {str(error).removeprefix('env: ')}") from error
            _check_alike(distinct[keys[0]], distinct[key], agent)
    first = distinct[keys[0]]
    worlds = (first,) if len(distinct) == 1 else tuple(distinct[key] for key in keys)
    spec = joint_spec([spec_of(world) for world in distinct.values()])
    models = [world for world in distinct.values() if isinstance(world, FiniteMDP)]
    if len(models) == len(distinct) > 1 and all(
        model.fingerprint == models[0].fingerprint for model in models
    ):
        spec = replace(spec, agents_differ=False)
    return Problem(_joint_name(worlds), spec, shared_layout(list(distinct.values())), worlds, len(envs))


def _check_alike(first: World, other: World, agent: int) -> None:
    """Refuse worlds whose Q-tables cannot be averaged."""
    if isinstance(first, Given) or isinstance(other, Given):
        return  # only their learners know their spaces
    if isinstance(other, Log) != isinstance(first, Log):
        raise TypeError(f"env[{agent}] is a log and env[0] is not; give every agent a log, or none")
    if isinstance(first, Continuous) != isinstance(other, Continuous):
        box, table = (0, agent) if isinstance(first, Continuous) else (agent, 0)
        raise ValueError(
            f"env[{box}]: its observation_space is continuous, but that of env[{table}] is not; "
            "every agent must have the same kind"
        )
    if isinstance(first, Continuous) and isinstance(other, Continuous):
        kinds = [(world.shape, world.actions, world.copies or 1) for world in (first, other)]
        if kinds[0] != kinds[1] or bool(first.copies) != bool(other.copies):
            raise ValueError(
                "every agent must have the same (shape of observations, actions, copies in a vector "
                f"environment), but env[0] has {kinds[0]} and env[{agent}] has {kinds[1]}"
            )
    shapes = [(world.states, world.actions) for world in (first, other)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"every agent must have the same (states, actions), but env[0] has {shapes[0]} "
            f"and env[{agent}] has {shapes[1]}"
        )
    maps = [(len(rows), len(rows[0])) for world in (first, other) if (rows := shared_layout([world]))]
    if len(set(maps)) > 1:
        raise ValueError(
            f"every agent's map must have the same (rows, columns), but env[0] has {maps[0]} "
            f"and env[{agent}] has {maps[1]}"
        )
    own = [spec_of(world).own_spaces for world in (first, other)]
    if (None not in own or isinstance(first, Continuous)) and own[0] != own[1]:
        raise ValueError(
            f"every agent must have the same spaces, but env[0] has {own[0] or 'plain ones'} and "
            f"env[{agent}] has {own[1] or 'plain ones'}"
        )
    differs = np.asarray(spec_of(first).feasible != spec_of(other).feasible)
    if differs.any():
        raise ValueError(
            f"every agent must have the same feasible actions, but env[0] and env[{agent}] differ at "
            f"(s, a) = {divmod(int(differs.argmax()), first.actions)}"
        )

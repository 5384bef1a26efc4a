"""Decide what an environment is: a model, a simulator, or something that can only be played.

A model describes the innermost environment as its class was written. It is used only if no wrapper,
subclass or patched method stands between it and what the user's `reset` and `step` do.
"""

import dis
import inspect
import numbers
from typing import Any

import gymnasium
from gymnasium import wrappers

import gym_noisygrid
from cfrl.problems.envs.continuous import from_box, observes_box
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.mdp.published import from_grid, from_toy_text, has_toy_text, list_outcomes

# These watch, check or cut short an episode, and leave every transition as it is.
HARMLESS = (
    gymnasium.Wrapper,
    wrappers.Autoreset,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)
PLAY = ("step", "reset")
SPACES = ("observation_space", "action_space")


def from_environment(env: Any) -> FiniteMDP | Simulator | Episodic:
    """Return the most that can be known of `env` without describing a different problem."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    core = layers[-1]
    name = getattr(getattr(core, "spec", None), "id", None) or type(core).__name__
    if observes_box(env):
        return from_box(env, name)
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError("env must be a single environment, not a vector one; set agents= to run many copies")
    is_grid = isinstance(core, gym_noisygrid.NoisyGridEnv)
    has_model = is_grid or has_toy_text(core)
    if has_model and not any(hasattr(env, space) for space in SPACES):
        return from_toy_text(core, core.P, None, name=name)
    states, actions = (_count(env, name, space) for space in SPACES)
    check_size(states, actions)

    def played_only(why: str, remedy: str) -> Episodic:
        reason = f'{why}; {remedy}, or learn from its episodes with algorithm="fedasynq"'
        if not all(callable(getattr(env, method, None)) for method in PLAY):
            raise TypeError(f"{name} must have a toy-text P, a sample_all method, or reset and step")
        return Episodic(env, name, states, actions, reason)

    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, wrappers.TimeLimit)]
    if is_grid and core.max_steps is not None:
        limits.append(core.max_steps)
    max_steps = int(min(limits)) if limits else None

    for depth, wrapper in enumerate(layers[:-1]):
        if _definers(wrapper, "sample_all"):
            return _simulator(env, wrapper, states, actions)
        if _changes_transitions(wrapper):
            if _has_own_table(wrapper, layers[depth + 1 :]):
                starter = next(layer for layer in layers if layer is core or _changes_starts(layer))
                return from_toy_text(starter, wrapper.P, (states, actions), name=name, max_steps=max_steps)
            why = f"the wrapper {type(wrapper).__name__} may change {name} in ways that no model of it shows"
            return played_only(why, "remove the wrapper, give it a sample_all or a P of its own")

    # The class that first wrote `step` wrote the model with it. What was added since may disagree.
    steppers = [owner for owner in _definers(core, "step")[::-1] if owner is not core]
    publishers = [owner for owner in _definers(core, "P")[:1] if any(owner is other for other in steppers)]
    author = next(iter(publishers + steppers), type(core))
    samplers = _definers(core, "sample_all")
    if samplers and (not has_model or _is_later(samplers[0], author)):
        return _simulator(env, core, states, actions)
    if not has_model:
        return played_only(
            f"{name} has neither a toy-text P nor a sample_all", "add one, use MDP.from_arrays"
        )
    for method in PLAY:
        definers = _definers(core, method)
        if len(definers) > 1 and _is_later(definers[0], author):
            why = (
                f"{type(core).__name__} overrides {method}, so {author.__name__}'s model may not describe it"
            )
            return played_only(why, "give it a sample_all, build its model with MDP.from_arrays")
    if getattr(core, "fickle_passenger", False):
        why = f"with fickle_passenger=True the P of {name} is not what its step does"
        return played_only(why, "turn that off")

    if is_grid:
        return from_grid(core, name=name, max_steps=max_steps)
    return from_toy_text(core, core.P, (states, actions), name=name, max_steps=max_steps)


def _count(env: Any, name: str, attribute: str) -> int:
    """Return the size of a space that is numbered from 0."""
    space = getattr(env, attribute, None)
    if space is None:
        raise TypeError(
            "env must be an environment, an id, an MDP (see MDP.from_arrays), a map or .npz file, "
            f"a simulator, or a list of these, but {name} has no {attribute}"
        )
    size: Any = getattr(space, "n", None)
    if isinstance(size, numbers.Integral) and not isinstance(space, gymnasium.spaces.MultiBinary):
        if getattr(space, "start", 0) == 0:
            return int(size)
        found = f"starts at {space.start}"
    elif isinstance(space, gymnasium.spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
        found = "is continuous"
    else:
        found = f"is a {type(space).__name__}"
    wrapper = "TransformObservation" if attribute == "observation_space" else "TransformAction"
    flat = ', or to a Box with FlattenObservation and use algorithm="linear"' * (attribute == SPACES[0])
    raise ValueError(
        f"the {attribute} of {name} {found}, but a Q-table needs Discrete(n), numbered from 0; "
        f'map it to one with gymnasium.wrappers.{wrapper} and use algorithm="fedasynq"{flat}'
    )


def _definers(env: Any, method: str) -> list[Any]:
    """Return whatever defines `method`, latest first: the object itself, then its classes."""
    return [
        owner
        for owner in (env, *type(env).__mro__)
        if owner is not gymnasium.Env
        and (found := getattr(owner, "__dict__", {}).get(method)) is not None
        and not _is_placeholder(found)
    ]


def _is_placeholder(method: Any) -> bool:
    """Tell whether a method is abstract, is empty, or only raises NotImplementedError."""
    if not inspect.isfunction(method) or getattr(method, "__isabstractmethod__", False):
        return bool(getattr(method, "__isabstractmethod__", False))
    steps = [step for step in dis.get_instructions(method) if step.opname not in ("RESUME", "NOP")]
    raises = steps[0].argval == "NotImplementedError" and steps[-1].opname == "RAISE_VARARGS"
    return raises or (len(steps) <= 2 and all(step.argval is None for step in steps))


def _has_own_table(wrapper: Any, inner: list[Any]) -> bool:
    """A wrapper that only hands on the P inside it says nothing about what it changes."""
    if not (_definers(wrapper, "P") and has_toy_text(wrapper)):
        return False
    tables = (layer.P for layer in inner if has_toy_text(layer))
    return not any(table is wrapper.P or list_outcomes(table) == list_outcomes(wrapper.P) for table in tables)


def _changes_starts(wrapper: Any) -> bool:
    stated = _definers(wrapper, "initial_state_distrib")
    return bool(stated) or _definers(wrapper, "reset")[0] not in HARMLESS


def _is_later(definer: Any, author: type) -> bool:
    """Tell whether `definer` is an instance, a subclass or a mix-in that `author` knew nothing of."""
    return not any(definer is base for base in author.__mro__)


def _changes_transitions(wrapper: Any) -> bool:
    if any(getattr(wrapper, space) != getattr(wrapper.env, space) for space in SPACES):
        return True
    return any(_definers(wrapper, method)[0] not in HARMLESS for method in PLAY)


def _simulator(env: Any, source: Any, states: int, actions: int) -> Simulator:
    name = type(source).__name__
    try:
        inspect.signature(source.sample_all).bind(rng=None)
    except TypeError:
        raise TypeError(f"{name}.sample_all must be callable as sample_all(rng=generator)") from None
    except ValueError:
        pass  # a compiled function may have no signature to look at
    return Simulator(env, source, name, states, actions)

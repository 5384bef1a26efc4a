"""Decide what an environment is: a model, a simulator, or something that can only be played.

A model describes the innermost environment as its class was written. It is used only if no wrapper,
subclass or patched method stands between it and what the user's `reset` and `step` do.
"""

import dis
import inspect
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete

import gym_noisygrid
from cfrl.problems.discount import stated_by
from cfrl.problems.envs.continuous import from_box
from cfrl.problems.envs.masks import UnknownMasksError, masks_of, restricted
from cfrl.problems.envs.model_free import Episodic, Simulator, encodings_of
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import check_size
from cfrl.problems.mdp.published import UnnumberedError, from_grid, from_toy_text, has_toy_text, list_outcomes
from cfrl.spaces import Encoding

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
MOST_COMPOSITE_PAIRS = 2**20  # a Tuple, Dict or MultiDiscrete with more is learnt as a vector


def from_environment(env: Any) -> FiniteMDP | Simulator | Episodic:
    """Return the most that can be known of `env` without describing a different problem."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    core = layers[-1]
    name = getattr(getattr(core, "spec", None), "id", None) or type(core).__name__
    discount = stated_by(env, name)
    if has_toy_text(core) and not any(hasattr(env, space) for space in SPACES):
        return from_toy_text(core, core.P, None, name=name, discount=discount)
    observations, actions = encodings_of(env, name)
    if not _suits_table(observations, actions):
        return from_box(env, name)
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError("env must be a single environment, not a vector one; set agents= to run many copies")
    shape = observations.count or 0, actions.count or 0
    check_size(*shape)
    played = Episodic(env, name, *shape, "")
    try:
        return _beyond_playing(played, layers)
    except _OnlyPlayable as error:
        why, hint = error.args
    except UnknownMasksError as error:
        why, hint = str(error), "give it a method action_mask(state)"
    except UnnumberedError as error:
        why, hint = f"the P of {name} does not fit its spaces ({error})", "index it by their elements"
    if not all(callable(getattr(env, method, None)) for method in PLAY):
        raise TypeError(f"{name} must have a toy-text P, a sample_all method, or reset and step")
    return replace(played, reason=f'{why}; {hint}, or learn from its episodes with algorithm="fedasynq"')


def _suits_table(observations: Encoding, actions: Encoding) -> bool:
    """A Box holds quantities, even if they are whole numbers."""
    spaces = observations.space, actions.space
    if not (observations.count and actions.count) or any(isinstance(space, Box) for space in spaces):
        return False
    return (
        isinstance(observations.space, Discrete) or observations.count * actions.count <= MOST_COMPOSITE_PAIRS
    )


class _OnlyPlayable(Exception):
    """Its arguments say why an environment has neither a model nor a sampler, and what would give it one."""


def _beyond_playing(played: Episodic, layers: list[Any]) -> FiniteMDP | Simulator:
    """Return the model or the sampler of the environment whose wrappers and core are `layers`."""
    core, name = layers[-1], played.name
    for depth, wrapper in enumerate(layers[:-1]):
        if _definers(wrapper, "sample_all"):
            return _simulator(played, wrapper)
        if _changes_transitions(wrapper):
            if _has_own_table(wrapper, layers[depth + 1 :]):
                starter = next(layer for layer in layers if layer is core or _changes_starts(layer))
                return _toy_text(played, layers, starter, wrapper.P)
            why = f"the wrapper {type(wrapper).__name__} may change {name} in ways that no model of it shows"
            raise _OnlyPlayable(why, "remove the wrapper, give it a sample_all or a P of its own")

    is_grid = isinstance(core, gym_noisygrid.NoisyGridEnv)
    has_model = is_grid or has_toy_text(core)
    # The class that first wrote `step` wrote the model with it. What was added since may disagree.
    steppers = [owner for owner in _definers(core, "step")[::-1] if owner is not core]
    publishers = [owner for owner in _definers(core, "P")[:1] if any(owner is other for other in steppers)]
    author = next(iter(publishers + steppers), type(core))
    samplers = _definers(core, "sample_all")
    if samplers and (not has_model or _is_later(samplers[0], author)):
        return _simulator(played, core)
    if not has_model:
        raise _OnlyPlayable(
            f"{name} has neither a toy-text P nor a sample_all", "add one, use MDP.from_arrays"
        )
    for method in PLAY:
        definers = _definers(core, method)
        if len(definers) > 1 and _is_later(definers[0], author):
            why = (
                f"{type(core).__name__} overrides {method}, so {author.__name__}'s model may not describe it"
            )
            raise _OnlyPlayable(why, "give it a sample_all, build its model with MDP.from_arrays")
    if getattr(core, "fickle_passenger", False):
        why = f"with fickle_passenger=True the P of {name} is not what its step does"
        raise _OnlyPlayable(why, "turn that off")

    if is_grid:
        return from_grid(core, name=name, max_steps=_time_limit(layers), discount=played.discount)
    return _toy_text(played, layers, core, core.P)


def _time_limit(layers: list[Any]) -> int | None:
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, wrappers.TimeLimit)]
    if isinstance(core := layers[-1], gym_noisygrid.NoisyGridEnv) and core.max_steps is not None:
        limits.append(core.max_steps)
    return int(min(limits)) if limits else None


def _toy_text(played: Episodic, layers: list[Any], starter: Any, table: Any) -> FiniteMDP:
    model = from_toy_text(
        starter,
        table,
        played.encodings,
        name=played.name,
        max_steps=_time_limit(layers),
        discount=played.discount,
        own_spaces=played.own_spaces,
    )
    masks = masks_of(played, model)
    return model if masks is None else restricted(model, masks)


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


def _simulator(played: Episodic, source: Any) -> Simulator:
    name = type(source).__name__
    try:
        inspect.signature(source.sample_all).bind(rng=None)
    except TypeError:
        raise TypeError(f"{name}.sample_all must be callable as sample_all(rng=generator)") from None
    except ValueError:
        pass  # a compiled function may have no signature to look at
    return Simulator(played.env, source, name, played.states, played.actions, masks_of(played, None))

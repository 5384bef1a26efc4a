"""The action masks of an environment that is not going to be played, since it has a model or a sampler.

They must then be known for every state beforehand, and become the problem's feasible pairs.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.cloning import quiet_copy
from cfrl.problems.envs.episodes import Trajectory
from cfrl.problems.envs.model_free import Allowed, Episodic
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import offsets_of

_GLANCE = 100  # steps within which an environment that has masks is expected to show one
_STEPS_A_PAIR, _MOST_STEPS = 50, 500_000  # to come to every state


class UnknownMasksError(Exception):
    """The environment has masks, but they are no known function of the state."""


def masks_of(world: Episodic, model: FiniteMDP | None) -> NDArray[np.bool_] | None:
    """Return which actions each state allows, (S, A), or None if all are. Only a copy is played."""
    core = getattr(world.env, "unwrapped", world.env)
    if callable(stated := getattr(core, "action_mask", None)):
        with suppress(TypeError, ValueError):  # it may take no state, and tell only the present one's
            observations, actions = world.encodings
            rows = [actions.allowed(stated(observations.element(state))) for state in range(world.states)]
            return _barring(np.array(rows))
    try:
        survey = _Survey(replace(world, env=quiet_copy(world.env)))
        survey.walk(_GLANCE)
    except Exception:  # a model or a sampler need not be playable
        return None
    if not survey.masked:
        return None
    stretch = world.states * world.actions
    for _ in range(0, min(_STEPS_A_PAIR * stretch, _MOST_STEPS), stretch):
        survey.walk(stretch)
        if survey.varies:
            raise UnknownMasksError(f"the action_mask of {world.name} differs between visits to one state")
        if survey.seen[_entered(model, survey) if model else slice(None)].all():
            return _barring(survey.feasible)
    raise UnknownMasksError(f"the action_mask of {world.name} is not known for every state")


def restricted(model: FiniteMDP, masks: NDArray[np.bool_]) -> FiniteMDP:
    """Return the model without the pairs that are barred.

    If those only stay put for the lowest reward, as Taxi's do, then no good policy takes them, and the mask
    is only a hint. The model then stays whole, as the environment published it.
    """
    feasible = masks & model.feasible
    feasible = np.where(feasible.any(axis=1, keepdims=True), feasible, model.feasible)
    counts = np.diff(model.offsets)
    kept = np.repeat(feasible.ravel(), counts)
    stays = (
        model.next_state == np.repeat(np.arange(counts.size) // model.actions, counts)
    ) & ~model.terminated
    lowest = model.reward[kept].min()
    if lowest < 0 and (kept | (stays & (model.reward <= lowest))).all():
        return model
    return replace(
        model,
        offsets=offsets_of(counts * feasible.ravel()),
        probability=model.probability[kept],
        next_state=model.next_state[kept],
        reward=model.reward[kept],
        terminated=model.terminated[kept],
    )


class _Survey:
    """Walks through a world, always by the allowed action that it has taken least, and notes the masks."""

    def __init__(self, world: Episodic) -> None:
        self._trajectory = Trajectory.of(world, np.random.default_rng(0))
        self._taken = np.zeros((world.states, world.actions))
        self.feasible = np.ones((world.states, world.actions), np.bool_)
        self.seen = np.zeros(world.states, np.bool_)
        self.masked = self.varies = False

    def walk(self, steps: int) -> None:
        for _ in islice(self._trajectory.steps(self._choose), steps):
            pass

    def _choose(self, state: int, allowed: Allowed) -> int:
        flags = True if allowed is None else allowed
        self.masked |= allowed is not None
        self.varies |= bool(self.seen[state] and (self.feasible[state] != flags).any())
        self.seen[state], self.feasible[state] = True, flags
        action = int(np.where(flags, self._taken[state], np.inf).argmin())
        self._taken[state, action] += 1
        return action


def _entered(model: FiniteMDP, survey: _Survey) -> NDArray[np.intp]:
    """Return the states in which an episode can begin, or go on after an allowed step from a seen one."""
    pairs = (survey.feasible & survey.seen[:, None]).ravel()
    onward = np.repeat(pairs, np.diff(model.offsets)) & ~model.terminated
    return np.union1d(np.flatnonzero(model.start), model.next_state[onward])


def _barring(masks: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    """A state that allows nothing can only be one in which episodes end, and there any action will do."""
    masks = masks | ~masks.any(axis=1, keepdims=True)
    return None if masks.all() else masks

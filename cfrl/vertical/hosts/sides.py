"""Copies of one party's side of the world, stepped side by side with the other parties' elsewhere."""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cfrl.policies.base import Actions
from cfrl.vertical.worlds.copies import Step, episode_seeds, stack
from cfrl.vertical.worlds.environment import make_if_named
from cfrl.vertical.worlds.role import Role

MOST_FLOWS = 64
PROBE_STEPS = 200  # that a digest of a side's data covers
Side = gymnasium.Env[Any, Any]
# Given this party's flows, a row for each copy, it returns the totals to the party that reads them.
AddFlows = Callable[[NDArray[np.float64]], NDArray[np.float64] | None]


def check_side(env: object) -> Side:
    """Return a Gymnasium environment, given one or its id."""
    if not isinstance(side := make_if_named(env), gymnasium.Env):
        raise TypeError(f"a party's env must be a Gymnasium environment, got {type(side).__name__}")
    return side


def role_of(name: str, side: Side) -> Role:
    """Return the role of the party whose side this is."""
    return Role.of(name, side.observation_space, side.action_space, side.metadata.get("myopic") is True)


def describe(name: str, side: Side) -> dict[str, Any]:
    """Return what the hub must know to tell whether the parties' sides fit together."""
    flows, world = np.asarray(side.reset(seed=0)[1].get("flow", ()), float), side.metadata.get("world", {})
    if flows.ndim != 1 or len(flows) > MOST_FLOWS:
        raise ValueError(
            f"info['flow'] must be a list of up to {MOST_FLOWS} numbers, got shape {flows.shape}"
        )
    if not isinstance(world, dict):
        raise TypeError(f"metadata['world'] must be a dict, got {type(world).__name__}")
    return {
        "world": json.loads(json.dumps(world, default=str)),
        "flows": len(flows),
        "reads": side.has_wrapper_attr("read_flows"),
        "acts": role_of(name, side).acts,
    }


def digest_of(name: str, side: Side, flows: int) -> str:
    """Return a digest of a side's data, by which its party notices other data after a restart.

    It covers the metadata "world" and "data", and a few seeded episodes if they come out the same twice.
    """

    def add_flows(own: NDArray[np.float64]) -> NDArray[np.float64] | None:
        return own if side.has_wrapper_attr("read_flows") else None

    def play() -> bytes:
        sides, seen = Sides(role, [side], np.random.default_rng(0), 1, flows), []
        for _ in range(PROBE_STEPS):
            sides.restart(add_flows)
            observations, masks = sides.views[name]
            step = sides.step(masks.argmax(1) + role.first_action, add_flows)
            seen += [observations.tobytes(), step.rewards[name].tobytes()]
        return b"".join(seen)

    role = role_of(name, side)
    described = json.dumps([side.metadata.get("world"), side.metadata.get("data")], default=str)
    episodes = play()
    return hashlib.sha256(described.encode() + (episodes if episodes == play() else b"")).hexdigest()


class Sides:
    """Steps `envs` together. Equal `rng`s give all parties the same episodes.

    `clock` is a checksum of when and how the episodes have ended.
    """

    def __init__(
        self, role: Role, envs: Sequence[Side], rng: np.random.Generator, twins: int, flows: int
    ) -> None:
        self._role, self._envs, self._flows = role, envs, flows
        self._seeds = episode_seeds(rng, len(envs), twins)
        self._sights: dict[int, Any] = {}
        self._over = list(range(len(envs)))
        self.clock = 0

    def restart(self, add_flows: AddFlows) -> None:
        """Begin a new episode in each copy that needs one, and set `views`."""
        outcomes = {}
        for row in self._over:
            seen, info = self._envs[row].reset(seed=int(self._seeds[row].integers(2**31)))
            outcomes[row] = self._copy(seen, 0.0, info)
        self._settle(outcomes, add_flows)

    def step(self, actions: Actions, add_flows: AddFlows) -> Step:
        """Return one step of every copy. `restart` must follow."""
        outcomes, ends, before = {}, [], self.views
        for row, (env, action) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            seen, reward, terminated, truncated, info = env.step(action)
            outcomes[row] = self._copy(seen, reward, info)
            ends.append((terminated, truncated))
        ended, name = np.array(ends, bool), self._role.name
        self._over = np.flatnonzero(ended.any(1)).tolist()
        self.clock = zlib.crc32(ended.tobytes(), self.clock)
        rewards = np.array(self._settle(outcomes, add_flows), np.float32)
        return Step(before, {name: actions}, {name: rewards}, self.views, ended[:, 0], ended.max(1))

    def _copy(self, seen: Any, reward: Any, info: dict[str, Any]) -> tuple[Any, float, NDArray[np.float64]]:
        if (flow := np.array(info.get("flow", ()), float)).shape != (self._flows,):
            raise ValueError(f"info['flow'] must always have {self._flows} numbers, got shape {flow.shape}")
        return self._role.copy_view(seen, info), float(reward), flow

    def _settle(self, outcomes: dict[int, Any], add_flows: AddFlows) -> list[float]:
        """Add up the flows, and let the side that reads them correct itself. Return the rewards."""
        flows = np.array([flow for *_, flow in outcomes.values()])
        totals, rewards = add_flows(flows) if self._flows else None, []
        for number, (row, (view, reward, _)) in enumerate(outcomes.items()):
            if totals is not None:
                seen, reward = self._envs[row].get_wrapper_attr("read_flows")(totals[number])
                view = self._role.copy_view(seen, {"action_mask": view[1]})
            self._sights[row] = [view]
            rewards.append(reward)
        self.views = stack([self._role], list(self._sights.values()))
        return rewards

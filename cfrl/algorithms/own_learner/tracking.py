"""Wrappers that count what a user's learner does in its environment, and can bring a new one to that place.

An environment cannot be saved without pickle. What is saved is the last reset's seed and the actions since.
"""

import copy
import hashlib
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.envs.continuous import autoreset_mode


@dataclass
class Counts:
    """The steps taken, the episodes ended, and the total return of those."""

    steps: int = 0
    episodes: int = 0
    earned: float = 0.0

    def take(self) -> "Counts":
        """Return the counts so far, and begin again."""
        counts = copy.copy(self)
        self.steps, self.episodes, self.earned = 0, 0, 0.0
        return counts

    def statistics(self) -> dict[str, float]:
        """Return the counts under the names that queries use."""
        return {"samples": self.steps, "episodes": self.episodes, "return": self.earned}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copies that a learner makes of its environment count too."""
        return self


class EpisodeTracker:
    """What the wrappers of single and vector environments share. One that `replays` keeps its actions."""

    env: Any

    def _begin_tracking(self, seed: int, replays: bool) -> None:
        self.tally, self._replays = Counts(), replays
        self._first_seed, self._resets = seed, 0
        self._actions: list[Any] = []
        self._observation: Any = None
        self._broken_off = False  # whether the learner believes in an episode that a restart has ended

    def __getattr__(self, name: str) -> Any:
        """Gymnasium's wrappers hide what an environment has of its own, which a learner may well use."""
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        """Give every episode a seed, which follows from the last one that the learner gave."""
        if isinstance(seed, int | np.integer):
            self._first_seed, self._resets = int(seed) % 2**63, 0
        elif seed is None and self._resets == 0:
            seed = self._first_seed
        elif seed is None:
            seed = int(np.random.SeedSequence([self._first_seed, self._resets]).generate_state(1)[0] // 2)
        began = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        self._resets += 1
        self._actions, self._observation, self._broken_off = [], began[0], False
        self._forget_episode()
        return began

    def step(self, action: Any) -> Any:
        """Take the step, and count it."""
        if self._replays:
            self._actions.append(copy.copy(action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._observation = observation
        self._count(reward, terminated, truncated)
        if self._broken_off:
            truncated = self._after_break(truncated)
        return observation, reward, terminated, truncated, info

    def saved_place(self) -> Arrays:
        """Return how to get back to this place in the episode."""
        tally = self.tally
        return {
            "resets": np.array([self._first_seed, self._resets], np.uint64),
            "tally": np.array([tally.steps, tally.episodes, tally.earned], np.float64),
            "actions": self._actions_as_array(),
            "observation": self._observation_digest(),
        }

    def skip_to(self, place: Arrays) -> None:
        """Go on with the seeds that follow `saved_place`, for a learner that remembers no episode."""
        self._first_seed, self._resets = saved_array(place, "resets", np.zeros(2, np.uint64)).tolist()
        steps, episodes, self.tally.earned = saved_array(place, "tally", np.zeros(3)).tolist()
        self.tally.steps, self.tally.episodes = int(steps), int(episodes)

    def return_to(self, place: Arrays) -> bool:
        """Replay the episode of `saved_place`. Return whether it came out the same; if not, begin anew."""
        self.skip_to(place)
        if not self._resets:
            return True
        if self._replays:
            self._resets -= 1
            self.reset()
            for action in place["actions"]:
                if not self._is_over():
                    self._replay(self._action_from(action))
            self.skip_to(place)
            if np.array_equal(self._observation_digest(), place["observation"]):
                return True
        self.break_off()
        return False

    def break_off(self) -> None:
        """Begin a new episode behind the learner's back. Its next step then counts as truncated."""
        self.reset()
        self._broken_off = True

    def _actions_as_array(self) -> Any:
        space = self.env.action_space
        if isinstance(space, spaces.Tuple | spaces.Dict):
            return np.array([spaces.flatten(space, action) for action in self._actions])
        return np.array([np.asarray(action) for action in self._actions])

    def _action_from(self, saved: Any) -> Any:
        space = self.env.action_space
        if isinstance(space, spaces.Tuple | spaces.Dict):
            return spaces.unflatten(space, saved)
        return saved.copy() if saved.ndim else saved.item()

    def _observation_digest(self) -> Any:
        with np.printoptions(threshold=2**62, floatmode="unique"):
            text = repr(self._observation)
        return np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8)

    def _replay(self, action: Any) -> None:
        self.step(action)

    def _is_over(self) -> bool:
        return False

    def _after_break(self, truncated: Any) -> Any:
        return truncated

    def _forget_episode(self) -> None:
        raise NotImplementedError

    def _count(self, reward: Any, terminated: Any, truncated: Any) -> None:
        raise NotImplementedError


class TrackedEnv(EpisodeTracker, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single environment."""

    def __init__(self, env: gymnasium.Env[Any, Any], seed: int, replays: bool) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._begin_tracking(seed, replays)
        self._forget_episode()

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The environment's own, so that a learner can make more from it."""
        return self.env.spec

    def _forget_episode(self) -> None:
        self._earned, self._over = 0.0, False

    def _count(self, reward: Any, terminated: Any, truncated: Any) -> None:
        self.tally.steps += 1
        self._earned += reward if type(reward) is float else float(np.sum(reward))
        self._over = bool(terminated or truncated)
        if self._over:
            self.tally.episodes += 1
            self.tally.earned += self._earned
            self._earned = 0.0

    def _is_over(self) -> bool:
        return self._over

    def _after_break(self, truncated: Any) -> Any:
        """The learner holds an observation of another episode, and so must not learn on from it."""
        return True


class TrackedVectorEnv(EpisodeTracker, VectorWrapper):  # type: ignore[type-arg, unused-ignore]
    """A vector environment, in any of its autoreset modes."""

    def __init__(self, env: Any, seed: int, replays: bool) -> None:
        VectorWrapper.__init__(self, env)
        self._mode = autoreset_mode(env, type(env.unwrapped).__name__)
        self._begin_tracking(seed, replays)
        self._forget_episode()

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if not (options and "reset_mask" in options):
            return super().reset(seed=seed, options=options)
        self._earned[options["reset_mask"]] = 0
        began = self.env.reset(seed=seed, options=options)
        self._observation = began[0]
        return began

    def _forget_episode(self) -> None:
        self._earned = np.zeros(self.env.num_envs)
        self._ended = np.zeros(self.env.num_envs, np.bool_)

    def _count(self, reward: Any, terminated: Any, truncated: Any) -> None:
        idle = int(self._ended.sum()) if self._mode is AutoresetMode.NEXT_STEP else 0
        self._ended = np.logical_or(terminated, truncated)
        self._earned += reward
        self.tally.steps += len(self._ended) - idle
        self.tally.episodes += int(self._ended.sum())
        self.tally.earned += float(self._earned[self._ended].sum())
        self._earned[self._ended] = 0

    def _replay(self, action: Any) -> None:
        self.step(action)
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self.reset(options={"reset_mask": self._ended})


def tracked(given: Any, seed: int, replays: bool) -> Any:
    """Return an environment in its wrapper, and anything else as it is."""
    if isinstance(given, VectorEnv):
        return TrackedVectorEnv(given, seed, replays)
    if isinstance(given, gymnasium.Env):
        return TrackedEnv(given, seed, replays)
    return given

"""Small environments with Box observations, whose answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Cells 0 to `length`, seen as a float. Each step costs 1; the first action goes left, the second right.

    With `masked` there is a third action, which is never allowed.
    """

    def __init__(self, length=4, masked=False, bounded=True, limit=12, spread=2):
        self.length, self.masked, self.limit, self.spread = length, masked, limit, spread
        self.observation_space = spaces.Box(*((0, length) if bounded else (-np.inf, np.inf)), (1,))
        self.action_space = spaces.Discrete(2 + masked)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.age, self.ended = int(self.np_random.integers(self.spread)), 0, False
        return self._seen(), self._info()

    def step(self, action):
        assert not self.ended, "a step after the episode's end"
        assert action in (0, 1), "an action that is not allowed"
        self.cell, self.age = max(0, self.cell + 2 * int(action) - 1), self.age + 1
        terminated, truncated = self.cell == self.length, self.age == self.limit
        self.ended = terminated or truncated
        return self._seen(), -1.0, terminated, truncated, self._info()

    def _seen(self):
        return np.array([self.cell], np.float32)

    def _info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8) * (not self.ended)} if self.masked else {}


class Treadmill(gymnasium.Env):
    """One observation, a reward of 1 and truncation after three steps: every value is 1 / (1 − γ)."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.zeros(1, np.float32), 1.0, False, self.age == 3, {}


class Spoilt(gymnasium.Wrapper):
    """A corridor whose steps pass through `change`."""

    def __init__(self, change):
        super().__init__(Corridor())
        self.change = change

    def step(self, action):
        return self.change(*self.env.step(action))


def vector(mode, count=3, **keywords):
    """Corridors as a user's own vector environment."""
    return gymnasium.vector.SyncVectorEnv([lambda: Corridor(**keywords)] * count, autoreset_mode=mode)


class Slider(gymnasium.Env):
    """Shows a number between 12 and 28, and charges the action's distance from it. Episodes last 4 steps."""

    observation_space, action_space = spaces.Box(10, 30, (1,)), spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.age = -abs(float(action[0] - self.target[0])), self.age + 1
        return self._show(), reward, False, self.age == 4, {}

    def _show(self):
        self.target = self.np_random.uniform(12, 28, 1).astype(np.float32)
        return self.target.copy()


class Keyed(gymnasium.Env):
    """An action is (side, grade) with grades from −1 to 1, and pays its grade. The mask allows one side."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])
    observation_space = spaces.Dict(
        observation=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 2, (1,))]),
        action_mask=spaces.MultiBinary(5),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._show(), {}

    def step(self, action):
        assert action[0] == self.side, "an action that is not allowed"
        self.age += 1
        return self._show(), float(action[1]), False, self.age == 2, {}

    def _show(self):
        self.side = int(self.np_random.integers(2))
        mask = np.array([self.side == 0, self.side == 1, 1, 1, 1], np.int8)
        return {"observation": (self.side, np.float32([self.age])), "action_mask": mask}

"""Two sides of a riddle: the seer sees a picture, and the guesser is paid for naming it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Seer(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def __init__(self, steps=2, world=None, flow=(), on_step=lambda: None):
        self.steps, self.flow, self.on_step = steps, flow, on_step
        self.metadata = {"world": world or {}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {"flow": self.flow}

    def draw(self):
        self.picture = int(self.np_random.integers(2))
        return self.picture

    def step(self, action):
        self.on_step()
        self.time += 1
        reward = float(self.action_space.n > 1 and action == self.picture)
        return self.draw(), reward, self.time == self.steps, False, {"flow": self.flow}


class Guesser(Seer):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def draw(self):
        super().draw()
        return np.zeros(1, np.float32)


gymnasium.register("Guesser-v0", Guesser, disable_env_checker=True)

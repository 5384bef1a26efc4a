"""Learners as a user would write them."""

import numpy as np

import cfrl


class Averager(cfrl.Learner):
    """Its `env` is an array, towards which it moves its weights."""

    def __init__(self, env, seed, rate=0.5):
        self.target, self.rate = np.asarray(env, float), rate
        self.weights = np.random.default_rng(seed).normal(size=self.target.shape)

    def get_weights(self):
        return {"w": self.weights}

    def set_weights(self, weights):
        self.weights = weights["w"]

    def learn(self):
        error = self.target - self.weights
        self.weights += self.rate * error
        return {"loss": np.square(error).mean()}

    def act(self, observation):
        return self.weights @ observation


class Tabular(cfrl.Learner):
    """Q-learning in a corridor. Its episodes go on from round to round, and it draws from `np.random`."""

    def __init__(self, env, seed, gamma, steps=20, shape=(5, 2)):
        self.env, self.gamma, self.steps, self.q = env, gamma, steps, np.zeros(shape, np.float32)
        self.cell, self.calls = int(env.reset()[0][0]), np.array(0)

    def get_weights(self):
        return {"q/values": self.q, "calls": self.calls}

    def set_weights(self, weights):
        self.q, self.calls = weights["q/values"], weights["calls"]

    def learn(self):
        for _ in range(self.steps):
            action = np.random.randint(2)  # noqa: NPY002
            seen, reward, terminated, truncated, _ = self.env.step(action)
            target = reward + self.gamma * self.q[int(seen[0])].max() * (not terminated)
            self.q[self.cell, action] += 0.5 * (target - self.q[self.cell, action])
            self.cell = int((self.env.reset()[0] if terminated or truncated else seen)[0])
        self.calls = self.calls + 1
        return {"calls": self.calls}

    def act(self, observation):
        return self.q[int(observation[0])].argmax()


class Resumable(Tabular):
    def state(self):
        return {"the/cell": self.cell}

    def restore(self, state):
        self.cell = int(state["the/cell"])

"""Federate REINFORCE, written in plain PyTorch."""

import torch
from torch import nn

import cfrl


class Reinforce(cfrl.Learner):
    def __init__(self, env, seed, gamma, rate=0.02):
        self.env, self.gamma, inputs, actions = env, gamma, env.observation_space.shape[0], env.action_space.n
        self.network = nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, actions))
        self.optimiser = torch.optim.Adam(self.network.parameters(), rate)

    def get_weights(self):
        return self.network.state_dict()

    def set_weights(self, weights):
        self.network.load_state_dict({name: torch.as_tensor(array) for name, array in weights.items()})

    def learn(self):
        observation, over, surrogate, trace = self.env.reset()[0], False, 0, 0
        while not over:
            log_chances = self.network(torch.as_tensor(observation)).log_softmax(0)
            action = torch.multinomial(log_chances.exp(), 1).item()
            observation, reward, terminated, truncated, _ = self.env.step(action)
            trace = self.gamma * trace + log_chances[action]  # each reward credits the actions before it
            surrogate, over = surrogate + reward * trace, terminated or truncated
        self.optimiser.zero_grad()
        (-surrogate).backward()
        self.optimiser.step()

    def act(self, observation):
        return self.network(torch.as_tensor(observation)).argmax().item()


if __name__ == "__main__":
    print(cfrl.run("CartPole-v1", Reinforce, agents=4, rounds=40, final_episodes=4, seed=0))

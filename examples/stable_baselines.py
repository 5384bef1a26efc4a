"""Federate Stable-Baselines3's PPO, unchanged. It needs `pip install stable-baselines3`."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

import cfrl


class BaselinesPPO(cfrl.Learner):
    def __init__(self, env, seed, gamma, steps=512, rate=2e-3):
        settings = {"gamma": gamma, "n_steps": steps, "learning_rate": rate, "batch_size": 128, "n_epochs": 4}
        self.model = PPO("MlpPolicy", env, seed=seed, device="cpu", **settings)
        self.model.set_logger(Logger(folder=None, output_formats=[]))

    def get_weights(self):
        return self.model.policy.state_dict()

    def set_weights(self, weights):
        self.model.policy.load_state_dict({name: torch.as_tensor(array) for name, array in weights.items()})

    def learn(self):
        self.model.learn(self.model.n_steps, reset_num_timesteps=False)
        return {"value_loss": self.model.logger.name_to_value["train/value_loss"]}

    def act(self, observation):
        return self.model.predict(observation, deterministic=True)[0]


if __name__ == "__main__":
    result = cfrl.run("CartPole-v1", BaselinesPPO, agents=2, rounds=6, final_episodes=4, seed=0)
    print(result)
    assert result.score.value > 60  # random play earns 22

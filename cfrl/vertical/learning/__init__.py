"""Deep Q-learning on a sum of Q-values: networks, losses and replay."""

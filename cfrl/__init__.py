"""Compressed federated Q-learning on any finite MDP."""

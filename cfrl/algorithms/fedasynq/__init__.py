"""Federated Q-learning along trajectories."""

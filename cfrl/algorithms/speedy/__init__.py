"""Federated Speedy Q-learning."""

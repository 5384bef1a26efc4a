"""Federated PPO in NumPy, for finite and continuous actions."""

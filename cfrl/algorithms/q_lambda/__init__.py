"""Federated Q(λ) on vector observations, with linear features or a network."""

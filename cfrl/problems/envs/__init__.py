"""Environments without a model: copying them, sampling them and playing them."""

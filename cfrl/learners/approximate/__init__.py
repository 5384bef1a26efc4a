"""Learners for Box observations, whose Q-function is linear in some features, or a neural network."""

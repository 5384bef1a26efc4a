"""Finite models: building them, and solving them exactly."""

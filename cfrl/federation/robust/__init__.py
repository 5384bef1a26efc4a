"""Robust aggregation, and the Byzantine attacks of a study."""

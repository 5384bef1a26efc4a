"""A federation beside its baselines: costs, pictures and what the sums give away."""

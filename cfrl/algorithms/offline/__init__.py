"""Learning from the sites' logs."""

"""Sweeps, and the studies that are declared on top of them."""

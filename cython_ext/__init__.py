"""Compiled kernels: arrays in, arrays out. Internal to CompFedRL."""

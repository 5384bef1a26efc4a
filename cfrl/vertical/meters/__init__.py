"""Load and PV profiles, and the meter files that they are read from."""

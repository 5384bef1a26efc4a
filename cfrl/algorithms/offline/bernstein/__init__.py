"""`penalty="bernstein"`: value iteration with a penalty for every pair. Runs with `epsilon` take it."""

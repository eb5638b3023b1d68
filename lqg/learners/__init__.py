"""Learners: each maps trajectories (y, u, c), R and its own settings to a `Learned` result."""

"""Stage 2: estimate a state-space model and its cost."""

"""The template of the scorecard: where each objective fails, and whether the plant predicted it."""

"""Estimates, intervals and comparisons. The seed is the unit of observation."""

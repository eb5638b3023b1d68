"""Figures, drawn from the table of runs."""

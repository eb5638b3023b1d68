"""Stage 3: the set of models that the log cannot rule out."""

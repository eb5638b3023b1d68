"""Stage 1: exclude outliers, standardise the log, and find when its inputs act."""

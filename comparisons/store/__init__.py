"""An output directory: each run's record, the tables that are exported from them, and the rules for reuse."""

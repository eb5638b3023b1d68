"""From a task, objectives and settings to `RunSpec`s, for every comparison that has such runs."""

"""A factorial study of the design of the `small` agent."""

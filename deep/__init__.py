"""TD-MPC with self-supervised representation learning: networks, planner, replay, training, environments."""

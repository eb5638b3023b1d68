"""TD-MPC + SRL: the world model, its learner and its planner. They know no environment."""

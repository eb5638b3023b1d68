"""Linear-quadratic-Gaussian control: plants, the exact optimum, exact evaluation, and learners."""

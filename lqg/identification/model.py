"""The identified model: dynamics and cost, and the cost that they predict for a controller."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, null_space

from lqg.controller import Controller, zero_controller
from lqg.evaluation import exact_cost
from lqg.identification.costs import Costs
from lqg.identification.state_space import StateSpace
from lqg.linear_algebra import generalised_inverse
from lqg.plant import Plant


@dataclass(frozen=True)
class IdentifiedModel:
    """In standard units, with delayed inputs as further states. `horizon` is None in steady state."""

    dynamics: StateSpace
    costs: Costs
    horizon: int | None

    @cached_property
    def unrolled(self) -> tuple[StateSpace, Costs]:
        """The last step before the terminal one stands for all later steps of a long episode."""
        steps = [*np.minimum(np.arange(self.horizon), len(self.costs.Q) - 2), -1] if self.horizon else [-2, -2]
        return self.dynamics.unroll(self.horizon or 1), self.costs.select_steps(steps)

    @cached_property
    def plant(self) -> Plant:
        """Of the deviations from the mean trajectory."""
        model, costs = self.unrolled
        V = model.V + 1e-9 * np.eye(model.V.shape[1])
        return Plant(model.A, model.B, model.C, costs.Q, costs.R[:-1], model.W, V, model.S0[0])

    @cached_property
    def equilibrium(self) -> tuple[np.ndarray, np.ndarray]:
        """The x = Ax + Bu + d and its u at which the cost is least, by the last step's dynamics."""
        model, costs = self.unrolled
        balance, weight = np.hstack([np.eye(model.size) - model.A[-1], -model.B[-1]]), (costs.Q[-2], costs.R[-2])
        point, basis, M = np.linalg.lstsq(balance, model.d[-1, :, 0])[0], null_space(balance), block_diag(*weight)
        gradient = M @ point + np.append(costs.q[-2], costs.r[-2]) / 2
        point -= basis @ generalised_inverse(basis.T @ M @ basis) @ basis.T @ gradient
        return point[: model.size], point[model.size :]

    @cached_property
    def regulation_plant(self) -> Plant:
        """Of the deviations from `equilibrium`, which is what a controller's two constant offsets can express."""
        offset = self.dynamics.m0[0, :, 0] - self.equilibrium[0]
        return replace(self.plant, S0=self.plant.S0 + np.outer(offset, offset))

    @cached_property
    def hold_controller(self) -> Controller:
        """No feedback: the input is held at `equilibrium`."""
        (x, u), C = self.equilibrium, self.plant.C[-2]
        return zero_controller(self.horizon or 1, len(u), len(C), self.horizon is None).moved(C @ x, u)

    def predict_cost(self, controller: Controller) -> float:
        """The cost of the fluctuations plus that of the mean trajectory."""
        (model, costs), steady = self.unrolled, self.horizon is None
        total = exact_cost(self.plant, controller.moved(-controller.y_offset, -controller.u_offset), steady)
        if not math.isfinite(total):
            return math.inf

        def advance_mean(t: int, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            index, u = min(t + 1, len(controller.K) - 1), controller.K[t] @ z
            x = model.A[t] @ x + model.B[t] @ (controller.u_offset + u) + model.d[t, :, 0]
            correction = controller.L[index] @ (model.C[t + 1] @ x - controller.y_offset)
            return x, controller.F[index] @ z + controller.G[index] @ u + correction

        x = model.m0[0, :, 0]
        z = controller.L[0] @ (model.C[0] @ x - controller.y_offset)
        if steady:  # `advance_mean` is affine, so its fixed point follows from its values on a basis
            basis = np.eye(len(x) + len(z) + 1, len(x) + len(z))
            images = np.array([np.concatenate(advance_mean(0, *np.split(point, [len(x)]))) for point in basis])
            x, z = np.split(np.linalg.solve((basis[:-1] - images[:-1] + images[-1]).T, images[-1]), [len(x)])
        for t in range(len(model.A)):
            total += float(costs.evaluate(t, x, controller.u_offset + controller.K[t] @ z))
            x, z = advance_mean(t, x, z)
        return float(total if steady else total + costs.evaluate(-1, x, 0 * controller.u_offset))

    def predict_log_cost(self, controller: Controller | None) -> float:
        """A resampled model may predict a negative cost, which then only widens an interval."""
        return math.log(max(self.predict_cost(controller), 1e-300)) if controller else math.inf

"""The PDF report of `fit`: the model's simulation, frequency response and step response, in the log's own units."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from jaxtyping import Float

from lqg.controller import Controller
from lqg.frequency import frequencies, response
from lqg.identification.fit import FitResult
from lqg.identification.preprocessing.excitation import compute_input_spectrum
from lqg.linear_algebra import Matrices, spectral_radius
from objectives.support.files import replacing
from reports.blocks import Block, Text
from reports.figures import fitted_model
from reports.figures.canvas import Canvas
from reports.typesetting import typeset

_MAX_STEPS, _SAMPLE_COUNT = 400, 40
Curves = Float[np.ndarray, "point y u"]


def simulate_held_out(result: FitResult) -> tuple[Float[np.ndarray, "run step y"], ...]:
    """The held-out outputs as measured, as the model simulates them, and as the best ARX model does."""
    runs, scaling = result.estimator.runs, result.estimator.dataset.scaling
    errors = 0, runs.compute_errors(result.estimator.candidates[0].dynamics), runs.best_arx[1]
    return tuple(scaling.y_center + (runs.measured + error) @ scaling.from_y.T for error in errors)


def _compute_band(result: FitResult, compute: Callable[[Matrices, Matrices, Matrices], Curves]) -> fitted_model.Band:
    """`compute` on the model, and its central 95% on samples of the ARX posterior or else of the bootstrap."""
    models, scaling = result.model_set, result.estimator.dataset.scaling
    plants = [model.plant for model in (*models.bootstrap, *models.larger)]
    if models.posteriors:
        plants = [arx.to_plant() for arx in models.posteriors[0].samples[:_SAMPLE_COUNT]]
    plants.insert(0, result.estimator.model.plant)
    nominal, *samples = (compute(plant.A, plant.B / scaling.u_scale, scaling.from_y @ plant.C) for plant in plants)
    return fitted_model.Band(nominal, *np.quantile(samples, [0.025, 0.975], axis=0))


def compute_gains(result: FitResult) -> tuple[np.ndarray, fitted_model.Band]:
    """Frequencies, and the gain from each input to each output. A time-varying plant is frozen at its middle step."""
    A = result.estimator.model.dynamics.A
    angles = frequencies(np.linalg.eigvals(A[len(A) // 2]))
    angles = angles[angles >= 2e-3]

    def compute_gain(A: Matrices, B: Matrices, C: Matrices) -> Curves:
        return np.abs(response(A[len(A) // 2], B[len(A) // 2], C[len(A) // 2], angles))

    return angles, _compute_band(result, compute_gain)


def compute_step_responses(result: FitResult) -> tuple[fitted_model.Band, Curves | None]:
    """The outputs after a unit step is added to each input: without feedback, and with the accepted controller."""
    estimator, controller = result.estimator, result.controller
    decay_rate = max(abs(np.log(max(spectral_radius(estimator.model.dynamics.A[0]), 0.1))), 4 / _MAX_STEPS)
    settling_steps = max(20, round(4 / decay_rate)) + max(estimator.dataset.timing.delays)
    step_count = min(estimator.horizon or settling_steps, _MAX_STEPS)
    scaling, plant = estimator.dataset.scaling, estimator.model.plant
    open_loop = _compute_band(result, lambda A, B, C: _simulate_step(A, B, C, None, step_count))
    B, C = plant.B / scaling.u_scale, scaling.from_y @ plant.C
    return open_loop, _simulate_step(plant.A, B, C, controller, step_count) if controller else None


def _simulate_step(A: Matrices, B: Matrices, C: Matrices, controller: Controller | None, step_count: int) -> Curves:
    input_count = B.shape[2]
    x, u = np.zeros((A.shape[1], input_count)), np.zeros((input_count, input_count))
    z, outputs = np.zeros((controller.F.shape[1] if controller else 0, input_count)), []
    for t in range(step_count + 1):
        outputs.append(C[min(t, len(C) - 1)] @ x)
        if controller:
            F, G, L, K = (M[min(t, len(M) - 1)] for M in (controller.F, controller.G, controller.L, controller.K))
            z = F @ z + G @ u + L @ outputs[-1]
            u = K @ z
        x = A[min(t, len(A) - 1)] @ x + B[min(t, len(B) - 1)] @ (u + np.eye(input_count))
    return np.array(outputs)


def write_report(path: Path, title: str, result: FitResult, summary: list[str]) -> None:
    log = result.estimator.dataset.log
    outputs, inputs, spectrum = log.output_names, log.input_names, compute_input_spectrum(log)
    verdict = Text(result.refusal, lead="Controller refused." if result.refusal else "Controller accepted.")
    with TemporaryDirectory() as directory:
        canvas = Canvas(Path(directory))
        sections: dict[str, list[Block]] = {
            "Validation": [verdict, Text("\n".join(summary), "code")],
            "Model": [
                fitted_model.plot_simulation(canvas, outputs, simulate_held_out(result)),
                fitted_model.plot_frequency_response(canvas, outputs, inputs, *compute_gains(result), spectrum),
                fitted_model.plot_step_response(canvas, outputs, inputs, *compute_step_responses(result)),
            ],
        }
        pdf = typeset(title, sections, Path(directory), "A model and a controller from a log")
        with replacing(path) as temporary:
            temporary.write_bytes(pdf.read_bytes())

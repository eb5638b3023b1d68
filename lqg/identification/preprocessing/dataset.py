"""The preprocessing stage, and the dataset that it gives to the others."""

from dataclasses import dataclass, replace

import numpy as np

from lqg.identification.arx import MIN_HORIZON
from lqg.identification.costs import StatedCost, parse_input_weight, parse_stated_cost
from lqg.identification.preprocessing import excitation, outliers
from lqg.identification.preprocessing.scaling import Scaling, find_scaling
from lqg.identification.preprocessing.timing import Timing, detect_feedback, find_direct_term, find_timing
from lqg.identification.segments import Batches, make_batches
from lqg.identification.settings import FitSettings, check_row_count, check_settings
from lqg.linear_algebra import Matrices
from lqg.log import Log
from objectives.support.errors import InputError


@dataclass(frozen=True)
class Dataset:
    """`log` and `stated_cost` are in the user's units, and the rest in standard units. No log has outliers."""

    settings: FitSettings
    log: Log
    stated_cost: StatedCost | None
    scaling: Scaling
    standard_log: Log
    timing: Timing
    has_feedback: bool
    aligned_log: Log
    batches: Batches
    """Of `aligned_log`."""
    R: Matrices | None


def preprocess_log(log: Log, settings: FitSettings) -> Dataset:
    check_settings(log, settings)
    check_row_count(log, settings)
    outliers.check_wrapped_angles(log)
    scaling = find_scaling(log := outliers.exclude_outliers(log, settings.steady))
    stated_cost = parse_stated_cost(log, settings, scaling.y_center, scaling.u_center)
    standard = scaling.standardize_log(replace(log, cost=None) if stated_cost else log)
    check_row_count(standard, settings)
    timing = find_timing(standard) if settings.steady else Timing((0,) * log.u.shape[1], find_direct_term(standard))
    has_feedback = detect_feedback(standard, timing)
    y_resolutions, u_resolutions = map(excitation.estimate_resolutions, (log.y, log.u))
    resolutions = np.append(scaling.to_y @ y_resolutions, u_resolutions / scaling.u_scale)
    excitation.check_excitation(standard, resolutions, has_feedback or timing.D is not None)
    if timing.D is not None and not (settings.steady and log.horizon >= MIN_HORIZON):
        raise InputError(
            "The inputs move the outputs of their own row: a direct term. That is modelled with `steady_state`, from "
            f"episodes of {MIN_HORIZON} steps or more. Otherwise log a row's outputs before its inputs are applied."
        )
    batches = make_batches(aligned := timing.align_log(standard), settings.steady, timing.trim_log(standard).u)
    R = None if (R := parse_input_weight(log, settings)) is None else R * np.outer(scaling.u_scale, scaling.u_scale)
    return Dataset(settings, log, stated_cost, scaling, standard, timing, has_feedback, aligned, batches, R)

"""The settings of `fit`, and their checks against the log."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from lqg.identification.segments import MAX_UNSPLIT_HORIZON
from lqg.learners.settings import LearnerSettings
from lqg.log import Log
from lqg.plant import MAX_HORIZON
from objectives.support.errors import InputError, TooLittleDataError

MIN_EPISODES, MIN_ROWS = 8, 300
MAX_CHANNELS, MAX_LATENT = 64, 32


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The fields have the meaning of the flags of `latentbench fit`. `likelihood` uses only `learner.latent`."""

    steady: bool = False
    method: str = "likelihood"
    objective: str = "cost"
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    R: ArrayLike | None = None
    Qy: ArrayLike | None = None
    setpoint: ArrayLike | None = None
    input_setpoint: ArrayLike | None = None
    independent_inputs: bool = False

    @property
    def latent(self) -> int | None:
        """The size of the maximum-likelihood model, if the user set it."""
        size = self.learner.latent
        return size if self.method == "likelihood" and isinstance(size, int) else None


def check_settings(log: Log, settings: FitSettings) -> None:
    if log.channel_count > MAX_CHANNELS:
        raise InputError(f"fit takes at most {MAX_CHANNELS} channels, not {log.channel_count}. Choose with `outputs`.")
    if settings.latent and settings.latent > MAX_LATENT:
        raise InputError(f"likelihood takes `latent` up to {MAX_LATENT}, not {settings.latent}.")
    if not settings.steady and len(log.lengths) < MIN_EPISODES:
        raise TooLittleDataError(
            f"A controller for a finite horizon needs at least {MIN_EPISODES} episodes, and the log has "
            f"{len(log.lengths)}. Record more, or use `steady_state`, for which one long episode is enough.",
            MIN_EPISODES,
        )
    if not settings.steady and log.horizon > (limit := MAX_HORIZON // 10):
        raise InputError(f"fit takes episodes of up to {limit:,} steps. Use `steady_state` for longer ones.")
    if settings.Qy is not None:
        if settings.R is None:
            raise InputError("A stated cost needs `R` as well as `Qy`.")
    elif log.cost is None:
        raise InputError("The log has no cost. State one: `Qy` weighs the outputs' error, and `R` the inputs.")
    elif settings.setpoint is not None or settings.input_setpoint is not None:
        raise InputError("A setpoint belongs to a stated cost. Give `Qy` and `R` to replace the logged cost.")
    elif not np.nanmean(log.cost) > 0:
        raise InputError("The logged costs are not positive on average. If they are rewards, change their sign.")


def count_parameters(size: int, log: Log) -> int:
    """Of a time-invariant model with `size` states, up to a change of basis."""
    output_count = log.y.shape[1]
    return size * (log.channel_count + output_count) + (output_count * (output_count + 1) + size * (size + 1)) // 2


def check_row_count(log: Log, settings: FitSettings) -> None:
    size = 1 if settings.learner.latent == "auto" else settings.learner.latent
    if len(log.y) < (needed := 2 * (count_parameters(size, log) + (size + log.u.shape[1]) ** 2)):
        message = f"The log has {len(log.y):,} rows, too few for the model's unknowns: it needs {needed:,} or more."
        raise TooLittleDataError(message, needed)
    if len(log.lengths) < MIN_EPISODES and log.lengths[log.lengths > MAX_UNSPLIT_HORIZON].sum() < MIN_ROWS:
        message = f"The log is too short to hold some of it out: that takes {MIN_EPISODES} episodes, or one of"
        raise TooLittleDataError(f"{message} {MIN_ROWS} steps.", MIN_ROWS)

"""Measures of a latent state: pure functions of arrays that each setting collects on held-out data."""

import numpy as np
from jaxtyping import Float, Int

Samples = Float[np.ndarray, "sample size"]
_NEIGHBOUR_COUNT = 10


def compute_spectrum(latents: Samples) -> Float[np.ndarray, "size"]:
    """The eigenvalues of the latent covariance, largest first. They add up to the total variance."""
    return np.linalg.eigvalsh(np.atleast_2d(np.cov(latents.T.astype(float))))[::-1].clip(0)


def compute_effective_rank(eigenvalues: Float[np.ndarray, "size"]) -> float:
    """Over how many directions the variance is spread; 0 for a single point.

    It is exp of the entropy of the covariance's eigenvalues, taken as fractions (Roy and Vetterli, 2007).
    """
    fractions = eigenvalues[eigenvalues > 0] / eigenvalues.sum()
    return float(np.exp(-np.sum(fractions * np.log(fractions)))) if len(fractions) else 0.0


def compute_probe_r2(latents: Samples, targets: Samples, episodes: Int[np.ndarray, "sample"]) -> float:
    """Held-out R² of a linear map from the latent state to `targets`, averaged over their coordinates.

    It is NaN if the targets do not vary or there is only one episode.
    """
    targets = standardise(_drop_constant_columns(targets))
    return _cross_validate_r2(latents, targets, episodes)


def compute_column_r2(latents: Samples, targets: Samples, episodes: Int[np.ndarray, "sample"]) -> np.ndarray:
    """`compute_probe_r2` for each column of `targets`, from one regression. It needs two episodes."""
    errors = _cross_validate_errors(latents, standardise(targets), _assign_folds(episodes))
    return np.where(_find_varying_columns(targets), 1 - errors, np.nan)


def compute_variance_share(latents: Samples, part: Samples, episodes: Int[np.ndarray, "sample"]) -> float:
    """The fraction of the latent state's variance that a linear map from `part` explains, on held-out episodes.

    A probe reads a part from the faintest trace of it. This says how much of the latent state is spent on it.
    """
    if not (part := _drop_constant_columns(part)).size:
        return np.nan
    return _cross_validate_r2(part, _drop_constant_columns(latents), episodes)


def compute_trustworthiness(states: Samples, latents: Samples) -> float:
    """Whether neighbours in z are neighbours in the true state (Venna and Kaski, 2001): 1 if all are, ½ by chance.

    It falls where the encoder folds unlike states together.
    """
    return _score_neighbourhoods(standardise(states), latents.astype(float))


def compute_continuity(states: Samples, latents: Samples) -> float:
    """The converse: whether neighbours in the true state are neighbours in z. It falls where like states scatter."""
    return _score_neighbourhoods(latents.astype(float), standardise(states))


def compute_action_cosine(encoded_changes: Samples, predicted_changes: Samples) -> float:
    """The mean cosine between how another action moves the encoded next state and how the model says it does."""
    lengths = np.linalg.norm(encoded_changes, axis=1) * np.linalg.norm(predicted_changes, axis=1)
    products = np.sum(encoded_changes * predicted_changes, axis=1)
    return float(np.mean(products / np.where(lengths > 0, lengths, np.inf)))


def compute_step_ratio(latents: Samples, next_latents: Samples) -> float:
    """The root-mean-square latent step, relative to the distance between random pairs of states."""
    variance = 2 * latents.astype(float).var(0).sum()
    return float(np.sqrt(np.square(next_latents - latents).sum(1).mean() / variance)) if variance else np.nan


def compute_unroll_error(predicted: Samples, encoded: Samples) -> float:
    """The root-mean-square error of predicted latent states, relative to that of guessing their mean."""
    variance = encoded.astype(float).var(0).sum()
    return float(np.sqrt(np.square(predicted - encoded).sum(1).mean() / variance)) if variance else np.nan


def compute_oscillation(means: Float[np.ndarray, "block"], errors: Float[np.ndarray, "block"]) -> float:
    """How far a loss swings around its trend beyond its minibatch noise, as a fraction of its level.

    `means` are the loss's means over blocks of updates and `errors` their standard errors. The first third is
    left out as the transient; the trend is a running median of the logarithm. NaN if too few blocks remain.
    """
    start = len(means) // 3
    level = np.log(np.maximum(means[start:], 1e-300))
    if len(level) < 12:
        return np.nan
    radius = min(len(level) // 4, 100)
    trend = np.median(np.lib.stride_tricks.sliding_window_view(level, 2 * radius + 1), axis=1)
    noise = np.square(errors[start:] / np.exp(level))[radius:-radius].mean()
    return float(np.sqrt(max(0, np.square(level[radius:-radius] - trend).mean() - noise)))


def count_decisions_to_target(decisions: np.ndarray, scores: np.ndarray, target: float) -> float:
    """The decisions made by the first evaluation that reached `target`; `inf` if none did."""
    return float(np.min(decisions[scores >= target].astype(float), initial=np.inf))


def standardise(x: Samples) -> Samples:
    x = x.astype(float)
    return (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)


def _find_varying_columns(x: Samples) -> np.ndarray:
    return x.std(0) > 1e-6 * np.abs(x).max(0)


def _drop_constant_columns(x: Samples) -> Samples:
    return x[:, _find_varying_columns(x)].astype(float)


def _assign_folds(episodes: Int[np.ndarray, "sample"]) -> Int[np.ndarray, "sample"]:
    """Whole episodes are held out, in up to five folds, since slow signals fit each other by chance."""
    return np.unique(episodes, return_inverse=True)[1] % 5


def _cross_validate_r2(inputs: Samples, targets: Samples, episodes: Int[np.ndarray, "sample"]) -> float:
    """The fraction of the targets' total variance that least squares predicts."""
    folds = _assign_folds(episodes)
    if not targets.size or not folds.any():
        return np.nan
    return float(1 - _cross_validate_errors(inputs, targets, folds).sum() / targets.var(0).sum())


def _cross_validate_errors(inputs: Samples, targets: Samples, folds: Int[np.ndarray, "sample"]) -> np.ndarray:
    """The held-out mean squared error of least squares, for each column of `targets`."""
    x, residual = standardise(inputs), np.empty_like(targets)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        centre, mean = x[~is_held_out].mean(0), targets[~is_held_out].mean(0)
        train = x[~is_held_out] - centre
        gram = train.T @ train + 1e-6 * len(train) * np.eye(x.shape[1])
        weights = np.linalg.solve(gram, train.T @ (targets[~is_held_out] - mean))
        residual[is_held_out] = targets[is_held_out] - mean - (x[is_held_out] - centre) @ weights
    return np.square(residual).mean(0)


def _score_neighbourhoods(original: Samples, embedded: Samples) -> float:
    from sklearn import manifold  # takes a second to load

    neighbour_count = min(_NEIGHBOUR_COUNT, (len(original) - 1) // 2)
    if not (neighbour_count and np.isfinite(original).all() and np.isfinite(embedded).all()):
        return np.nan
    return float(
        manifold.trustworthiness(original - original.mean(0), embedded - embedded.mean(0), n_neighbors=neighbour_count)
    )

"""A definition of each objective, method, plant, task and score that a first page names."""

from collections.abc import Iterable

from objectives.table import NAMED
from reports.data import HELD_OUT_METRIC, HELD_OUT_SETTING, RunMetadata
from reports.scores import Series

Entry = tuple[str, str]
_METHODS = {
    "gradient": "A linear encoder of the recent history, trained by gradient descent, with its optimal controller.",
    "regression": "A linear encoder fitted in closed form, by least squares, with its optimal controller.",
    "corel": "The closed form of Tian et al., Part I: it regresses summed costs on the whole history.",
    "corel-psd": "As corel, with the regressed cost kept positive semidefinite.",
    "corel-whitened": "As corel, with the regressed cost factored in whitened coordinates.",
    "corel-i-whitened": "As corel-i, with the regressed costs factored in whitened coordinates.",
    "corel-e": "The closed form of Tian et al., Part II, for one long trajectory, with dynamics fitted to the latents.",
    "corel-i": "The closed form of Tian et al., Part II, for one long trajectory, with dynamics learned from costs.",
    "external": "A user's own agent, which meets the task only through its Gymnasium environment.",
    "ho-kalman": "Classical system identification from inputs and observations, with its optimal controller.",
}
_DEEP = "TD-MPC: neural networks that learn a latent model while acting, and plan in it."
_OFFLINE = "The deep agent's networks and losses, trained on a fixed dataset with no exploration."
_RANDOM = "An untrained linear encoder of the same size, as a reference."
_TASKS = {
    "drift": "A noisy linear plant with 3 states, 2 sensors and 1 input, whose dynamics change with time.",
    "steady": "A noisy linear plant with 3 states, 2 sensors and 1 input, whose dynamics stay the same.",
    "slow-start": "A noisy linear plant with 3 states, whose first states fill only part of the space.",
    "hidden-cost": "A noisy linear plant with 3 states, of which the cost sees only one.",
    "four-blocks": "A noisy linear plant of four blocks: controlled and in the cost, one of the two, or neither.",
    "noisy-tv": "A noisy linear plant with 14 states, 8 of which are a distractor that the sensors mix with the rest.",
    "oscillator": "A noisy linear plant with 2 states, 1 sensor and 1 input, which rings for a long time.",
    "tracking": "A noisy linear oscillator that must follow a target, which turns slowly by itself.",
    "random": "A noisy linear plant with randomly drawn matrices.",
    "acrobot-swingup": "Swing up a double pendulum by its middle joint.",
    "cartpole-swingup": "Swing up and balance a pole by moving its cart.",
    "cartpole-swingup-sparse": "Swing up a pole on a cart, with reward only while it is up.",
    "cheetah-run": "Run forward with a planar two-legged body.",
    "cup-catch": "Swing a ball on a string into a cup; sparse reward.",
    "finger-spin": "Keep a hinged body spinning with a two-jointed finger.",
    "finger-turn-hard": "Turn a hinged body to a small target; sparse reward.",
    "quadruped-walk": "Walk forward on four legs.",
    "reacher-easy": "Bring a two-link arm to a large target; sparse reward.",
    "reacher-hard": "Bring a two-link arm to a small target; sparse reward.",
    "walker-run": "Run forward with an upright planar biped.",
    "walker-walk": "Walk forward with an upright planar biped.",
}
_OTHER_TASKS = {
    "dmc": "A task of the DeepMind Control Suite.",
    "gym": "A Gymnasium environment.",
    HELD_OUT_SETTING: "A dataset with no environment. Part of it is held out.",
}
_SCORES = {
    "gap": "The fraction of optimal control's benefit that a controller misses: 0 is optimal, and 1 is no control.",
    "excess": "A controller's expected cost above the optimum's, as a fraction of it: 0 is optimal.",
    "cost": "A controller's expected cost. Lower is better.",
    "return": "The reward summed over an evaluation episode, at the end of training. Higher is better.",
    HELD_OUT_METRIC: "The error of rewards predicted 1 to 5 decisions ahead on held-out data: 0 is exact, and 1 is "
    "that of predicting their mean.",
}
_SEED = ("seed", "One independent run. Intervals show what other seeds could give.")


_NORMALISATIONS = {
    "dmc": "the return over 1,000, the most that a task can give",
    "gym": "for a Gymnasium task the return's position between the lowest and the highest evaluation of this study",
    "gap": "1 − gap, and 0 for a controller that is worse than none",
    "excess": "where there is no gap, the optimal cost over the controller's",
    "cost": "where the optimal cost is 0, whether the loop is stable",
    HELD_OUT_METRIC: f"1 − {HELD_OUT_METRIC}, and 0 for an error above 1",
}


def define_terms(members: Iterable[Series]) -> list[Entry]:
    """Return the definitions of the objectives, methods, tasks and scores of these series."""
    objectives, methods, tasks, scores = {}, dict[str, str](), {}, {}
    for series in members:
        metadata = series.metadata
        if series.method != "random":
            objectives[series.objective] = describe_objective(metadata)
        methods |= [_define_method(metadata)]
        fallback = _OTHER_TASKS.get(series.setting, "A noisy linear plant of the user's.")
        tasks[series.task] = fallback if metadata.is_user_task else _TASKS.get(series.task, fallback)
        scores["cost (score)" if series.metric == "cost" else series.metric] = _SCORES[series.metric]
    return [*objectives.items(), *methods.items(), *tasks.items(), *scores.items(), _SEED]


def describe_objective(metadata: RunMetadata) -> str:
    fallback = NAMED[metadata.objective].description if metadata.objective in NAMED else "A user's own objective"
    return f"{(metadata.objective_description or fallback).removesuffix('.')}."


def _define_method(metadata: RunMetadata) -> Entry:
    if metadata.is_offline:
        return "offline", _OFFLINE
    if metadata.is_deep:
        return "deep agent", _DEEP
    if metadata.method == "random":
        return "random encoder", _RANDOM
    return metadata.method, _METHODS.get(metadata.method, "A method that learns a linear controller.")


def describe_normalisation(members: Iterable[Series]) -> str:
    """Return how the scores of these series are brought to one scale."""
    kinds = {series.setting if series.metric == "return" else series.metric for series in members}
    return "; ".join(description for kind, description in _NORMALISATIONS.items() if kind in kinds)

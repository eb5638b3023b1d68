"""Every hyperparameter of the agent, and the two profiles."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from objectives.settings import LossSettings
from objectives.support.errors import InputError, unknown
from objectives.support.settings import setting
from objectives.table import ONE_STEP_COST, VALUE, Objective

FRAME_STACK = 3
_MIN_NORMALISED_LATENT = 8


@dataclass(frozen=True, kw_only=True)
class AgentSettings(LossSettings):
    """The defaults are the `small` profile on states. A decision is one action, held for `action_repeat`."""

    obs: Literal["state", "pixels"] = setting("state", "What the agent sees.")
    action_repeat: int = setting(4, "Environment steps per decision.", 1, 1000)
    episode_limit: int = setting(1000, "Environment steps per episode, for tasks without a time limit.", 1)
    reward_scale: float = setting(
        1.0, "Factor on rewards in training; 0 scales the random phase's largest reward to 1."
    )

    distractors: int = setting(0, "Signals that the task ignores: coordinates of a state, or a background.", 0, 1000)
    distractor_loudness: float = setting(1.0, "Standard deviation of each; from pixels, 1 is 24 grey levels.", 0, 1e6)
    distractor_kind: Literal["slow", "oscillating", "white", "frozen", "controlled"] = setting(
        "slow", "How they evolve. Frozen ones change only between episodes. Each controlled one has a further action."
    )
    reward_noise: float = setting(
        0.0, "Standard deviation of the noise on each decision's reward in training.", 0, 1e12
    )
    background: str = setting(
        "",
        "From pixels: a video, or a directory of videos or images, behind the scene. A third is for evaluation only.",
    )
    hide: str = setting(
        "", "What the agent cannot see, with commas: velocities, entries of the observation, or positions from 0."
    )
    stack: int = setting(0, "Observations that the encoder reads; 0 is 3 from pixels or with `hide`, else 1.", 0, 50)
    goal: float = setting(0.0, "Standard deviation of a drifting target, which the first observed number must follow.")
    transfer_at: int = setting(
        0, "The environment step at which the encoder is frozen, and the reward moves to the controlled distractors."
    )

    consistency_weight: float = setting(10.0, "Weight of the consistency loss.")

    latent: int = setting(32, "Size of the latent state.", 1, 4096)
    latent_norm: bool = setting(
        True,
        "Whether a LayerNorm without weights follows the encoder and the dynamics. It removes two dimensions, so it is "
        "off by default with a `latent` below 8, or with your own `encoder` or `dynamics`.",
    )
    encoder_width: int = setting(128, "Hidden units of the state encoder and decoder.", 1, 8192)
    width: int = setting(128, "Hidden units of the other networks.", 1, 8192)
    activation: Literal["relu", "elu"] = setting(
        "elu", "Between the layers. With elu, the Q networks' LayerNorm is followed by tanh, as in TD-MPC."
    )
    sharp_heads: bool = setting(
        True, "Whether the reward, Q and policy networks use ReLU, and the reward a LayerNorm, to fit sparse rewards."
    )
    encoder: str = setting("", "Your own encoder, as file.py:make. make(observation_shape, latent) returns a module.")
    dynamics: str = setting(
        "", "Your own dynamics, as file.py:make. make(latent_size, action_size) returns a module of the two, joined."
    )
    image_size: int = setting(48, "Side of a frame, in pixels.", 39, 256)
    shadows: bool = setting(False, "Whether DMControl's frames have shadows and reflections, which are slow to render.")
    convolutions: Literal["patches", "tdmpc"] = setting(
        "patches", "The image encoder and decoder: cheap ones on patches of 4 × 4 pixels, or those of the papers."
    )
    channels: int = setting(32, "Channels of each convolution.", 1, 512)
    shift: int = setting(1, "Largest random shift of a training image, in pixels.", 0, 32)
    standardise_inputs: bool = setting(
        True, "Whether the encoder reads its input centred and scaled by the statistics of replay."
    )
    running_statistics: bool = setting(
        True, "Whether `standardise_inputs` follows replay as it grows, instead of keeping the first episodes' values."
    )
    compress_beyond: float = setting(
        4.0,
        "Standardised states grow only like a logarithm beyond this many standard deviations; 0 leaves them linear.",
    )

    batch: int = setting(64, "Windows per update.", 2, 65536)
    learning_rate: float = setting(2e-3, "Adam's step size.", strict=True)
    encoder_learning_rate: float = setting(0.0, "The encoder's own step size; 0 uses `learning_rate`.")
    decay_updates: int = setting(0, "Step sizes are divided by 1 + updates / this; 0 keeps them constant.")
    gradient_clip: float = setting(10.0, "Largest norm of a gradient.", strict=True)
    discount: float = setting(0.95, "Discount per decision.", 0, 1)
    td_lambda: float = setting(
        0.0, "Fraction of a value target that follows the window's later rewards, step by step; 0 is one-step TD.", 0, 1
    )
    twin_value: Literal["lower", "mean"] = setting(
        "mean", "What value targets and the policy's loss take of the two Q networks. The planner takes the lower."
    )
    target_rate: float = setting(0.02, "How far the target networks move in one move.", 0, 1, strict=True)
    target_every: int = setting(2, "Updates between moves of the target networks.", 1)
    average_rate: float = setting(
        0.005,
        "The agent that is evaluated and stored follows the trained weights at this rate per update; 1 is no average.",
        0,
        1,
        strict=True,
    )
    policy_noise: float = setting(0.05, "Standard deviation of the noise on the policy's action.", 0, 1)
    action_penalty: float = setting(
        0.01, "Weight on the policy's squared output before its tanh, which otherwise sticks at the bounds."
    )
    policy_steps: int = setting(1, "Latent states of each window on which the policy is improved; 0 uses all.", 0, 101)
    random_decisions: int = setting(500, "Random decisions at the start, followed by as many updates.", 1)
    pretrain_steps: int = setting(0, "Environment steps of reward-free pre-training; they count in `steps`.")

    replay_capacity: int = setting(1_000_000, "Observations that replay holds.", 2, 1e8)
    replay_alpha: float = setting(0.6, "Exponent on replay priorities.", 0, 1)
    replay_beta: float = setting(0.4, "Exponent on replay's importance weights.", 0, 1)

    plan_horizon: int = setting(3, "Decisions that the planner looks ahead.", 1, 100)
    horizon_decisions: int = setting(0, "Decisions over which the planning horizon grows from 1.")
    plan_samples: int = setting(96, "Action sequences sampled per planning iteration.", 1, 65536)
    elites: int = setting(12, "Best sequences to which the planner refits its Gaussian.", 1)
    iterations: int = setting(3, "Planning iterations per decision.", 1, 100)
    policy_share: float = setting(0.1, "Sequences from the policy, as a fraction of `plan_samples`.", 0, 1)
    temperature: float = setting(0.5, "An elite with return G weighs exp(temperature * (G - best G)).")
    momentum: float = setting(0.1, "Fraction of the old mean that a planning iteration keeps.", 0, 1)
    initial_deviation: float = setting(1.0, "Standard deviation of the planner's first samples.", strict=True)
    first_floor: float = setting(0.8, "Minimum of the planner's standard deviation at the start of training.")
    last_floor: float = setting(0.2, "Minimum of the planner's standard deviation after `floor_decisions`.")
    floor_decisions: int = setting(3000, "Decisions over which that minimum falls.")
    mean_action: bool = setting(True, "Whether evaluation takes the planner's mean, instead of drawing an elite.")

    eval_every: int = setting(5000, "Environment steps between evaluations; on a dataset, updates.", 1)
    eval_episodes: int = setting(5, "Episodes per evaluation.", 1, 1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites > self.plan_samples:
            raise InputError(f"`elites` ({self.elites}) cannot exceed `plan_samples` ({self.plan_samples}).")
        if self.latent_norm and self.latent < 3:
            raise InputError(
                f"A LayerNorm leaves at most a sign of a `latent` of {self.latent}. Set `latent_norm` to false."
            )
        if max(self.first_floor, self.last_floor) > self.initial_deviation:
            raise InputError("`first_floor` and `last_floor` cannot exceed `initial_deviation`.")

    @property
    def controlled_distractors(self) -> int:
        return self.distractors if self.distractor_kind == "controlled" else 0


PIXEL_ONLY = {"background", "image_size", "shadows", "convolutions", "channels", "shift"}
TASK_MODIFIERS = ("distractors", "reward_noise", "hide", "goal", "transfer_at", "background")
"""The settings that make a task another one, unless they are 0 or empty."""
DISTRACTED_ONLY = {"distractor_loudness", "distractor_kind"}
TASK_SETTINGS = (
    *TASK_MODIFIERS,
    *sorted(DISTRACTED_ONLY),
    "obs",
    "action_repeat",
    "episode_limit",
    "image_size",
    "shadows",
)
"""The settings that decide what an environment returns. A dataset records them."""
ONLINE_ONLY = {"random_decisions", "pretrain_steps", "transfer_at", "replay_capacity", "running_statistics"}
STATE_ONLY = {"encoder_width", "compress_beyond", "standardise_targets"}

WITHOUT_ADDITIONS: dict[str, Any] = {
    "sharp_heads": False,
    "compress_beyond": 0.0,
    "td_lambda": 0.0,
    "twin_value": "lower",
    "action_penalty": 0.0,
    "latent_norm": False,
    "running_statistics": False,
    "mean_action": False,
}
"""Under these, the networks, losses and planner are TD-MPC's."""
SMALL_REVISION_1: dict[str, Any] = {
    "td_lambda": 0.7,
    "latent_norm": False,
    "running_statistics": False,
    "mean_action": False,
}
"""The design under which `small` was tuned on pixels, and which version 2 of the scorecard prescribes."""

PROFILES: dict[str, dict[str, Any]] = {
    "small": {},
    "paper": {
        **WITHOUT_ADDITIONS,
        "average_rate": 1.0,
        "policy_steps": 0,
        "encoder_width": 256,
        "width": 512,
        "latent": 50,
        "consistency_weight": 2.0,
        "standardise_inputs": False,
        "batch": 512,
        "learning_rate": 1e-3,
        "unroll": 5,
        "discount": 0.99,
        "target_rate": 0.01,
        "plan_horizon": 5,
        "horizon_decisions": 25_000,
        "plan_samples": 512,
        "elites": 64,
        "iterations": 6,
        "policy_share": 0.05,
        "initial_deviation": 2.0,
        "random_decisions": 5000,
        "first_floor": 0.5,
        "last_floor": 0.05,
        "floor_decisions": 25_000,
        "eval_every": 20_000,
        "eval_episodes": 10,
    },
}
PIXEL_PROFILES: dict[str, dict[str, Any]] = {
    # A mean over pixels is about a thousandth of the other losses. In a run this short, reconstruction must
    # weigh as much as they do if it is to shape the encoder at all.
    "small": {
        **SMALL_REVISION_1,
        "recon_weight": 1000.0,
        "value_weight": 0.03,  # in so small a batch, the noise of value targets drowns out the encoder's other losses
        "batch": 24,
        "learning_rate": 1e-3,
        "eval_every": 10_000,
    },
    "paper": {
        "batch": 256,
        "learning_rate": 3e-4,
        "image_size": 84,
        "shadows": True,
        "convolutions": "tdmpc",
        "shift": 4,
    },
}
FORMAT_1_SETTINGS: dict[str, Any] = {
    **WITHOUT_ADDITIONS,
    "activation": "elu",
    "encoder": "",
    "policy_steps": 0,
    "shadows": True,
    "convolutions": "tdmpc",
    "average_rate": 1.0,
}
"""The settings that format 1 did not store, with the values under which the agent is the one of that time."""
DEFAULT_STEPS = {"small": 30_000, "paper": 500_000}

_ACTION_REPEAT = {"cartpole": 8, "finger": 2, "walker": 2, "humanoid": 2, "dog": 2}
_PAPER_DOMAINS: dict[str, dict[str, Any]] = {
    "humanoid": {"latent": 100, "iterations": 12},
    "dog": {"latent": 100, "iterations": 8, "batch": 2048, "learning_rate": 3e-4},
}
# The SRL paper's weights; "other" is ours.
_RECON_WEIGHT = {
    "state": {"finger-turn-hard": 2.0, "cheetah-run": 0.25, "acrobot-swingup": 0.275, "other": 0.25},
    "pixels": {"finger-turn-hard": 0.15, "cheetah-run": 0.275, "reacher-easy": 0.15, "other": 0.15},
}


def settings_for(task: str, profile: str = "small", **overrides: Any) -> AgentSettings:
    """A profile's settings for a task, given by its canonical name, with any of them overridden."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    obs = overrides.get("obs", "state")
    values = PROFILES[profile] | (PIXEL_PROFILES[profile] if obs == "pixels" else {})
    if profile == "paper":
        values["recon_weight"] = _RECON_WEIGHT[obs].get(task, _RECON_WEIGHT[obs]["other"])
    if task.startswith("gym:"):
        values |= {"action_repeat": 1, "reward_scale": 0.0}
    else:
        domain = task.partition("-")[0]
        values["action_repeat"] = _ACTION_REPEAT.get(domain, 4)
        values |= _PAPER_DOMAINS.get(domain, {}) if profile == "paper" else {}
    has_user_network = overrides.get("encoder") or overrides.get("dynamics")
    if has_user_network or overrides.get("latent", AgentSettings.latent) < _MIN_NORMALISED_LATENT:
        values["latent_norm"] = False
    return AgentSettings(**(values | overrides))


def load_stored_settings(values: dict[str, Any]) -> AgentSettings:
    """Return the settings of a checkpoint. An addition that it does not name did not exist when it was written."""
    return AgentSettings(**(WITHOUT_ADDITIONS | values))


def check_run(objective: Objective, settings: AgentSettings, steps: int, episode: int | None = None) -> None:
    """Refuse a run that could not learn. `episode` is the steps of every episode, where none can end early."""
    random_steps = settings.random_decisions * settings.action_repeat
    if episode:
        random_steps = episode * math.ceil(settings.random_decisions / math.ceil(episode / settings.action_repeat))
    random_steps += settings.pretrain_steps
    if steps < random_steps:
        remedy = "`random_decisions` or `pretrain_steps`" if settings.pretrain_steps else "`random_decisions`"
        raise InputError(
            f"`steps` {steps:,} would end before the random phase does, at {random_steps:,} environment steps. "
            f"Raise `steps`, or lower {remedy}."
        )
    max_transfer_step = (steps // episode * episode if episode else steps) - random_steps + settings.pretrain_steps
    if settings.transfer_at and not random_steps <= settings.transfer_at <= max_transfer_step:
        raise InputError(
            f"`transfer_at` needs a random phase before it and one after it, so here it must be from {random_steps:,} "
            f"to {max_transfer_step:,}. Change it, or raise `steps`."
        )
    check_planning_losses(objective)


def check_planning_losses(objective: Objective) -> None:
    if not (objective.has(ONE_STEP_COST) and objective.has(VALUE)):
        raise InputError(
            "The planner needs a reward and a value: put *COST among the objective's encoder or detached losses."
        )

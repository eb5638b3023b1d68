"""The scorecard's ten challenges: each one's question, its environment in each setting, and the reasoning behind it.

An environment is written in the settings of `lqg_rates`, `bridge` and `dmc`. Any change here needs a new `VERSION`,
a new revision in `references/revisions.py` and new references for the environments that changed.
"""

from dataclasses import dataclass, field
from typing import Any

from deep.settings import SMALL_REVISION_1
from objectives.support.errors import unknown

VERSION = 2
Values = dict[str, Any]
SHARED: dict[str, Values] = {
    "lqg": {"n": 3000, "updates": 400, "history": 3, "latent": 2},
    "bridge": {"steps": 2000, "latent": 4, "floor_decisions": 1500, "last_floor": 0.2, "eval_episodes": 10},
    "dmc": {"steps": 20_000, "latent": 8, **SMALL_REVISION_1},
}
"""What every challenge has in each setting, unless it says otherwise."""
SEED_COUNTS = {"lqg": 10, "bridge": 5, "dmc": 5}
"""Of the scored runs."""
_DEEP_FACTORS = (1 / 16, 1 / 4, 1)
TUNING_FACTORS = {"lqg": (1 / 64, *_DEEP_FACTORS, 4), "bridge": _DEEP_FACTORS, "dmc": _DEEP_FACTORS}
"""The values of `weight_factor` that tuning tries first."""
_FIRST_TUNING_SEED = 1_000_000
TUNING_SEEDS = {
    setting: range(_FIRST_TUNING_SEED, _FIRST_TUNING_SEED + count)
    for setting, count in {"lqg": 2, "bridge": 1, "dmc": 1}.items()
}


@dataclass(frozen=True)
class Challenge:
    """One question, posed in every setting.

    Attributes:
        question: What it asks.
        theory: Why objectives should differ in it.
        is_data_limited: Whether it asks about finite data, of which `lqg.theory` says nothing.
        plant: The built-in plant of `lqg` and `bridge`.
        task: The task of `dmc`.
        returns: The task's return without skill, and the best that counts. They score 0 and 1.
        on_plant: Settings for both `lqg` and `bridge`.
    """

    question: str
    theory: str
    is_data_limited: bool = False
    plant: str = "oscillator"
    task: str = "cartpole-swingup"
    returns: tuple[float, float] = (150, 880)
    on_plant: Values = field(default_factory=dict)
    lqg: Values = field(default_factory=dict)
    bridge: Values = field(default_factory=dict)
    dmc: Values = field(default_factory=dict)

    def get_values(self, setting: str) -> Values:
        return SHARED[setting] | ({} if setting == "dmc" else self.on_plant) | getattr(self, setting)

    def get_task(self, setting: str) -> str:
        return self.task if setting == "dmc" else self.plant

    def describe(self) -> dict[str, str]:
        """Return the question, the theory, and for each setting the task with what distinguishes this challenge."""
        texts = {"question": self.question, "theory": self.theory}
        for setting, shared in SHARED.items():
            values = sorted(self.get_values(setting).items() - shared.items())
            texts[setting] = ", ".join([self.get_task(setting), *(f"{name}={value}" for name, value in values)])
        return texts


def _make_distractors(kind: str, count: int, std: float) -> Values:
    return {"distractor_kind": kind, "distractors": count, "distractor_loudness": std}


CHALLENGES = {
    "plain": Challenge(
        "Does it learn at all?",
        "The whole state matters, shows in the sensors and follows the input, so keeping any of these is enough.",
    ),
    "scarce": Challenge(
        "Does it learn from little data?",
        "A cost is one number a step, and quadratic in the state. Observations and actions say more about the state.",
        is_data_limited=True,
        lqg={"n": 20},
        bridge={"steps": 700},
        dmc={"steps": 12_000},
    ),
    "noisy-cost": Challenge(
        "Does it learn when the task's signal is weak?",
        "Noise on the cost misleads an encoder that learns from cost alone, and never reaches one that ignores cost.",
        is_data_limited=True,
        lqg={"n": 300, "cost_noise": 25.0},
        bridge={"reward_noise": 30.0},
        dmc={"reward_noise": 3.0, "latent": 32},
    ),
    "tv": Challenge(
        "Does it learn beside a loud, predictable distractor?",
        "Reconstruction spends its few latents on what is loudest. Cost and input have nothing to do with it.",
        on_plant=_make_distractors("oscillating", 4, 5.0),
        dmc=_make_distractors("slow", 6, 10.0),
    ),
    "static": Challenge(
        "Does it learn beside a loud, unpredictable distractor?",
        "Reconstruction still keeps the noise of the moment. Self-prediction has no use for it.",
        on_plant=_make_distractors("white", 4, 5.0),
        dmc=_make_distractors("white", 8, 10.0),
    ),
    "frozen": Challenge(
        "Does it learn beside a distractor that is constant within an episode?",
        "Nothing is easier to predict, so self-prediction alone settles on it, and reconstruction keeps it as loud.",
        on_plant=_make_distractors("frozen", 4, 5.0),
        dmc=_make_distractors("frozen", 3, 10.0),
    ),
    "toy": Challenge(
        "Does it learn beside a distractor that it controls?",
        "The toy is loud and follows the inputs, so only the cost can tell it from the task.",
        on_plant=_make_distractors("controlled", 2, 5.0),
        dmc=_make_distractors("controlled", 4, 10.0),
    ),
    "goal": Challenge(
        "Does it learn when what matters cannot be controlled?",
        "The target shows in the cost and the sensors, but no input reaches it, so an inverse model drops it.",
        plant="tracking",
        task="cartpole-balance",
        returns=(330, 760),
        lqg={"latent": 4},
        bridge={"latent": 8},
        dmc={"goal": 0.5},
    ),
    "hidden": Challenge(
        "Does it learn when the state must be inferred from history?",
        "Summed costs show the hidden part of the state. With too few latents for the whole state, the other losses "
        "keep other parts of it.",
        plant="steady",
        bridge={"latent": 8, "steps": 3000},
        dmc={"hide": "velocities", "steps": 28_000},
    ),
    "transfer": Challenge(
        "Does its frozen encoder serve a new task?",
        "The new task is the toy. The cost never showed it, while the sensors and the inputs did.",
        returns=(360, 770),
        on_plant=_make_distractors("controlled", 2, 2.0),
        lqg={"latent": 4, "transfer": True},
        bridge={"latent": 6, "transfer_at": 1000, "steps": 3000},
        dmc=_make_distractors("controlled", 2, 3.0) | {"transfer_at": 8000},
    ),
}


def get_canonical_challenge(name: str) -> str:
    """Return `noisy-cost` for `Noisy_Cost` and its other spellings."""
    if (canonical_name := name.lower().replace("_", "-")) not in CHALLENGES:
        raise unknown("challenge", canonical_name, CHALLENGES)
    return canonical_name

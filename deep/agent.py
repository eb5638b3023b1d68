"""A trained agent as users meet it: a world model and the planner, acting in one environment."""

import warnings
from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np
import torch

from deep.envs import EnvSpec, convert_observation, normalisation, rescale_action
from deep.settings import AgentSettings, load_stored_settings
from deep.tdmpc.layers import MLP, StoredWeights
from deep.tdmpc.planner import Planner
from deep.tdmpc.world_model import WorldModel, build_model
from objectives.support.errors import InputError
from objectives.table import COST, Objective


def find_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    usable = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    usable += ["cuda"] if torch.cuda.is_available() else []
    if name not in usable:
        raise InputError(f"There is no device '{name}' here. Choose from: auto, {', '.join(usable)}.")
    return torch.empty(0, device=name).device


class Agent:
    """Call `reset` at the start of an episode, then `act` on each observation.

    Args:
        model: On the device where the agent plans.
        spec: The environment's.
        settings: They may be replaced later, to plan in another way.
        accelerate: Whether plans are replayed from a captured graph.

    Attributes:
        decision_count: Decisions of training so far, which set the planner's horizon and minimum deviation.
        env_state: The running statistics of the training environment's wrappers, if it has any.
    """

    def __init__(self, model: WorldModel, spec: EnvSpec, settings: AgentSettings, accelerate: bool = True) -> None:
        self.model, self.spec, self.settings, self.device = model, spec, settings, model.reward_scale.device
        self.decision_count = 0
        self.env_state: dict[str, Any] = {}
        self._has_loaded_statistics = False
        self.planner = Planner(spec, self.device, accelerate)

    def load_statistics(self, env: gymnasium.Env) -> None:
        """Give the normalisation wrappers of `env` the statistics from training, and freeze them.

        An environment without such wrappers is left unchanged.
        """
        if not self.env_state and normalisation.has_observation_statistics(normalisation.get_statistics(env)):
            warnings.warn(
                "The environment normalises its observations, and this agent has no statistics from training. "
                "It reads other values than it was trained on.",
                stacklevel=2,
            )
        normalisation.set_statistics(env, self.env_state)
        normalisation.freeze_statistics(env)
        self._has_loaded_statistics = True

    def reset(self, seed: int = 0) -> None:
        """Forget the last plan and the last frames, and seed the planner."""
        self.planner.reset([seed])

    def act(self, observation: Any) -> np.ndarray:
        """Return the action, in the environment's own bounds, to hold for `settings.action_repeat` steps.

        A state agent takes an array, or a dictionary in the order of its observation space; a pixel agent
        takes the newest image as (height, width, 3) uint8, or the dictionary that contains it.
        """
        if not self._has_loaded_statistics and normalisation.has_observation_statistics(self.env_state):
            raise InputError(
                "This agent was trained on observations that a wrapper normalised with running statistics, which a "
                "new environment lacks. Call agent.load_statistics(env) before env.reset()."
            )
        action = self.choose_actions(convert_observation(observation, self.spec)[None, None])[0, 0]
        if not np.isfinite(action).all():
            raise FloatingPointError("The planner's action is not finite.")
        return rescale_action(action, self.spec)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """The agent as a policy for an environment from `make_env`: the action is in [-1, 1], with the distractors'."""
        return self.choose_actions(observation[None, None])[0, 0]

    def choose_actions(self, observations: np.ndarray) -> np.ndarray:
        """The agent as a `deep.envs.Policy`, for one run."""
        if self.model.training:
            self.model.eval()
        return self.planner.choose_actions([self.model], self.settings, observations, self.decision_count)

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and built-in types only, so that it loads with `weights_only=True`."""
        heads = self.model.heads
        return {
            "layout": asdict(self.spec),
            "settings": asdict(self.settings),
            "model": {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()},
            "heads": {name: head.end_sizes if isinstance(head, MLP) else None for name, head in heads.items()},
            "decisions": self.decision_count,
            "env_state": self.env_state,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: str = "cpu", objective: Objective | None = None) -> "Agent":
        """Return the stored agent, with its losses' heads.

        Heads play no part in acting, so the objective's code is not needed. Without `objective`, a head that is a
        user's own module keeps its weights but cannot be called.
        """
        spec, settings = EnvSpec.from_stored(state["layout"]), load_stored_settings(state["settings"])
        model = build_model(spec, settings, objective or Objective(COST), np.random.default_rng(0))
        with torch.random.fork_rng([]):
            for name, end_sizes in state["heads"].items():
                if name in model.heads:
                    continue
                if end_sizes:
                    model.add_head(name, *end_sizes)
                else:
                    model.heads[name] = StoredWeights(state["model"], f"heads.{name}.")
        model.load_state_dict(state["model"])
        agent = cls(model.to(find_device(device)).eval(), spec, settings)
        agent.decision_count, agent.env_state = state["decisions"], state.get("env_state", {})
        return agent

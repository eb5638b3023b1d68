"""`python -m comparisons.bridge`: the deep agent on an LQG plant, against the Riccati optimum."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comparisons.cli.comparison import run_comparison_command
from comparisons.cli.flags import Count, override_flags
from comparisons.cli.plant_flags import PlantEntries, PlantFlags
from comparisons.options import DEFAULT_OBJECTIVES, DeepOptions
from comparisons.planning import bridge
from comparisons.planning.bridge import AGENT_DEFAULTS, NOT_FOR_PLANTS, BridgeSettings
from comparisons.run_spec import RunSpec, assign_labels, resolve_objectives
from deep.settings import AgentSettings
from objectives.support.errors import refuse_unused


def _describe_default(name: str, value: Any) -> str:
    if name == "reward_scale":
        return "1 / a step's cost without control"
    return str(AGENT_DEFAULTS.get(name, value)).lower()


BridgeFlags = override_flags(BridgeSettings)
AgentFlags = override_flags(AgentSettings, _describe_default, NOT_FOR_PLANTS)


@dataclass(frozen=True, kw_only=True)
class Options(DeepOptions):
    """Train the deep agent on an LQG plant, and score it against the optimum and the linear learners."""

    plant: tuple[str, ...] = ("steady",)
    """steady, drift, slow-start, hidden-cost, four-blocks, noisy-tv, oscillator, tracking, random, or .json, .npz
    or .mat files. A built-in plant that does not change with time runs for 100 steps, unless --horizon is given."""
    steps: Count = 10_000
    """Steps of the plant that each learner gets."""
    out: Path = Path("runs/bridge")
    """The output directory."""
    environment: BridgeFlags = BridgeFlags()  # type: ignore[valid-type]
    built_in_plant: PlantFlags = PlantFlags()
    plant_file: PlantEntries = PlantEntries()
    agent: AgentFlags = AgentFlags()  # type: ignore[valid-type]


def plan_runs(options: Options, combinations: list[dict[str, Any]]) -> Iterator[RunSpec]:
    refuse_unused(combinations[0], set(combinations[0]) - NOT_FOR_PLANTS, "a plant")
    for values in combinations:
        objectives = resolve_objectives(options.objective or DEFAULT_OBJECTIVES, values)
        for task in (bridge.resolve_plant(*plant, values) for plant in assign_labels(options.plant)):
            yield from bridge.plan_agent_runs(task, objectives, values, options.steps)
            if not values.get("transfer_at"):
                yield from bridge.plan_linear_runs(task, objectives, options.steps, values.get("reward_noise", 0.0))


if __name__ == "__main__":
    sys.exit(run_comparison_command("bridge"))

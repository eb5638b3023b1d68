"""The task of a run: a plant for a linear learner, or an environment for the deep agent."""

import math
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from comparisons.cli.plant_flags import PlantEntries
from comparisons.store.fingerprints import Fingerprint, get_file_key, hash_sources
from comparisons.store.records import Baseline, to_json_values
from deep.settings import DISTRACTED_ONLY, AgentSettings
from lqg import structure
from lqg.evaluation import Score, baseline_costs
from lqg.learners import methods
from lqg.named_plants import is_file, load_plant
from lqg.plant import Plant
from lqg.testbeds import PlantSettings, state_parts
from lqg.twists import with_distractors, with_moved_cost, without_sensors
from objectives.distractors import PART
from objectives.support.errors import InputError, refuse_unused
from objectives.support.hashing import hash_object
from objectives.support.loading import deserialise_object, isolate_user_imports, serialise_object

PLANT_MODIFIERS = ("distractors", "distractor_loudness", "distractor_kind", "hide")
"""The agent's settings that, on a plant, change the plant itself. Its optimum and every learner then see them."""
PLANT_SETTINGS = {entry.name for group in (PlantSettings, PlantEntries) for entry in fields(group)}


@dataclass(frozen=True)
class EnvTask:
    """A DeepMind Control task, a Gymnasium environment, or a plant as an environment."""

    name: str
    setting: str
    source: str | bytes
    """Its name, or a serialised function that makes it."""
    fingerprint: Fingerprint = field(default_factory=dict, compare=False)
    has_images: bool = False
    render: bool = False
    """Whether any run of the command renders. A process decides that once, when it first loads a task."""

    @classmethod
    def resolve(cls, label: str, value: Any, render: bool) -> "EnvTask":
        """`value` is a name, an environment or a function that makes one."""
        from deep.envs import get_canonical_task, has_image_observations  # gymnasium is slow to import
        from deep.envs.serialisation import convert_to_task

        task = convert_to_task(value, render)
        if isinstance(task, str) and not task.startswith("gym:"):
            name = get_canonical_task(task, render)
            return cls(name if label == task else label, "dmc", name, render=render)
        source = task if isinstance(task, str) else serialise_object(task)
        fingerprint: Fingerprint = {} if isinstance(task, str) else {f"object:task {label}": hash_object(task)}
        with isolate_user_imports():
            has_images = has_image_observations(deserialise_object(source))
        return cls(label, "gym", source, fingerprint, has_images, render or has_images)

    @property
    def settings_key(self) -> str:
        """What `settings_for` takes as its task."""
        return str(self.source) if self.setting == "dmc" else "gym:"

    def load(self) -> Any:
        """Return a `deep.envs.Task`."""
        from deep.envs import get_canonical_task, opengl

        if self.render:
            opengl.prepare_opengl()
        if self.setting == "dmc":
            return get_canonical_task(str(self.source), self.render)  # this imports dm_control with its renderer
        return deserialise_object(self.source)


class PlantTask:
    """A plant with its task modifiers.

    Args:
        label: Its name in tables. A file whose label is its path is named after its stem.
        source: A built-in name, a file or a `Plant`.
        values: Settings, of which those for plants apply.
    """

    def __init__(self, label: str, source: Any, steady: bool, values: dict[str, Any]) -> None:
        self.name, self.steady, self.settings = label, steady, {k: v for k, v in values.items() if k in PLANT_SETTINGS}
        self.parts = state_parts(source if isinstance(source, str) else "")
        self.fingerprint: Fingerprint
        if isinstance(source, Plant):
            refuse_unused(self.settings, (), "a plant that is given as an object")
            self.plant, self.fingerprint = source, {f"object:plant {label}": source.digest()}
        else:
            self.plant = load_plant(source := str(source), steady, self.settings)
            self.fingerprint = hash_sources([get_file_key(source)] if is_file(source) else [])
            self.name = Path(source).stem if is_file(source) and label == source else label
        self._apply_modifiers({name: values[name] for name in PLANT_MODIFIERS if name in values})
        self.problem = methods.Problem(self.plant.horizon, self.plant.inputs, self.plant.sensors)
        self.identity = {"plant": self.plant.digest(), **to_json_values(self.settings)}

    def _apply_modifiers(self, values: dict[str, Any]) -> None:
        modifiers, state_count = AgentSettings(**values), self.plant.states
        self.settings |= {
            name: value for name, value in values.items() if modifiers.distractors or name not in DISTRACTED_ONLY
        }
        self._transfer_states = self.parts.get("controllable")
        if modifiers.hide:
            self.plant = without_sensors(self.plant, modifiers.hide.replace(",", " ").split())
        if modifiers.distractors:
            std, kind = modifiers.distractor_loudness, modifiers.distractor_kind
            self.plant = with_distractors(self.plant, modifiers.distractors, std, kind)
            self.parts = {name: slice(*part.indices(state_count)) for name, part in self.parts.items()}
            self.parts[PART] = slice(state_count, None)
            if modifiers.controlled_distractors:
                self._transfer_states = self.parts[PART]

    def move_cost(self) -> "PlantTask":
        """Return a copy whose cost is on the states that the inputs reach and that the cost ignored."""
        if not self._transfer_states:
            raise InputError("`transfer_at` moves the cost to `distractors`, of `distractor_kind=controlled`.")
        moved = copy(self)
        moved.plant = with_moved_cost(self.plant, self._transfer_states)
        moved.identity = self.identity | {"plant": moved.plant.digest()}
        vars(moved).pop("costs", None)
        return moved

    @cached_property
    def costs(self) -> tuple[float, float]:
        """J* and J0."""
        return baseline_costs(self.plant, self.steady)

    @cached_property
    def early_steps(self) -> int:
        return structure.early_steps(self.plant, self.steady)

    def build_metadata(self, built_in_objective: str | None, setting: str) -> dict[str, Any]:
        """Return the fields of a `Configuration` that describe this plant."""
        baselines, suffix = [], "-bridge" if setting == "bridge" else "-steady" if self.steady else ""
        for method, cost in zip(("kalman-riccati", "zero-control"), self.costs, strict=True):
            score = Score(cost, *self.costs)
            values = {"cost": cost, "gap": score.gap, "excess": score.excess}
            rows = tuple((-1, 0, metric, float(value)) for metric, value in values.items() if not math.isnan(value))
            config = f"{method}-{self.identity['plant'][:10]}{suffix}"
            baselines.append(Baseline(method=method, config=config, label=method, rows=rows))
        predicted = {}
        if len(self.parts) > 1 and not self.plant.varying() and (name := built_in_objective or "") in structure.KEPT:
            predicted = {key: float(structure.predicted_share(self.plant, name, at)) for key, at in self.parts.items()}
        return {
            "setting": setting,
            "task": self.name,
            "task_settings": to_json_values(self.settings),
            "task_fingerprint": self.fingerprint,
            "is_user_task": bool(self.fingerprint),
            "baselines": tuple(baselines),
            "predicted_probes": predicted,
        }

"""`RunSpec`: a run's task, data, agent, objective and seed. It is resolved once, and is all that a worker receives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from comparisons.store.fingerprints import Fingerprint
from comparisons.store.records import Configuration, to_json_values
from comparisons.tasks import EnvTask, PlantTask
from deep.settings import AgentSettings
from lqg.learners.settings import LearnerSettings
from objectives.parameters import split_name
from objectives.support.errors import InputError
from objectives.support.hashing import hash_object
from objectives.support.loading import deserialise_object, isolate_user_imports, load_named, serialise_object
from objectives.table import COST, NAMED, Objective, built_in_name, find_objective
from reports.data import PARAMETER_PREFIX

if TYPE_CHECKING:  # gymnasium is slow to import
    from deep.data.dataset import Dataset

_RESERVED_LABELS = (*NAMED, "none")


@dataclass(frozen=True)
class ObjectiveSpec:
    label: str
    source: str | bytes
    """Its name, or a serialised objective or function. The random encoder's is "none"."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The parameters that the user set."""
    fingerprint: Fingerprint = field(default_factory=dict)

    @cached_property
    def resolved(self) -> Any:
        """The `Objective`, for planning. A worker loads its own copy with `load_objectives`."""
        if self.source in _RESERVED_LABELS:
            return load_objectives([self])[0]
        with isolate_user_imports():
            return load_objectives([self])[0]

    def __getstate__(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @property
    def built_in_name(self) -> str | None:
        return built_in_name(self.resolved)

    def build_metadata(self, settings: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
        """Return the fields of a `Configuration` for this objective under `settings`, of which `overrides` were set."""
        parameters = getattr(self.resolved, "parameters", {})
        return {
            "objective": self.label,
            "objective_description": "" if self.source in _RESERVED_LABELS else self.resolved.description,
            "settings": to_json_values(settings | {PARAMETER_PREFIX + key: value for key, value in parameters.items()}),
            "overrides": (*overrides, *(PARAMETER_PREFIX + key for key in self.overrides)),
            "fingerprint": self.fingerprint,
        }


NO_OBJECTIVE = ObjectiveSpec("none", "none")


@dataclass(frozen=True)
class ExternalAgent:
    """A user's own agent. Its run has `NO_OBJECTIVE`."""

    label: str
    source: str | bytes
    """The name of its function `train_agent(env, step_count, seed)`, or that function serialised."""
    fingerprint: Fingerprint = field(default_factory=dict)
    env_settings: AgentSettings = AgentSettings()
    """Only those of the environment and the evaluation apply."""

    def load(self) -> Any:
        return load_named(self.source) if isinstance(self.source, str) else deserialise_object(self.source)


@dataclass(frozen=True)
class OnlineData:
    """Episodes that the agent collects itself."""

    steps: int
    evaluate_from: int = 0
    """Evaluations before this many steps are skipped."""


@dataclass(frozen=True)
class OfflineData:
    """A fixed dataset."""

    dataset: "Dataset"
    steps: int
    """Updates, in which a run on a dataset measures its length."""


@dataclass(frozen=True, kw_only=True)
class SimulatedData:
    """Trajectories under random input. They are simulated once, and each size is a prefix of them."""

    sizes: tuple[int, ...]
    steady: bool
    exploration: float
    cost_noise: float
    transfer: bool = False
    """Whether the encoder is also tried, frozen, under the moved cost."""
    steps: int = 0
    """Beside the deep agent: its budget. `sizes` then count steps, and the cost is that over the plant's horizon."""


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    task: PlantTask | EnvTask
    data: SimulatedData | OnlineData | OfflineData
    agent: LearnerSettings | AgentSettings | ExternalAgent
    objective: ObjectiveSpec
    seed: int = 0
    seeds: range | None = None
    """The seeds that this configuration is run with, if they are not those of the command's options."""
    configuration: Configuration
    """The same as plain data, which is what the output directory stores."""

    @property
    def name(self) -> str:
        return f"{self.configuration.name}-seed{self.seed}"

    def update_configuration(self, **changes: Any) -> "RunSpec":
        return replace(self, configuration=replace(self.configuration, **changes))

    def with_weight_factor(self, factor: float) -> "RunSpec":
        assert not isinstance(self.agent, ExternalAgent)
        spec = self.update_configuration(settings={**self.configuration.settings, "weight_factor": float(factor)})
        return replace(spec, agent=replace(self.agent, weight_factor=float(factor)))


def load_objectives(specs: Sequence[ObjectiveSpec]) -> list[Any]:
    """Return each `Objective`, or "none". Those with one source share its functions, so that they can be stacked."""
    sources = {source: deserialise_object(source) for source in {spec.source for spec in specs}}
    return ["none" if s.source == "none" else find_objective(sources[s.source], **s.overrides) for s in specs]


def get_label(value: Any) -> str:
    """Return an object's name in tables: its own, or for an objective without one, those of its losses."""
    if isinstance(value, str | Path):
        return str(value)
    if not isinstance(value, Objective):
        name = getattr(value.func if isinstance(value, partial) else value, "__name__", type(value).__name__)
    elif built_in_name(value):
        return value.name
    else:
        name = value.name or "+".join(loss.name for loss in value.encoder if loss not in COST[1:])
    return f"own {name.strip('<>')}" if name in (*_RESERVED_LABELS, "<lambda>", "") else name


def assign_labels(values: Sequence[Any] | dict[str, Any]) -> list[tuple[str, Any]]:
    """Pair each value with a label: its key, or its name. Different objects of one name get " #2", " #3" and so on."""
    if isinstance(values, dict):
        return list(values.items())
    pairs: list[tuple[str, Any]] = []
    for value in values:
        label = get_label(value)
        count = sum(other is not value for taken, other in pairs if taken.partition(" #")[0] == label)
        is_object = not isinstance(value, str | Path) and label not in NAMED
        pairs.append((f"{label} #{count + 1}" if count and is_object else label, value))
    return pairs


def _resolve_objective(label: str, source: Any, swept: dict[str, Any]) -> ObjectiveSpec:
    overrides: dict[str, Any] = {}
    if isinstance(source, str):
        label = split_name(source)[0] if label == source else label
        source, overrides = split_name(source)
    elif isinstance(source, Objective) and (name := built_in_name(source)):
        overrides = {key: value for key, value in source.parameters.items() if value != NAMED[name].parameters[key]}
        source = name
    if label in _RESERVED_LABELS and label != source:
        raise InputError(f"'{label}' is the name of a built-in objective. Give yours another.")
    if duplicates := [key for key in swept if key in overrides]:
        raise InputError(f"The parameter {duplicates[0]} of {label} is given twice, here by `sweep`. Keep one.")
    if source == "none":
        find_objective(source)  # raises: only the random encoder has no objective
    if isinstance(source, str):
        spec = ObjectiveSpec(label, source, overrides)
    else:
        spec = ObjectiveSpec(label, serialise_object(source), overrides, {f"object:{label}": hash_object(source)})
    applicable = {key: value for key, value in swept.items() if key in spec.resolved.parameters}
    return replace(spec, overrides=overrides | applicable) if applicable else spec


def resolve_objectives(requested: Sequence[Any] | dict[str, Any], values: dict[str, Any]) -> list[ObjectiveSpec]:
    """Return each requested objective, with those of the swept parameters among `values` that it has."""
    prefix = PARAMETER_PREFIX
    swept = {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
    return [_resolve_objective(label, source, swept) for label, source in assign_labels(requested)]

"""What linear theory says that an objective keeps of each part of the state, in every setting of the noisy TV."""

from collections.abc import Mapping

from lqg.plant import Plant
from lqg.structure import predicted_share
from objectives.table import NAMED, Objective, find_objective

Prediction = dict[str, float | None]
"""1 for a part that is kept, 0 for one that is dropped, and None where theory allows either. Empty without a theory."""
# A task's own state is taken to matter to its reward. How much of it the actions reach depends on the task.
_ON_A_TASK: dict[str, Prediction] = {
    "relevant": {"task": 1, "tv": 0},
    "observable": {"task": 1, "tv": 1},
}


def predict_on_plant(objective: str | Objective, plant: Plant, parts: Mapping[str, slice]) -> Prediction:
    by_kind: dict[str, Prediction] = {}
    for name in ("cost", "recon-only", "inverse-only"):
        (kind,) = NAMED[name].keeps or ()
        by_kind[kind] = {part: round(predicted_share(plant, name, where)) for part, where in parts.items()}
    return _combine_predictions(objective, by_kind, unpredictable=set())


def predict_on_task(objective: str | Objective, distractor_kind: str) -> Prediction:
    steered: dict[str, Prediction] = {"controllable": {"task": None, "tv": int(distractor_kind == "controlled")}}
    return _combine_predictions(
        objective, _ON_A_TASK | steered, unpredictable={"tv"} if distractor_kind == "white" else set()
    )


def _combine_predictions(
    objective: str | Objective, by_kind: Mapping[str, Prediction], unpredictable: set[str]
) -> Prediction:
    """A part is kept if it is of any kind that the objective keeps. Being predictable only allows it."""
    keeps = None if objective == "none" else find_objective(objective).keeps
    if keeps is None:
        return {}
    prediction: Prediction = {}
    for part in by_kind["relevant"]:
        fractions = [by_kind[kind][part] for kind in keeps if kind in by_kind]
        if 1 in fractions:
            prediction[part] = 1
        elif None in fractions or ("predictable" in keeps and part not in unpredictable):
            prediction[part] = None
        else:
            prediction[part] = 0
    return prediction

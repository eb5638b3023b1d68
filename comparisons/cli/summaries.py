"""How the plant tools print a result: for reading, or as one JSON object."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lqg.evaluation import Score


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(fields: dict[str, Any], lines: list[str], as_json: bool) -> None:
    """In JSON, what is not finite is null, and `status` says why."""
    print(json.dumps(_replace_non_finite(fields)) if as_json else "\n".join(lines))


def show_score(score: "Score", steady: bool, as_json: bool, written: Path | None = None) -> None:
    status = "ok"
    if math.isinf(score.cost):
        status = "unstable"
    elif math.isinf(score.zero_control_cost):
        status = "zero_control_unstable"
    elif math.isnan(score.gap) or math.isnan(score.excess):
        status = "nothing_to_gain" if math.isnan(score.gap) else "zero_optimal_cost"
    values = vars(score) | {"gap": score.gap, "excess": score.excess}
    meanings = {
        "cost": "J, average per step" if steady else "J, total over the horizon",
        "optimal_cost": "J*, by Kalman and Riccati",
        "zero_control_cost": "J0, with u = 0",
        "gap": "(J - J*)/(J0 - J*)",
        "excess": "J/J* - 1",
    }
    lines = [
        f"{name.replace('_', ' '):<18} {'undefined' if math.isnan(value) else f'{value:.12g}':<18} {meanings[name]}"
        for name, value in values.items()
    ]
    if status == "unstable":
        lines.append("The loop is unstable.")
    if written:
        lines.append(f"Wrote {written}")
    show(values | {"status": status, "steady_state": steady, "controller": written and str(written)}, lines, as_json)

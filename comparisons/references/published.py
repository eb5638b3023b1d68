"""Published returns, to stand beside ours.

States: TD-MPC (Hansen et al., 2022), means of its five released seeds. Pixels: Table 1 of the SRL paper
(Matthies et al.).
"""

import math
import re
from pathlib import Path

from comparisons.store.records import Baseline
from objectives.support.errors import InputError

_STATE_STEPS = (20_000, 40_000, 60_000, 100_000, 500_000)
_PIXEL_STEPS = (100_000, 500_000)
_MEANS: dict[str, dict[str, dict[str, tuple[int, ...]]]] = {
    "state": {
        "TD-MPC": {
            "cartpole-swingup": (98, 574, 825, 859, 879),
            "cheetah-run": (94, 402, 456, 603, 814),
            "finger-turn-hard": (61, 93, 201, 261, 574),
            "acrobot-swingup": (22, 29, 21, 51, 342),
            "reacher-easy": (536, 710, 904, 893, 976),
            "cup-catch": (376, 931, 955, 977, 972),
            "walker-walk": (447, 954, 964, 963, 977),
            "cartpole-swingup-sparse": (0, 48, 490, 772, 846),
            "finger-spin": (488, 805, 897, 949, 981),
            "quadruped-walk": (75, 107, 172, 467, 931),
            "reacher-hard": (118, 584, 667, 882, 967),
            "walker-run": (290, 593, 691, 728, 820),
        }
    },
    "pixels": {
        "TD-MPC": {"cheetah-run": (246, 561), "reacher-easy": (256, 668), "finger-turn-hard": (50, 442)},
        "TD-MPC + SRL": {
            "cheetah-run": (191, 435),
            "reacher-easy": (319, 768),
            "finger-turn-hard": (55, 392),
        },
    },
}
_RANDOM_DECISIONS = 5000
_ACTION_REPEAT = {"cartpole": 8, "finger": 2, "walker": 2, "humanoid": 2, "dog": 2}
_MAX_BYTES = 50 * 2**20
_MAX_ROWS = 1_000_000


def _get_first_update_step(task: str) -> int:
    """The environment steps that released TD-MPC spends on random actions, before it has learned anything."""
    return _RANDOM_DECISIONS * _ACTION_REPEAT.get(task.partition("-")[0], 4)


def _make_baseline(task: str, obs: str, label: str, returns: dict[tuple[int, int], float], start: int) -> Baseline:
    return Baseline(
        method="published",
        config=re.sub(r"[^a-z0-9]+", "-", f"{task} {obs} published {label}".lower()).strip("-"),
        label=f"{label} (published)",
        rows=tuple((seed, step, "return", value) for (seed, step), value in returns.items()),
        comparable_from=start,
    )


def get_published_means(task: str, obs: str) -> list[Baseline]:
    baselines = []
    for label, means in _MEANS[obs].items():
        if task in means:
            steps = _PIXEL_STEPS if obs == "pixels" else _STATE_STEPS
            returns = {(-1, step): float(mean) for step, mean in zip(steps, means[task], strict=True)}
            baselines.append(_make_baseline(task, obs, label, returns, _get_first_update_step(task)))
    return baselines


def read_published_curves(directory: Path, task: str, obs: str) -> list[Baseline]:
    """`directory/task.csv`, if it is there, with the columns seed, step and either return or reward."""
    if not (path := directory / f"{task}.csv").is_file():
        return []
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"'{path}' is past the limit of {_MAX_BYTES // 2**20} MB for published curves.")

    from lqg.files.tables import HeaderQuery, read_table  # pandas takes a second to load

    def is_header(names: list[str]) -> bool:
        return {"seed", "step"} <= set(names) and ("return" in names) != ("reward" in names)

    query = HeaderQuery(is_header, "seed, step and either return (TD-MPC) or reward (TD-MPC2)")
    table, values = read_table(path, query, _MAX_ROWS), dict[tuple[int, int], float]()
    indices = [index for name in ("seed", "step", "return", "reward") if (index := table.find_column(name)) is not None]
    table = table.select_data_rows(indices)
    for line, seed, step, value in zip(table.cells.index, *map(table.parse_numbers, indices), strict=True):
        if not (seed.is_integer() and step.is_integer() and min(seed, step) >= 0 and math.isfinite(value)):
            raise InputError(f"Line {line:,} of '{path}' needs a seed and a step, whole and from 0, and a return.")
        if values.setdefault((int(seed), int(step)), float(value)) != value:
            raise InputError(f"Line {line:,} of '{path}' gives seed {seed:.0f} a second return at step {step:,.0f}.")
    if not values:
        raise InputError(f"'{path}' has a header and no rows.")
    is_tdmpc = table.find_column("return") is not None  # TD-MPC2 has learned by the first step after 0 that it lists
    return [
        _make_baseline(
            task, obs, f"{directory.resolve().name} curves", values, _get_first_update_step(task) if is_tdmpc else 0
        )
    ]

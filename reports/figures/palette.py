"""The style of a series. Colour and marker identify its objective, and the dashes its method and settings.

Greys are kept for references, and the cross for a diverged seed.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

DIVERGED_MARKER = "x"
GREY = "0.45"
_STYLES = {
    "cost": ("#0173b2", "o"),
    "consistency": ("#e69500", "s"),
    "recon": ("#029e73", "D"),
    "inverse": ("#f08cb8", "v"),
    "recon-only": ("#d1262d", "^"),
    "inverse-only": ("#66c4f2", "<"),
    "consistency-only": ("#7a4510", ">"),
    "bisimulation": ("#2b1a7a", "p"),
    "contrastive": ("#8f9220", "*"),
    "jepa": ("#a03ed0", "P"),
    "jepa-only": ("#063f38", "d"),
    "bottleneck": ("#8fdc4a", "h"),
    "untrained": (GREY, "H"),
    "none": (GREY, "."),
}
_HOLLOW_MARKERS = "os^Dv*P<>pdh"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (9, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3)))
_MIN_COLOUR_DISTANCE = 0.27


@cache
def _find_spare_colours() -> list[str]:
    """Return the colours of a grid that show on white, are not grey, and differ from all of `_STYLES`."""
    grid = np.array(list(product(np.linspace(0, 1, 11), repeat=3)))
    used = np.array([to_rgb(colour) for colour, _ in _STYLES.values()])
    is_distinct = np.linalg.norm(grid[:, None] - used, axis=2).min(1) > _MIN_COLOUR_DISTANCE
    brightness = grid @ [0.3, 0.59, 0.11]
    return [to_hex(colour) for colour in grid[is_distinct & (brightness < 0.72) & (np.ptp(grid, axis=1) > 0.35)]]


def get_colour(objective: str) -> str:
    """The colour follows from the name alone, so it is the same in every report."""
    if objective in _STYLES:
        return _STYLES[objective][0]
    spare = _find_spare_colours()
    return spare[int.from_bytes(hashlib.sha256(objective.encode()).digest()) % len(spare)]


def get_marker_style(objective: str, objectives: Sequence[str]) -> dict[str, Any]:
    """Two names may hash to similar colours, so each of a user's among `objectives` has its own hollow marker."""
    style = {"color": get_colour(objective), "markersize": 3.8, "markeredgewidth": 0.7}
    if objective in _STYLES:
        return style | {"marker": _STYLES[objective][1]}
    index = [name for name in objectives if name not in _STYLES].index(objective)
    return style | {"marker": _HOLLOW_MARKERS[index % len(_HOLLOW_MARKERS)], "markerfacecolor": "white"}


def get_dash_style(index: int) -> dict[str, Any]:
    """Return the line of the method or setting with this index. Once the patterns repeat, lines get wider."""
    cycle_count, pattern = divmod(index, len(_DASHES))
    return {"linestyle": _DASHES[pattern], "linewidth": 1.1 + 0.7 * cycle_count}

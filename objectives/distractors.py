"""How a distractor moves. Plants and the deep agent's tasks share it, so that both pose the same challenge."""

import numpy as np

POLES = {"slow": 0.95, "oscillating": 0.98, "white": 0.0, "frozen": 1.0, "controlled": 0.95}
"""How much of itself a signal keeps from one decision to the next."""
PUSH = 0.5
"""How far an action of 1 moves a controlled signal, in the signal's deviations."""
PART = "distractors"
"""Their name among the parts of the state that are probed."""
_TURNS = 0.3, 1.4
"""The slowest and the fastest oscillation, in radians per decision."""


def poles_of_pairs(count: int, kind: str) -> np.ndarray:
    """Two signals are one complex number, which each decision multiplies by its pole. Oscillating ones rotate."""
    pairs = -(-count // 2)
    turns = np.linspace(*_TURNS, pairs) if kind == "oscillating" else np.zeros(pairs)
    return POLES[kind] * np.exp(1j * turns)

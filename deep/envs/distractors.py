"""The random process behind distractors. It never reads the environment, so it cannot affect physics or reward."""

import numpy as np
from jaxtyping import Bool, Float, UInt8

from objectives.distractors import POLES, PUSH, poles_of_pairs

_REWARD_WIDTH = 0.4
"""Of the reward for holding a signal at 0, in standard deviations. The noise is then too large to ignore."""
_BACKGROUND_STD = 24
"""In grey levels, for signals of standard deviation 1."""


class DistractorProcess:
    """`count` stationary Gaussian signals of standard deviation `std`. Oscillating ones come in pairs that rotate."""

    def __init__(self, count: int, std: float, kind: str) -> None:
        self.count, self.action_count = count, count if kind == "controlled" else 0
        self._std, self._poles, self._noise_std = std, poles_of_pairs(count, kind), np.sqrt(1 - POLES[kind] ** 2)
        self.reset(np.random.default_rng(0))

    @property
    def values(self) -> Float[np.ndarray, "count"]:
        return (self._std * self._pairs.view(float)[: self.count]).astype(np.float32)

    def reset(self, rng: np.random.Generator) -> None:
        """Draw a state from the stationary distribution. `rng` also supplies the noise of the following steps."""
        self._rng = rng
        self._pairs = self._draw_noise()

    def step(self, actions: Float[np.ndarray, "count"] | tuple[()] = ()) -> None:
        """Advance by one decision. Only controlled signals take `actions`."""
        self._pairs = self._poles * self._pairs + self._noise_std * self._draw_noise()
        self._pairs.view(float)[: len(actions)] += PUSH * np.asarray(actions)

    def compute_reward(self) -> float:
        """Return the reward, from 0 to 1, of the task that a frozen encoder is transferred to: all signals at 0."""
        return float(np.exp(-np.square(self._pairs.view(float)[: self.count] / _REWARD_WIDTH) / 2).mean())

    def paint_background(
        self, frame: UInt8[np.ndarray, "height width 3"], background: Bool[np.ndarray, "height width"]
    ) -> UInt8[np.ndarray, "height width 3"]:
        """Add coloured waves to `frame` inside `background`. Each pair of signals is one wave's complex amplitude."""
        pair_count, pattern_rng = len(self._pairs), np.random.default_rng(0)
        wave_vectors = pattern_rng.uniform(-20, 20, (2, pair_count))
        colours = pattern_rng.choice([-1, 1], (pair_count, 3))
        rows, columns = (np.linspace(0, 1, side)[:, None] for side in background.shape)
        vertical, horizontal = np.exp(1j * rows * wave_vectors[0]), np.exp(1j * columns * wave_vectors[1])
        amplitudes = np.pad(self.values, (0, self.count % 2)).astype(float).view(complex)
        waves = np.einsum("hp,wp,pc->hwc", vertical, horizontal, amplitudes[:, None] * colours, optimize=True).real
        painted = frame + _BACKGROUND_STD / np.sqrt(pair_count) * waves * background[..., None]
        return painted.round().clip(0, 255).astype(np.uint8)

    def _draw_noise(self) -> np.ndarray:
        return self._rng.standard_normal(2 * len(self._poles)).view(complex)

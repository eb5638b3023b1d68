"""Writes tanks.csv: a simulated log of tanks.json around an operating point, under feedback with dither."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from lqg.files.plants import read_plant

here, rng = Path(__file__).parent, np.random.default_rng(0)
plant, x = read_plant(here / "tanks.json"), np.zeros(2)
lines = ["timestamp,upper_level,lower_level,pump"]
for step in range(1500):
    y = x + np.sqrt(np.diag(plant.V[0])) * rng.standard_normal(2)
    u = -0.5 * y[1] + rng.standard_normal()
    time = datetime(2026, 3, 2, 8) + timedelta(seconds=5 * step)
    lines.append(f"{time},{40 + y[0]:.2f},{55 + y[1]:.2f},{30 + u:.2f}")
    x = plant.A[0] @ x + plant.B[0] @ [u] + np.sqrt(np.diag(plant.W[0])) * rng.standard_normal(2)
(here / "tanks.csv").write_text("\n".join(lines) + "\n")

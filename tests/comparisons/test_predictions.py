import pytest

from comparisons.references import predictions
from lqg.testbeds import built_in, state_parts


@pytest.mark.parametrize(
    ("objective", "kept"),
    [
        ("cost", [1, 0, 1, 0]),
        ("consistency", [1, None, 1, None]),
        ("recon", [1, 1, 1, 1]),
        ("inverse", [1, 1, 1, None]),
        ("inverse-only", [1, 1, 0, 0]),
        ("none", []),
        ("contrastive:objective", []),
        ("bottleneck", [1, 0, 1, 0]),
    ],
)
def test_what_theory_predicts(objective, kept):
    assert list(predictions.predict_on_plant(objective, built_in("noisy-tv"), state_parts("noisy-tv")).values()) == kept


def test_white_noise_tells_consistency_from_reconstruction():
    assert [predictions.predict_on_task(objective, "white")["tv"] for objective in ("consistency", "recon")] == [0, 1]

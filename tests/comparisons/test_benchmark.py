import pandas as pd
import pytest

pytestmark = pytest.mark.integration

QUICK = ("speed", "--part", "deep", "--profile", "small", "--obs", "state", "--objective", "consistency", "--seeds", 1)


def test_the_benchmark_reports_efficiency_at_the_profiles_own_sizes(cli, pdf_text, tmp_path):
    assert cli(*QUICK, "--stack-size", 2, "--out", tmp_path)[0] == 0
    metrics = pd.read_csv(tmp_path / "results.csv").query("profile == 'small'").set_index("metric").value
    # 105 sequences, 3 iterations, and 3 (25,344 + 21,376) + 21,248 + 42,752 weights for each, and 1.26 million more.
    assert metrics.plan_gflop == pytest.approx(2 * (105 * 3 * 204_160 + 1.26e6) / 1e9, rel=0.001)
    speed = (metrics.plan_gflop + metrics.update_gflop) / (metrics.plan_seconds + metrics.update_seconds)
    assert metrics.efficiency == pytest.approx(speed / metrics.product_gflops)
    assert f"{metrics.efficiency:.3g}" in pdf_text(tmp_path / "report.pdf")


def test_by_default_it_times_a_users_loss_and_pixels_too(cli, tmp_path):
    listed = cli("speed", "--part", "deep", "--seeds", 1, "--dry-run", "--out", tmp_path)[1]
    assert "small-own_loss:consistency-obs=pixels, seed 0" in listed
    assert "12 measurements" in listed


@pytest.mark.parametrize("name", ["results.csv", "report.pdf", "machine.json"])
def test_a_users_file_is_never_replaced(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, errors = cli(*QUICK, "--out", tmp_path)
    assert (status, name in errors, (tmp_path / name).read_text()) == (2, True, "mine")

"""The tables of the docs that come from outside a comparison, on written-out rows."""

import pandas as pd
import pytest

from results import fit_real_logs, fit_real_plants, speed_study


def test_a_plant_that_is_hardly_worth_controlling_is_counted_apart():
    refused = {"plant": "he1", "episodes": 30, "best_ratio": 0.5, "accepted": False}
    given = refused | {"accepted": True, "worse": False, "cost_covered": True}
    outcomes = [
        refused,
        given | {"excess": 0.3, "worse": True, "cost_covered": False},
        given | {"excess": 0.1, "episodes": 3000},
        refused | {"plant": "rea", "best_ratio": 0.98},
    ]
    table = fit_real_plants.make_table(pd.DataFrame(outcomes))
    assert table.rows == [
        ["30", "1 of 2", "1", "0 of 1", "0.3", "0.3"],
        ["3,000", "1 of 1", "0", "1 of 1", "0.1", "0.1"],
        ["all", "2 of 3", "1", "1 of 2", "0.2", "0.3"],
    ]
    assert "leaves out rea" in table.caption
    assert "0 of 1 logs gave a controller" in table.caption


def test_the_kept_study_of_real_plants_is_what_fit_gives_today(outside_data):
    """On a log whose likelihood has one clear maximum, so that every processor finds the same model."""
    kept = pd.read_csv(fit_real_plants.RESULTS_PATH, index_col=["plant", "episodes", "seed"]).loc["psm", 300, 1]
    today = fit_real_plants.run_trial(outside_data / "plants/real/psm.json", 300, 1)
    assert today["excess"] == pytest.approx(kept.excess, rel=0.05), "Run `python -m results.fit_real_plants` again"


def test_each_sensor_of_a_log_stands_beside_its_arx_model():
    found = pd.DataFrame(
        {"log": "tclab.txt", "repeat": [0, 0, 1, 1, 2, 2], "output": ["b", "a"] * 3, "arx": [70, 60] * 3}
    ).assign(fit=[90.4, 80.6, 99, 50, 89, 82], seconds=[3.2, 3.2, 9, 9, 1, 1], accepted=[True] * 4 + [False] * 2)
    table = fit_real_logs.make_table(found)
    assert table.rows[0][1:] == ["90% (89 to 99), 81% (50 to 82)", "70%, 60%", "2 of 3", "3"]
    assert table.caption.startswith("Medians of 3 fits")


def test_the_agents_times_are_medians_in_milliseconds():
    case = {
        "setting": "dmc",
        "config": "small-recon-obs=pixels",
        "objective": "recon",
        "profile": "small",
        "stack_size": 3,
    }
    first = {"plan_seconds": 0.001, "update_seconds": 0.002, "decision_seconds": 0.004, "product_gflops": 50}
    rows = [
        case | {"seed": seed, "metric": metric, "value": factor * value}
        for seed, factor in enumerate([1, 2, 9])
        for metric, value in first.items()
    ]
    table = speed_study.build_agent_table(pd.DataFrame(rows), "a laptop")
    assert table.rows == [["small", "pixels", "recon", "3", "2.0 ms", "4.0 ms", "8.0 ms", "-"]]
    assert (
        table.caption
        == "Times for each run, as medians of 3 repeats on a laptop. The fastest product gave 100 GFLOP/s."
    )


def test_each_size_of_a_linear_fit_has_its_own_median():
    case = {"setting": "lqg", "method": "corel", "task": "drift", "sensors": 2, "horizon": 10}
    results = pd.DataFrame(
        case | {"samples": [1000, 2000] * 3, "seed": [0, 0, 1, 1, 2, 2], "value": [1, 3, 2, 4, 9, 9]}
    )
    rows = speed_study.build_lqg_table(results, "a laptop").rows
    assert rows == [["corel", "drift", "2", "10", "1,000", "2"], ["corel", "drift", "2", "10", "2,000", "4"]]

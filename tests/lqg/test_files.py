import io
import json
from dataclasses import replace

import control
import numpy as np
import pytest
import scipy.io
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from lqg.evaluation import baseline_costs
from lqg.files.controllers import read_controller, write_controller
from lqg.files.logs import read_log, write_log
from lqg.files.plants import from_state_space, plant_from_entries, read_operating_point, read_plant, write_plant
from lqg.log import Log
from lqg.optimal import optimal_controller
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.support.errors import InputError

WEIGHTS = {"Q": 1, "R": 0.1, "W": 0.1, "V": 0.1, "S0": 1, "horizon": 10}
PLANT = {"A": [[0.9, 0.2], [0, 0.8]], "B": [[0], [1]], "C": [[1, 0]], **WEIGHTS}
CLEAN = "episode,t,y1,y2,u1,cost\n0,0,1.5,2,0.25,3\n0,1,4,5.5,-1,6\n0,2,7,8,,9\n1,0,10,11,2,12\n1,1,13,14,,15.5\n"


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


def test_time_is_first_in_npz_and_last_in_mat(tmp_path):
    drift = built_in("drift")
    entries = {"A": drift.A, "B": drift.B, "C": drift.C[0], **WEIGHTS}
    np.savez(tmp_path / "p.npz", **entries)
    scipy.io.savemat(tmp_path / "p.MAT", entries | {name: np.moveaxis(entries[name], 0, -1) for name in "AB"})
    assert read_plant(tmp_path / "p.npz").digest() == read_plant(tmp_path / "p.MAT").digest() == drift.digest()


def test_small_integers_in_a_mat_file_are_floating_point_and_v73_is_explained(tmp_path, saved):
    scipy.io.savemat(tmp_path / "p.mat", {"A": np.uint8(20), "B": 1, "C": 1, **WEIGHTS})
    assert (read_plant(tmp_path / "p.mat").A[0] ** 2).item() == 400
    with pytest.raises(InputError, match=r"save\(file, '-v7'\)"):
        read_plant(saved("new.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400)))


def test_continuous_plants_are_discretised_by_zero_order_hold(saved):
    text = json.dumps({"A": -1, "B": 1, "C": 1, "continuous": True, "dt": 0.1, **WEIGHTS})
    systems = control.ss(-1, 1, 1, 0), scipy.signal.StateSpace(-1, 1, 1, 0)
    plants = [read_plant(saved("p.json", text)), *(from_state_space(one, dt=0.1, **WEIGHTS) for one in systems)]
    for plant in [*plants, from_state_space(systems[0].sample(0.1), **WEIGHTS)]:
        assert (plant.A[0].item(), plant.B[0].item()) == pytest.approx((0.904837, 0.095163), abs=1e-6)
    with pytest.raises(InputError, match="continuous, or has no sample time"):
        from_state_space(systems[0], **WEIGHTS)
    assert from_state_space(control.ss(-1, 1, 1, 2), dt=0.1, **WEIGHTS).C[0].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"B": [[0], [1], [2]]}, r"B has shape \(3, 1\), and needs \(2, 1\)"),
        ({"W": [1, 2]}, r"W has shape \(2,\), and needs \(2, 2\)"),
        ({"horizn": 5}, "'horizn'. Did you mean 'horizon'"),
        ({"a": 1}, "gives A twice"),
        ({"R": None}, "R must be given"),
        ({"A": [[1, 2], [3]]}, "A must hold real numbers"),
        ({"A": [[1, None], [3, 4]]}, "A has an entry that is missing"),
        ({"horizon": 1e9}, "from 1 to 100,000"),
        ({"horizon": 2.5}, "whole number"),
        ({"dt": 0.1}, "without continuous"),
        ({"continuous": True}, "needs a sample time"),
        ({"delay": 0.35}, "whole steps .* Divide a time by dt"),
        ({"delay": -1}, "whole steps"),
        ({"delay": [1, 2]}, "delay has 2 values"),
        ({"delay": 1e9}, "from 1 to 1,000 states"),
        ({"N": [1, 0]}, "can be negative"),
        ({"D": [1, 2]}, r"D has shape \(2,\), and needs \(1, 1\)"),
        ({"G": [[1], [2], [3]]}, r"G has shape \(3, 1\), and needs \(2, 1\)"),
        ({"G": [1, 2], "W": [[1, 0], [0, 1]]}, r"W, which with G .* needs \(1, 1\)"),
        ({"y_offset": [1, 2]}, "y_offset has 2 values"),
    ],
)
def test_a_faulty_plant_file_names_its_fault(saved, change, message):
    with pytest.raises(InputError, match=message):
        read_plant(saved("p.json", json.dumps(PLANT | change)))


def test_plant_files_forgive_encoding_and_case_and_take_overrides(saved):
    expected = read_plant(saved("p.json", json.dumps(PLANT))).digest()
    for encoding in ("utf-8-sig", "utf-16"):
        assert read_plant(saved("q.json", json.dumps(PLANT).swapcase().encode(encoding))).digest() == expected
    bare = saved("r.json", json.dumps({name: PLANT[name] for name in "ABCQWV"}))
    assert read_plant(bare, R=0.1, S0=1, horizon=10).digest() == expected
    assert read_plant(bare, steady=True, R=2).R.item() == 2


def test_a_cross_weight_and_a_noise_matrix_give_the_gain_and_cost_of_python_control():
    A, B, G, N = np.array(PLANT["A"]), np.array(PLANT["B"]), np.array([[1], [-2]]), np.array([[0.1], [-0.2]])
    plant = plant_from_entries(PLANT | {"C": np.eye(2), "V": 1e-10, "G": G, "N": N}, steady=True)
    K, P, _ = control.dlqr(A, B, np.eye(2), 0.1, N)
    assert optimal_controller(plant, steady=True).K[0, :, :2] == pytest.approx(-K)
    assert baseline_costs(plant, steady=True)[0] == pytest.approx(0.1 * (G.T @ P @ G).item())


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 100))
def test_a_restated_plant_gives_the_outputs_and_total_cost_of_the_files_equations(first, second, seed):
    rng, T, delay = np.random.default_rng(seed), 6, np.array([first, second])
    (A, B, C, D), root = rng.normal(size=(4, T, 2, 2)), rng.normal(size=(T, 3, 4))
    weight = root.mT @ root
    costs = {"Q": weight[:, :2, :2], "N": weight[:, :2, 2:], "R": weight[:, 2:, 2:], "QT": 3}
    entries = {"A": A, "B": B, "C": C, "D": D, "W": 0, "V": 0, "S0": 0, "delay": delay, "horizon": T}
    data = simulate(plant_from_entries(entries | costs), 1, rng)
    u, x, total = np.vstack([data.u[0], np.zeros((3, 2))]), np.zeros(2), 0  # negative times read the zeros
    for t in range(T):
        assert data.y[0, t] == pytest.approx(C[t] @ x + D[t] @ u[t - np.maximum(delay, 1), [0, 1]])
        total += np.append(x, u[t]) @ weight[t] @ np.append(x, u[t])
        x = A[t] @ x + B[t] @ u[t - delay, [0, 1]]
    assert data.cost.sum() == pytest.approx(total + 3 * x @ x)


def test_a_direct_term_leaves_the_optimal_cost_as_it_is():
    assert baseline_costs(plant_from_entries(PLANT | {"D": 2})) == pytest.approx(
        baseline_costs(plant_from_entries(PLANT))
    )


@pytest.mark.parametrize("suffix", [".json", ".npz", ".mat"])
def test_a_written_plant_reads_back(tmp_path, suffix):
    entries = PLANT | {"A": built_in("drift").A[:, :2, :2], "delay": [2], "D": [[1]], "y_offset": [7]}
    write_plant(path := tmp_path / f"p{suffix}", entries)
    assert read_plant(path).digest() == plant_from_entries(entries).digest()
    np.testing.assert_equal(read_operating_point(path, read_plant(path)), ([7], [0]))


def test_no_file_is_unpickled(saved):
    np.savez(archive := io.BytesIO(), A=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="Cannot read"):
        read_plant(saved("p.npz", archive.getvalue()))


@pytest.mark.parametrize("steady", [False, True])
def test_a_controller_file_has_the_documented_shapes(tmp_path, steady):
    controller = replace(optimal_controller(built_in("steady"), steady), outputs=("a", "é"), inputs=("c",))
    write_controller(tmp_path / "c.npz", controller)
    assert np.load(tmp_path / "c.npz")["L"].shape == ((3, 2) if steady else (10, 3, 2))
    np.testing.assert_equal(vars(read_controller(tmp_path / "c.npz")), vars(controller))


def contents(log):
    return [log.y, log.u, log.cost, log.lengths]


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 12), st.sampled_from([".npz", ".mat", ".csv"]))
def test_a_written_log_reads_back(tmp_path_factory, n, horizon, sensors, suffix):
    data = simulate(built_in("random", horizon=horizon, sensors=sensors, inputs=1), n, np.random.default_rng(0))
    write_log(path := tmp_path_factory.mktemp("log") / f"log{suffix}", data)
    for found, written in zip(contents(read_log(path)), contents(Log.of(data)), strict=True):
        np.testing.assert_allclose(found, written, rtol=1e-12)


def test_a_single_input_that_matlab_flattened_and_padded_episodes(tmp_path):
    y, u = np.ones((2, 3, 2)), np.array([[1, 2], [3, np.nan]])
    y[1, 2] = np.nan
    scipy.io.savemat(tmp_path / "log.mat", {"y": y, "u": u})
    log = read_log(tmp_path / "log.mat")
    np.testing.assert_equal([log.lengths, log.u[:, 0]], [[3, 2], [1, 2, np.nan, 3, np.nan]])


LINES = CLEAN.splitlines()
AS_SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "case and spaces": CLEAN.replace(LINES[0], "Episode , T, Y 1,Y_2, U1 ,COST"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "Test rig; run 4, März\n\n" + CLEAN,
    "units": "\n".join([LINES[0], ",s,m,m/s,%,", *LINES[1:]]),
    "extra columns": "\n".join(f"note{i},{line},{i}" for i, line in enumerate(LINES)),
    "trailing separators": LINES[0] + "\n" + ",\n".join(LINES[1:]),
    "time from 1": "\n".join([LINES[0], *(f"{line[0]},{int(line[2]) + 1}{line[3:]}" for line in LINES[1:])]),
    "rows in another order": "\n".join([LINES[0], *LINES[:0:-1]]),
    "columns in another order": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "no time": "\n".join(line.split(",")[0] + "," + line.split(",", 2)[2] for line in LINES),
    "no episode": "\n".join(line.split(",", 1)[1] for line in LINES),
    "header written again": "\n".join([*LINES[:4], LINES[0], *LINES[4:]]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_csv_log_as_people_save_it_reads_the_same(saved, form):
    expected = [[1.5, 2], [4, 5.5], [7, 8], [10, 11], [13, 14]], [[0.25], [-1], [np.nan], [2], [np.nan]]
    np.testing.assert_equal(
        contents(read_log(saved("log.csv", AS_SAVED[form]))), [*expected, [3, 6, 9, 12, 15.5], [3, 2]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("y2", "y1"), "column y1 more than once"),
        (CLEAN.replace("y2", "y3"), "not an unbroken series"),
        (CLEAN.replace("5.5,-1", "5.5 m,-1"), "Line 3 .* '5.5 m' in the column y2"),
        (CLEAN.replace(".", ","), "Line 2 .* more values than the header"),
        (CLEAN.replace("u1", "valve"), "no header row with .* `inputs`"),
        (CLEAN.replace("0,1,4", "0,0,4"), "Lines 2 and 3 .* same time"),
        ("t,y1,u1\n0,1,1\n1,2,1\n2,1,2\n2.4,1,1\n3.4,1,2\n", "uneven: usually 1, but 0.4 before line 5"),
        ('t,y1,u1\n0,"1,234",1\n1,"2,000",1\n', "thousands separators"),
        (LINES[0], "no rows"),
        ("y1,y2,u1\n1,,1\n2,,1\n", "column y2 is empty"),
    ],
)
def test_an_ambiguous_csv_log_names_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_log(saved("log.csv", text))


@pytest.mark.parametrize("hole", ["", "NaN", "inf"])
def test_an_episode_with_a_missing_value_is_left_out_and_counted(saved, hole):
    log = read_log(saved("log.csv", CLEAN.replace(",5.5,", f",{hole},")))
    assert log.y.tolist() == [[10, 11], [13, 14]]
    assert log.notes == ("Left out 1 of 2 episodes with a missing value; the first is at line 3.",)


def test_a_long_log_with_its_own_names_is_split_at_gaps_and_holes(saved):
    rows = [f"13.02.2026 10:00:{s:02};{'' if s == 40 else s};1,5" for s in range(0, 60, 2) if s != 10]
    path = saved("log.csv", "\n".join(["Time;Level (°C);Valve %", *rows]))
    log = read_log(path, ["level (°c)"], ["Valve %"], steady=True)
    assert (log.lengths.tolist(), log.outputs, log.cost, log.u[0].item()) == ([5, 14, 9], ("Level (°C)",), None, 1.5)
    assert "the first is 4 in place of 2, before line 7" in log.notes[0]


ROWS = "1.5,-2\n3,4.25\n5,6\n7,8\n"
BY_NUMBER = {
    "commas": ROWS,
    "aligned": "   1.5e+00  -2.0\n   3.0e+00   4.25\n   5  6\n   7  8\n",
    "tabs, also at the end": ROWS.replace(",", "\t  ").replace("\n", "\t\r\n"),
    "decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "comments": "% run 1 2\n% 3 4\n\n" + ROWS,
    "a header": "valve,level\n" + ROWS,
    "a header and units": "Rig 4\nvalve,level\n%,m\n" + ROWS,
    "numbers for names": "1,2\n" + ROWS,
    "a column of text": ROWS.replace("\n", ",ok\n"),
    "a sample time": "u,y,Ts\n" + ROWS.replace("\n", ",4\n", 1),
    "a sample time in every row, and a clock": "u,y,Ts,time\n1.5,-2,4,0\n3,4.25,4,4\n5,6,4,8\n7,8,4,12\n",
}


def check_rows(log):
    np.testing.assert_equal([log.u[:, 0], log.y[:, 0]], [[1.5, 3, 5, np.nan], [-2, 4.25, 6, 8]])


@pytest.mark.parametrize("form", BY_NUMBER)
def test_columns_are_chosen_by_number(saved, form):
    check_rows(read_log(saved("log.dat", BY_NUMBER[form]), outputs=["2"], inputs=["1"]))


def test_the_columns_of_a_mat_file_are_chosen_by_number_or_by_variable(tmp_path):
    matrix, path = np.loadtxt(io.StringIO(ROWS), delimiter=","), tmp_path / "log.mat"
    for variables in ({"data": matrix}, {"data": matrix.T, "Ts": 0.1, "note": "text"}):
        scipy.io.savemat(path, variables)
        check_rows(read_log(path, ["2"], ["1"]))
    with pytest.raises(InputError, match="choose its columns with `outputs`"):
        read_log(path)
    with pytest.raises(InputError, match="no column 3"):
        read_log(path, ["3"], ["1"])
    scipy.io.savemat(path, {"level": matrix[:, 1], "valve": matrix[:, :1]})
    check_rows(read_log(path, ["level"], ["valve"]))


@pytest.mark.parametrize("column", ["0", "3"])
def test_a_column_number_outside_the_file_is_named(saved, column):
    with pytest.raises(InputError, match="counted from 1"):
        read_log(saved("log.txt", ROWS), [column], ["1"])


def test_a_clock_may_jitter_but_a_lost_row_or_another_rate_is_noticed(saved):
    def read(times):
        return read_log(saved("log.csv", "t,y,u\n" + "".join(f"{t},1,2\n" for t in times)), steady=True)

    times = np.arange(400) + np.random.default_rng(0).uniform(-0.15, 0.15, 400)
    times[100] += 0.65
    assert read(times).lengths.tolist() == [400]
    assert read(np.delete(times, 300)).lengths.tolist() == [300, 99]
    with pytest.raises(InputError, match="uneven"):
        read(np.append(times, 400 + 1.3 * np.arange(100)))


@pytest.mark.parametrize(
    ("name", "minus", "encoding"),
    [("level", "−", "utf-8"), ("Temp (°C)", "-", "cp1252"), ("Füllhöhe", "-", "cp1252"), ("温度", "-", "utf-8")],
)
def test_a_few_letters_among_many_numbers_are_decoded_as_they_were_written(saved, name, minus, encoding):
    text = f"u,{name}\n" + "".join(f"{i}.125,{minus}0.{i}5\n" for i in range(30))
    log = read_log(saved("log.csv", text.encode(encoding)), outputs=[name], inputs=["u"])
    assert log.y[:2, 0].tolist() == [-0.05, -0.15]

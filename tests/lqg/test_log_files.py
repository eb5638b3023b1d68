"""Clocks, number formats and file types of logs, and plant files without a time base: cases 79, 80 and 86 to 88."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io

from lqg.files.logs import read_log
from lqg.files.plants import read_plant
from objectives.support.errors import InputError

Y = np.round(np.random.default_rng(0).standard_normal(400), 4)
TABLE = pd.DataFrame({"y": Y, "u": Y[::-1]})
STAMPS = pd.date_range("2025-01-12 22:00", periods=400, freq="7min")
CLOCKS = {
    "ISO dates": {"Date/Time": STAMPS.strftime("%Y-%m-%d %H:%M:%S")},
    "day first": {"Messung": STAMPS.strftime("%d.%m.%Y %H:%M")},
    "month first, twelve hours": {"x": STAMPS.strftime("%m/%d/%Y %I:%M %p")},
    "month names": {"x": STAMPS.strftime("%d %b %Y %H:%M")},
    "date and time": {"Date": STAMPS.strftime("%d/%m/%Y"), "Time": STAMPS.strftime("%H:%M:%S")},
    "time of day over midnight": {"Uhr": STAMPS.strftime("%H:%M")},
    "microseconds": {"TimeUS": 10**9 + 20_000 * np.arange(400)},
    "any name": {"k": 0.25 * np.arange(400)},
    "beside a counter": {"k": 0.25 * np.arange(400), "energy": np.cumsum(Y**2)},
}


def read_saved(path, content, outputs=(), inputs=()):
    path.write_text(content if isinstance(content, str) else content.to_csv(index=False), encoding="utf-8")
    return read_log(path, outputs, inputs, steady=True)


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_clock_is_found_by_its_values_and_orders_the_rows(tmp_path, clock):
    newest_first = TABLE.assign(**CLOCKS[clock])[::-1].drop(index=150).assign(row=range(399))
    log = read_saved(tmp_path / "log.csv", newest_first)
    assert log.y[:, 0].tolist() == np.delete(Y, 150).tolist()
    assert log.lengths.tolist() == [150, 249]


def test_columns_that_are_no_clock_leave_the_order_alone(tmp_path):
    others = {"fuel": 900 - np.cumsum(Y**2), "id": np.random.default_rng(0).permutation(400), "day": STAMPS.date}
    log = read_saved(tmp_path / "log.csv", TABLE.assign(**others))
    assert (log.y[:, 0].tolist(), log.notes) == (Y.tolist(), ())


def test_a_coarse_date_gives_the_direction(tmp_path):
    assert read_saved(tmp_path / "log.csv", TABLE.assign(day=STAMPS.date)[::-1]).y[:, 0].tolist() == Y.tolist()


def test_clocks_that_disagree_are_named(tmp_path):
    with pytest.raises(InputError, match="time columns a, b, which disagree"):
        read_saved(tmp_path / "log.csv", TABLE.assign(a=0.5 * np.arange(400), b=-0.5 * np.arange(400)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y;u\n985;40,5\n1.012;41,5\n", [985, 1012]),
        ("y\tu\n985\t40.5\n1,012\t41.5\n", [985, 1012]),
        ('y,u\n"1,012.5",1\n"1,000,000",2\n', [1012.5, 1e6]),
        ("y;u\n1.012,5;1\n985;2\n", [1012.5, 985]),
        ("y;u\n1 012;1\n1'013;2\n", [1012, 1013]),
        ("y,u\n985,1\n1.012,2\n", [985, 1.012]),
        ("y;u\n1,012;1\n1,004;2\n", [1.012, 1.004]),
        ("y\tu\n1,012\t0,5\n1,004\t2\n", [1.012, 1.004]),
        ("y,u\n1/min,%\n985,1\n1012,2\n", [985, 1012]),
        ("# y u\n985 1\n1012 2\n", [985, 1012]),
    ],
)
def test_numbers_are_read_as_they_were_meant(tmp_path, text, expected):
    assert read_saved(tmp_path / "log.txt", text).y[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\tu\n985\t40\n1,012\t41\n", "Line 3 .* could be 1012 or 1.012"),
        ("y;u\n985;40\n1.012;41\n", "Line 3 .* could be 1012 or 1.012"),
        ("y;u\n1.5;40\n2.5;40\n1,5;41\n", "Line 4 .* '1,5'"),
        (
            "at,y,u\n" + "".join(f"2025-03-{day} 00:00:00,1,2\n" for day in range(11, 30)) + "Total,19,38\n",
            "Line 21 .* 'Total'",
        ),
        ("t y u w\n0 10 20 30\n1    21 31\n2 12 22 32\n", "Line 3 .* 3 values for 4 columns"),
    ],
)
def test_an_ambiguous_number_or_column_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_saved(tmp_path / "log.txt", text)


@pytest.mark.parametrize("lost_characters", [1, 3, 9, 20])
def test_a_last_line_that_is_cut_short_is_left_out(tmp_path, lost_characters):
    text = TABLE.assign(time=STAMPS)[["time", "u", "y"]].to_csv(index=False, float_format="%.4f").rstrip()
    assert len(read_saved(tmp_path / "log.csv", text).y) == 400
    log = read_saved(tmp_path / "log.csv", text[:-lost_characters])
    assert (log.y[:, 0].tolist(), log.notes) == (Y[:-1].tolist(), ("Left out the last line, which is cut short.",))


def test_commas_separate_names_unless_they_are_part_of_one(tmp_path):
    text = "pitch,deg|a|b|elevator,ratio\n1|2|3|4\n5|6|7|8\n"
    log = read_saved(tmp_path / "log.txt", text, ["pitch,deg", "a,b"], ["elevator,ratio"])
    assert (log.outputs, log.y[0].tolist(), log.u[0].tolist()) == (("pitch,deg", "a", "b"), [1, 2, 3], [4])


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_spreadsheets_and_parquet_files_are_read_with_their_clock(tmp_path, suffix):
    table, path = TABLE.set_index(STAMPS.rename("when"))[::-1], tmp_path / f"log{suffix}"
    if suffix == ".parquet":
        table.to_parquet(path)
    else:
        with pd.ExcelWriter(path) as workbook:
            pd.DataFrame(["Rig 4"]).to_excel(workbook, sheet_name="notes")
            table.to_excel(workbook, sheet_name="data", startrow=2)
    assert read_log(path, steady=True).y[:, 0].tolist() == Y.tolist()
    path.write_text("y,u\n1,2\n")
    with pytest.raises(InputError, match="Cannot read"):
        read_log(path)


def test_iddata_experiments_are_episodes_and_other_variables_are_ignored(tmp_path):
    experiments = np.empty((1, 2), object)
    experiments[0] = Y[:100, None], Y[100:, None]
    scipy.io.savemat(path := tmp_path / "log.mat", {"data": {"OutputData": experiments, "InputData": experiments}})
    log = read_log(path)
    assert (log.y[:, 0].tolist(), log.lengths.tolist()) == (Y.tolist(), [100, 300])
    scipy.io.savemat(path, {"level": Y, "valve": Y, "notes": np.array(["a", 1], object), "rig": {"id": 4}})
    assert read_log(path, ["level"], ["valve"]).y[:, 0].tolist() == Y.tolist()


def test_matlab_objects_are_read_or_explained(outside_data):
    directory = outside_data / "logs/faults"
    with pytest.raises(InputError, match="ssdata"):
        read_plant(directory / "ss-object.mat")
    logs = (
        read_log(directory / "iddata.mat"),
        read_log(directory / "log-with-datetime.mat", ["temperature"], ["heater"]),
    )
    assert [(len(log.y), round(log.y[0, 0], 4), log.u[0, 0]) for log in logs] == [(1500, 40.0133, 60)] * 2


@pytest.mark.parametrize(
    ("A", "is_ambiguous"),
    [([[0, 1], [-4, -0.4]], True), ([[0, 1], [0, -3]], True), (-1, True), (-0.5, False), (2, False), (1, False)],
)
def test_a_matrix_that_is_stable_only_in_continuous_time_needs_a_time_base(tmp_path, A, is_ambiguous):
    identity = np.eye(len(np.atleast_2d(A))).tolist()
    (path := tmp_path / "p.json").write_text(json.dumps({"A": A, "B": identity, "C": identity}))
    weights = dict.fromkeys("QRWV", 1)
    assert read_plant(path, True, continuous=False, **weights).A[0].tolist() == np.atleast_2d(A).tolist()
    if is_ambiguous:
        with pytest.raises(InputError, match="stable as a continuous-time matrix"):
            read_plant(path, True, **weights)
    else:
        assert read_plant(path, True, **weights).A[0].tolist() == np.atleast_2d(A).tolist()

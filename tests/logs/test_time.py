"""Stamps are read rightly or refused, and what is printed is on the log's own clock."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from scipy import io

import simkit
from simkit.core.config.timebase import TimeBase
from simkit.logs.recording import read_columns


def stamped(times, **options):
    log = pd.DataFrame({"t": times, "y": 0.1 + np.arange(len(times)) % 5})
    return list(simkit.forecast(log, "y", time="t", agent="persistence", horizon=2, **options)["time"])


@pytest.mark.parametrize("agent", ["auto", {"type": "seasonal_naive", "period": 24}])
@pytest.mark.parametrize(("zone", "end"), [("Europe/London", "2024-03-31"), ("America/New_York", "2024-11-03")])
@pytest.mark.parametrize("form", ["offsets", "zone"])
def test_a_peak_stays_at_its_local_hour_when_the_clock_changes(agent, zone, end, form):
    times = pd.date_range(end=f"{end} 04:00", periods=1000, freq="h", tz=zone)
    load = np.where(times.hour == 8, 180.0, 100.0) + np.random.default_rng(0).normal(size=1000)
    text = times.astype(str) if form == "offsets" else times.strftime("%F %T")
    options = {} if form == "offsets" else {"timezone": zone}
    rows = simkit.forecast(pd.DataFrame({"t": text, "y": load}), "y", time="t", horizon=12, agent=agent, **options)
    assert rows["time"][rows["mean"].idxmax()].startswith(f"{end}T08:00")
    assert rows["mean"].max() > 170


def test_forecasts_are_stamped_on_the_logs_clock(tmp_path):
    paris = pd.date_range("2024-10-25", "2024-10-28 22:00", freq="h", tz="Europe/Paris")
    for times, options in (
        (paris, {}),
        (paris.astype(str), {}),
        (paris.strftime("%F %T"), {"timezone": "Europe/Paris"}),
    ):
        assert stamped(times, **options)[0] == "2024-10-28T23:00:00+01:00"
    assert stamped(paris.strftime("%F %T"))[0] == "2024-10-28T23:00:00"
    assert stamped(paris[:51])[0] == "2024-10-27T02:00:00+01:00"
    assert stamped([f"2024-06-01T{hour}:00-04:00" for hour in range(12, 24)])[0] == "2024-06-02T00:00:00-04:00"
    days = pd.date_range("2024-03-01", "2024-04-10", tz="Europe/Paris")
    assert stamped(days.astype(str))[0] == "2024-04-11T00:00:00+02:00"


@pytest.mark.parametrize(
    ("step", "last", "expected"),
    [
        ("MS", "2019-12-01", ["2020-01-01", "2020-02-01"]),
        ("ME", "2019-12-31", ["2020-01-31", "2020-02-29"]),
        ("QS", "2019-10-01", ["2020-01-01", "2020-04-01"]),
        ("QE", "2019-12-31", ["2020-03-31", "2020-06-30"]),
        ("YS", "2019-01-01", ["2020-01-01", "2021-01-01"]),
        ("28D", "2019-12-01", ["2019-12-29T00:00:00", "2020-01-26T00:00:00"]),
    ],
)
def test_calendar_steps(step, last, expected):
    assert stamped(pd.date_range(end=last, periods=120, freq=step).astype(str)) == expected


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y%m", "%b %Y", "%B %Y", "%Y/%m"])
def test_months_are_read_in_their_usual_spellings(spelling):
    assert stamped(pd.date_range("2018-01", periods=24, freq="MS").strftime(spelling))[0] == "2020-01-01"


HOURS = pd.date_range("2024-01-13", periods=72, freq="h")


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %I:%M:%S %p",
        "%d/%m/%Y %I %p",
        "%Y%m%d %H%M%S",
        "%Y%m%d%H",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d %H",
        "%a %b %d %T %Y",
    ],
)
def test_hours_are_read_in_lower_case_and_without_marks(spelling):
    log = read_columns(pd.DataFrame({"t": HOURS.strftime(spelling).str.lower(), "y": range(72)}), ["y"], ["t"])
    assert list(log.values[:, 0]) == list(range(72))
    assert log.time.stamp(72) == "2024-01-16T00:00:00"


@pytest.mark.parametrize("wrong", ["1970-01-01 00:00:00", "2023-01-21 08:00:00", "2042-01-21 08:00:00"])
def test_a_stray_stamp_is_blamed_on_its_own_line(tmp_path, wrong):
    log = pd.DataFrame({"t": pd.date_range("2024-01-13", periods=400, freq="h").astype(str), "y": 1.5})
    log.loc[200, "t"] = wrong
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(simkit.InputError, match="line 202: t"):
        read_columns(tmp_path / "log.csv", ["y"], ["t"])


def test_workbooks_with_durations_and_merged_dates(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["date", "clock", "elapsed", "y"])
    for k, time in enumerate(HOURS):
        book.active.append([time.date(), time.time(), datetime.timedelta(hours=k), k])
    for day in range(3):
        book.active.merge_cells(f"A{2 + 24 * day}:A{25 + 24 * day}")
    book.save(tmp_path / "log.xlsx")
    for time in ("date", "elapsed"):
        log = read_columns(tmp_path / "log.xlsx", ["y"], [time])
        assert list(log.values[:, 0]) == list(range(72))
        assert log.time.dt == 3600


def test_frames_with_arrow_dates_and_any_index():
    log = pd.DataFrame({"y": range(72)})
    days = pd.date_range("2024-01-13", periods=72)
    arrow_stamps = log.assign(time=pd.array(days, pd.ArrowDtype(pa.timestamp("s"))))
    arrow_dates = log.assign(time=pd.array(days.date, pd.ArrowDtype(pa.date32())))
    by_period = log.set_index(days.to_period("D"))
    by_site = log.set_index(pd.MultiIndex.from_product([["north"], days], names=["site", "time"]))
    for frame in (arrow_stamps, arrow_dates, by_period, by_site):
        assert read_columns(frame, ["y"], ["time"]).time.stamp(72) == "2024-03-25T00:00:00"


def test_durations_are_in_the_readers_units():
    assert [TimeBase(300, timed=True).duration_text(ticks) for ticks in (1, 12, 288, 2016)] == [
        "5 min",
        "1 h",
        "1 day",
        "1 week",
    ]
    assert TimeBase().duration_text(40) == "40 ticks"


def test_matlab_structs_are_named_in_full_or_refused_as_ambiguous(tmp_path):
    values = np.arange(9.0)
    path = tmp_path / "log.mat"
    io.savemat(path, {"raw": {"y": values}, "clean": {"y": -values}})
    with pytest.raises(simkit.InputError, match=r"raw\.y or clean\.y"):
        read_columns(path, ["y"])
    assert read_columns(path, ["clean.y"]).values[-1] == -8
    signals = np.array(
        [(values[:, None], 1, "level"), (-values[:, None], 1, "flow")],
        [(key, "O") for key in ("values", "dimensions", "label")],
    )
    io.savemat(path, {"simout": {"time": values[:, None] / 10, "signals": signals, "blockName": "scope"}})
    log = read_columns(path, ["level", "flow"], ["time"])
    assert log.values[-1].tolist() == [8, -8]
    assert log.time.dt == 0.1


def test_a_matlab_object_does_not_hide_the_vectors(tmp_path):
    def element(kind, data):
        return np.array([kind, len(data)], "<u4").tobytes() + data + bytes(-len(data) % 8)

    flags = [element(6, np.array([kind, 0], "<u4").tobytes()) for kind in (17, 13)]
    inner = flags[1] + element(5, np.ones(2, "<i4").tobytes()) + element(1, b"") + element(6, bytes(4))
    opaque = flags[0] + b"".join(element(1, name) for name in (b"note", b"MCOS", b"string")) + element(14, inner)
    io.savemat(path := tmp_path / "log.mat", {"y": np.arange(9.0)})
    path.write_bytes(path.read_bytes() + element(14, opaque))
    assert read_columns(path, ["y"]).values[-1] == 8


def test_switches_are_ones_and_zeros():
    assert list(read_columns(pd.DataFrame({"u": ["ON", "Off", None, "on"]}), ["u"]).values[[0, 1, 3], 0]) == [1, 0, 1]

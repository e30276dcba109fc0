"""Units are read from the header, a row of units or an option, and never from the values."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import command, first_order

import simkit
from simkit.logs.recording import read_columns
from simkit.logs.units import time_unit_in

ROWS = 200
SECONDS = 5.0 * np.arange(ROWS)
NOON = pd.Timestamp("2024-03-05 12:00")


def frame(name, times):
    return first_order(ROWS).assign(**{name: times})


@pytest.mark.parametrize(
    ("name", "seconds_in_unit"),
    [
        ("Time (min)", 60),
        ("time [ms]", 1e-3),
        ("millis", 1e-3),
        ("Time (h)", 3600),
        ("time_s", 1),
        ("elapsedMs", 1e-3),
        ("t/min", 60),
        ("Time in Hours", 3600),
    ],
)
def test_the_unit_in_a_header_is_read(name, seconds_in_unit):
    time = read_columns(frame(name, SECONDS / seconds_in_unit), ["y"], [name]).time
    assert time.timed
    assert time.dt == pytest.approx(5)
    assert time.stamp(10) == pytest.approx(50 / seconds_in_unit)


@pytest.mark.parametrize("name", ["time", "t", "Time (m)", "time (10 ms)", "hour of day", "sample", "Time (months)"])
def test_a_header_that_states_no_unit_gives_none(name):
    assert time_unit_in(name) is None


def test_the_unit_in_a_row_of_units_is_read(tmp_path):
    header, *rows = frame("t", SECONDS / 60)[["t", "u", "y"]].to_csv(index=False).splitlines()
    (tmp_path / "log.csv").write_text("\n".join([header, "minutes,%,kg/h", *rows]))
    log = simkit.read_log(tmp_path / "log.csv", time="t")
    assert (log.time_unit, log["u"].unit, log["y"].unit) == ("min", "%", "kg/h")
    assert log.times[12] == pd.Timedelta(minutes=1)


@pytest.mark.parametrize(
    ("name", "option", "first", "step"),
    [
        ("epoch_ms", None, 1000 * NOON.timestamp(), 5000),
        ("Unix time", None, NOON.timestamp(), 5),
        ("t", "epoch-ms", 1000 * NOON.timestamp(), 5000),
        ("Excel date", None, 45356.5, 5 / 86400),
        ("t", "excel", 45356.5, 5 / 86400),
    ],
)
def test_numbers_are_dates_where_the_header_or_the_option_says_so(name, option, first, step):
    log = simkit.read_log(frame(name, first + step * np.arange(ROWS)), name, option)
    time = read_columns(log, ["y"]).time
    assert time.dt == 5
    assert time.stamp(12).startswith("2024-03-05T12:01:00")


@pytest.mark.parametrize("times", [1000 * NOON.timestamp() + 1000 * SECONDS, np.arange(ROWS)])
def test_a_column_named_epoch_that_is_not_in_unix_seconds_has_no_unit(times):
    assert simkit.read_log(frame("epoch", times), "epoch").time_unit is None


def test_minutes_and_seconds_are_not_taken_for_hours_and_minutes():
    stamps = [f"{second // 60}:{second % 60:02}" for second in SECONDS.astype(int)]
    assert read_columns(frame("Time (mm:ss)", stamps), ["y"], ["time"]).time.dt == 5


def test_a_step_with_a_unit_needs_the_unit_of_the_times():
    with pytest.raises(simkit.InputError, match="`time_unit`"):
        simkit.forecast(frame("t", SECONDS), "y", time="t", dt="1min")


def test_only_the_command_line_names_flags(tmp_path):
    frame("t", SECONDS).to_csv(tmp_path / "log.csv", index=False)
    refused = command("forecast", tmp_path / "log.csv", "--target", "y", "--time", "t", "--dt", "1min")
    assert refused.returncode == 2
    assert "--time-unit" in refused.stderr


def test_every_tool_gives_the_same_for_a_log_as_for_its_file(tmp_path):
    path = tmp_path / "log.csv"
    frame("t", SECONDS / 60).rename(columns={"y": "A.PV", "u": "A.OP"}).to_csv(path, index=False)
    options = {"time": "t", "time_unit": "min"}
    log = pickle.loads(pickle.dumps(simkit.read_log(path, **options)))
    for tool, key in [(simkit.identify, "paths"), (simkit.changes, "time"), (simkit.compare, "best")]:
        assert tool(log, "A.PV", "A.OP").summary[key] == tool(path, "A.PV", "A.OP", **options).summary[key]
    assert simkit.audit(log).summary["loops"] == simkit.audit(path, **options).summary["loops"]
    assert simkit.forecast(log, "A.PV").equals(simkit.forecast(path, "A.PV", **options))
    assert "--time-unit min" in simkit.changes(log, "A.PV").summary["rerun"]


def test_the_scenario_that_a_result_keeps_reads_the_file_as_the_log_did(tmp_path):
    frame("t", SECONDS / 60).to_csv(tmp_path / "log.csv", index=False)
    log = simkit.read_log(tmp_path / "log.csv", "t", "min")
    scenario = {"environment": {"type": "log", "file": log, "target": "y"}, "agents": {"a": "persistence"}}
    simkit.run(scenario, tmp_path / "result")
    assert simkit.run(tmp_path / "result" / "scenario.yaml").summary["dt"] == 5


def test_an_agent_goes_on_through_a_log_in_hours_that_has_grown():
    log = frame("Time (h)", np.arange(ROWS))
    agent = simkit.compare(log[:150], "y", time="time").agent("persistence")
    assert simkit.forecast(log, agent=agent)["time"].tolist() == [ROWS]


def test_an_agent_that_counts_in_the_logs_numbers_goes_on_doing_so():
    log = frame("Time (min)", SECONDS)
    agent = simkit.compare(log[:150], "y", time="time", time_unit="unknown").agent("persistence")
    del agent.context.log["reading"]["time_unit"]  # as one from a release that read no units
    assert simkit.forecast(log, agent=agent)["time"].tolist() == [5 * ROWS]


def test_a_window_is_in_the_logs_own_numbers():
    log = frame("Time (min)", SECONDS / 60)
    part = simkit.identify(log, "y", "u", time="time", window=[0, 10]).summary
    assert max(stretch["stop"] for stretch in part["stretches"] if stretch["used"]) in (121, ROWS)
    with pytest.raises(simkit.InputError, match="holds none"):
        simkit.identify(log, "y", "u", time="time", window=[100, 200])


@pytest.mark.parametrize("name", ["Time (s x 10)", "Time (ms/10)", "Time (tenths of a second)", "half hour"])
def test_a_multiple_of_a_unit_is_not_that_unit(name):
    assert time_unit_in(name) is None


@pytest.mark.parametrize(
    ("name", "option", "step"),
    [("Time (min)", None, 10), ("Time", "min", 10), ("Time (h:mm)", None, 600), ("Time", None, 600)],
)
def test_a_clock_of_two_parts_is_in_the_unit_that_is_stated(name, option, step):
    log = simkit.read_log(pd.DataFrame({name: ["0:00", "0:10", "0:20"], "y": 1.5}), "Time", option)
    assert log.times.total_seconds().tolist() == [0, step, 2 * step]


def test_a_bare_step_beside_a_unit_is_refused_where_there_are_no_times():
    with pytest.raises(ValueError, match="such as 5min"):
        simkit.identify(first_order(ROWS), "y", "u", dt=5, time_unit="min")

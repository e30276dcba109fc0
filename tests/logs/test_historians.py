"""Exports as plant historians write them."""

import numpy as np
import pandas as pd
import pytest

from simkit.logs import modes
from simkit.logs.log import open_log
from simkit.logs.options import Reading
from simkit.logs.recording import Request, read_columns, record


def recorded(source, request, time=()):
    return record(open_log(source, [], time, Reading()), request)


@pytest.mark.parametrize("columns", [[3, 2], ["pv", "mv"], ["FC1.PV", "FC1.MV"]])
def test_descriptions_and_notes_between_the_names_and_the_data(tmp_path, columns):
    head = [
        "EXPORT\tFC1 Data\tyyyy-MM-dd HH:mm:ss",
        "2\t10\t2024-06-24 00:35:00\t5",
        "tagname\tFC1.MV\tFC1.PV\tFC1.MODE",
        "desc\t阀位\tFeed flow\tAut",
        "most=1.5\tleast=0\tcount=10\tL=24",
    ]
    rows = [f"2024-06-24 00:35:{10 * k:02}\t{k}.5\t{100 + k}\t1" for k in range(5)]
    (tmp_path / "log.txt").write_text("\r\n".join(head + rows), encoding="utf-8")
    log = read_columns(tmp_path / "log.txt", columns, [1])
    assert log.header.names == head[2].split("\t")
    assert (log.time.dt, log.values[-1].tolist()) == (10, [104, 4.5])


def test_a_quoted_name_with_a_line_break(tmp_path):
    (tmp_path / "log.csv").write_text(
        't,"Flow\n(m3/h)","Valve\nopening"\n' + "".join(f"{k},{k + 1},7\n" for k in range(9))
    )
    log = read_columns(tmp_path / "log.csv", ["flow", "Valve opening"], ["t"])
    assert log.values.tolist() == [[k + 1, 7] for k in range(9)]


@pytest.mark.parametrize("step", ["1min", "30min", "1h"])
@pytest.mark.parametrize("layout", ["plain", "newest first", "sorted", "long"])
def test_the_hour_that_repeats_in_autumn_is_never_merged(step, layout):
    local = pd.date_range("2024-10-26 12:00", "2024-10-27 18:00", freq=step, tz="Europe/Paris").tz_localize(None)
    frame = pd.DataFrame({"t": local, "y": np.arange(local.size) * 1.0})
    if layout == "long":
        log = read_columns(frame.melt("t", var_name="tag"), ["y"], ["t"])
    else:
        rows = {"plain": frame, "newest first": frame[::-1], "sorted": frame.sort_values("t", kind="stable")}[layout]
        log = read_columns(rows, ["y"], ["t"])
    assert log.values[:, 0].tolist() == frame.y.tolist()


def test_rows_that_are_written_only_on_a_change_fall_on_their_scan():
    ticks = np.cumsum(np.random.default_rng(0).integers(1, 40, 200))
    log = recorded(pd.DataFrame({"t": 5.0 * ticks, "y": ticks * 1.0}), Request(["y"], on_change=True), ["t"])
    assert log.time.dt == 5
    assert log.values[ticks - ticks[0], 0].tolist() == ticks.tolist()


def test_modes_are_read_by_their_names():
    frame = pd.DataFrame({"mode": ["AUTO", "Cas", "MAN", "OOS"], "pump": ["on", "off"] * 2})
    pump, codes = recorded(frame, Request(["pump"], modes=["mode"])).values.T.tolist()
    assert codes == [modes.AUTOMATIC, modes.AUTOMATIC, modes.MANUAL, modes.OUT_OF_SERVICE]
    assert pump == [1, 0, 1, 0]

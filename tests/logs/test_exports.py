"""Status words, quality columns, modes, clocks and tags, as historians export them."""

import numpy as np
import pandas as pd
import pytest
from support import command

import simkit
from simkit.logs.recording import read_columns
from simkit.logs.tags import mode_of, output_range_of, roles_by_tag

STATES = [
    "Bad Input",
    "I/O Timeout",
    "Shutdown",
    "Pt Created",
    "Intf Shut",
    "Comm Fail",
    "Scan Off",
    "Calc Failed",
    "Over Range",
    "Configure",
    "Stopped",
    "[-11059] No Good Data",
]
ROWS = 300
TIMES = pd.date_range("2024-03-05", periods=ROWS, freq="10s")


def loop(tag, mode="AUTO", seed=0):
    random = np.random.default_rng(seed)
    signals = {"PV": 50 + random.normal(size=ROWS), "SP": 50.0, "OP": 40 + random.normal(size=ROWS), "MODE": mode}
    return pd.DataFrame({f"{tag}.{role}": values for role, values in signals.items()}).round(3).astype(object)


def export(*loops):
    return pd.concat([pd.DataFrame({"time": TIMES}), *loops], axis=1)


def saved(frame, folder, layout="wide"):
    if layout == "long":
        frame = frame.melt("time", var_name="tag")[["tag", "time", "value"]]
    frame.to_csv(folder / "export.csv", index=False)
    return folder / "export.csv"


def by_tag(audit):
    return {entry["tag"]: entry for entry in audit.summary["loops"]}


@pytest.mark.parametrize("layout", ["wide", "long", "no times"])
def test_any_word_among_numbers_is_missing_and_counted(tmp_path, layout):
    frame = export(loop("FIC1"))
    expected = frame["FIC1.PV"].to_numpy(float)
    rows = 10 + 7 * np.arange(len(STATES))
    frame.loc[rows, "FIC1.PV"] = STATES
    expected[rows] = np.nan
    if layout == "no times":
        recording = read_columns(saved(frame.drop(columns="time"), tmp_path), ["FIC1.PV"])
    else:
        recording = read_columns(saved(frame, tmp_path, layout), ["FIC1.PV"], ["time"])
    np.testing.assert_array_equal(recording.values[:, 0], expected)
    assert any(f"a word in {len(STATES)} row(s)" in note for note in recording.notes)


def test_rows_of_words_at_the_start_are_not_taken_for_the_header(tmp_path):
    frame = export(loop("FIC1"))
    frame.iloc[:4, 1:] = "Pt Created"
    assert "error" not in by_tag(simkit.audit(saved(frame, tmp_path)))["FIC1"]


def test_a_column_that_is_mostly_words_is_refused():
    with pytest.raises(simkit.InputError, match=r"row 1: y is 'Scan Off'.*6 of its 10"):
        read_columns(pd.DataFrame({"y": ["Scan Off"] * 6 + ["1.5"] * 4}), ["y"])


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize("word", ["I/O Timeout", "PRD", "AUT IMAN", "Local Override"])
def test_an_unknown_mode_affects_only_its_own_rows(tmp_path, word, layout):
    frame = export(loop("FIC1", mode="MAN"))
    frame.loc[100, "FIC1.MODE"] = word
    path = saved(frame, tmp_path, layout)
    audit = simkit.audit(path)
    assert by_tag(audit)["FIC1"]["manual"] == pytest.approx(1 - 1 / ROWS)
    assert any(word in note for note in audit.summary["data_quality"])
    assert list(simkit.read_log(path, "time")["FIC1.PV"].mode[99:102]) == ["manual", "unknown", "manual"]


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 0), ("Good", "Uncertain"), (0, 0x80310000)])
@pytest.mark.parametrize("layout", ["named", "beside", "whole row", "long"])
def test_a_value_of_bad_quality_is_missing(tmp_path, good, bad, layout):
    is_bad = np.arange(ROWS) % 20 == 3
    frame = pd.DataFrame({"time": TIMES, "y": np.where(is_bad, 0.0, 5.5), "y.Quality": np.where(is_bad, bad, good)})
    frame = frame.assign(u=1.5, **{"u.Quality": good})
    if layout == "beside":
        frame.columns = ["time", "y", "Quality", "u", "Quality"]
    elif layout == "whole row":
        frame = frame[["time", "y", "u", "y.Quality"]].rename(columns={"y.Quality": "Quality"})
    elif layout == "long":
        parts = [frame[["time", tag, f"{tag}.Quality"]].assign(tag=tag) for tag in "yu"]
        frame = pd.concat([part.set_axis(["time", "value", "quality", "tag"], axis=1) for part in parts])
    values = read_columns(saved(frame, tmp_path), ["y", "u"], ["time"]).values
    np.testing.assert_array_equal(np.isnan(values[:, 0]), is_bad)
    assert np.isnan(values[:, 1]).any() == (layout == "whole row")
    assert (simkit.read_log(tmp_path / "export.csv", "time")["y"].quality == "bad").sum() == is_bad.sum()


@pytest.mark.parametrize("other", [["answered", "abandoned"], [0, 1], [190.5, 192.25]])
@pytest.mark.parametrize("name", ["status", "quality"])
def test_a_column_that_holds_no_verdicts_removes_nothing(name, other):
    frame = pd.DataFrame({"y": np.arange(20.0), name: other * 10})
    assert not np.isnan(read_columns(frame, ["y"]).values).any()


@pytest.mark.parametrize("names", [["Time"] * 3, ["Time", "Time.1", "Time.2"], ["PV time", "SP time", "OP time"]])
@pytest.mark.parametrize("dated", [True, False])
def test_each_tag_is_read_against_its_own_times(tmp_path, names, dated):
    ticks = {"PV": np.arange(ROWS), "SP": np.array([0, 120]), "OP": np.arange(30, ROWS, 2)}
    parts = []
    for name, (tag, own_ticks) in zip(names, ticks.items()):
        parts.append(pd.DataFrame({name: TIMES[own_ticks] if dated else 10.0 * own_ticks, tag: own_ticks + 0.5}))
    recording = read_columns(saved(pd.concat(parts, axis=1), tmp_path), list(ticks), [names[0]])
    for values, own_ticks in zip(recording.values.T, ticks.values()):
        np.testing.assert_array_equal(np.flatnonzero(~np.isnan(values)), own_ticks)
        np.testing.assert_array_equal(values[own_ticks], own_ticks + 0.5)


def test_a_temperature_named_t_is_no_clock():
    frame = pd.DataFrame({"t": np.arange(30), "T1": 20.0 + np.arange(30) % 3, "y": np.arange(30.0)})
    assert read_columns(frame, ["y"], ["t"]).values[:, 0].tolist() == list(range(30))


@pytest.mark.parametrize(
    "names",
    [
        ["FIC101.PV", "FIC101.SP", "FIC101.CV", "FIC101.MODE"],
        ["FIC101.PV", "FIC101.SP", "FIC101.CVEU", "FIC101.MD"],
        ["FIC101.DACA.PV", "FIC101.PIDA.SP", "FIC101.PIDA.OP", "FIC101.PIDA.MODE"],
        ["FIC101|PV", "FIC101|SP", "FIC101|OP", "FIC101|MODE"],
        ["FIC101PV", "FIC101SP", "FIC101OP", "FIC101MODE"],
        ["FIC101/PV.CV", "FIC101/SP.CV", "FIC101/OUT.CV", "FIC101/MODE.CV"],
    ],
)
def test_one_piece_of_code_finds_the_tags(names):
    assert roles_by_tag(names) == {"FIC101": dict(zip(["pv", "sp", "op", "mode"], names))}
    assert mode_of(names[2], names) == names[3]
    frame = loop("x", mode="MAN").set_axis(names, axis=1).assign(t_stamp=10.0 * np.arange(ROWS))
    entry = by_tag(simkit.audit(frame, time_unit="s"))["FIC101"]
    assert (entry["finding"], entry["dt"]) == ("manual", 10)


def test_signals_of_one_area_are_not_joined_into_a_loop():
    assert len(roles_by_tag(["Unit10.Temp.PV", "Unit10.Flow.OP"])) == 2


@pytest.mark.parametrize(
    ("name", "unit", "is_percent"),
    [
        ("FIC101.OP", None, True),
        ("TIC7.MV", None, True),
        ("FIC101_OUT", None, True),
        ("heater", "%", True),
        ("FIC101.OP (mA)", "mA", False),
        ("pwm_out", None, False),
        ("output", None, False),
        ("FIC101.CVEU", None, False),
    ],
)
def test_only_a_unit_or_an_ending_says_per_cent(name, unit, is_percent):
    assert (output_range_of(name, unit) == (0, 100)) == is_percent


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize("fault", ["Scan Off", "1.2.3"])
def test_a_tag_that_cannot_be_read_stops_no_other(tmp_path, layout, fault):
    frame = export(loop("FIC1"), loop("FIC2", seed=1))
    frame.loc[50:, "FIC1.PV"] = fault
    loops = by_tag(simkit.audit(saved(frame, tmp_path, layout)))
    assert fault in loops["FIC1"]["error"]
    assert "error" not in loops["FIC2"]


def test_a_bad_time_in_one_tags_rows_stops_no_other(tmp_path):
    rows = export(loop("FIC1"), loop("FIC2", seed=1)).melt("time", var_name="tag").astype(str)
    rows.loc[200, "time"] = "2024-13-45 00:00:00"
    loops = by_tag(simkit.audit(saved(rows, tmp_path)))
    assert "line 202" in loops["FIC1"]["error"]
    assert "error" not in loops["FIC2"]


def test_an_audit_that_could_read_no_loop_says_so_and_fails(tmp_path):
    frame = export(loop("FIC1"), loop("FIC2")).assign(**{"FIC1.PV": "Scan Off", "FIC2.PV": "Scan Off"})
    done = command("audit", saved(frame, tmp_path), "--out", tmp_path / "audit")
    assert done.returncode == 2
    assert "No loop could be read" in done.stderr


def test_a_long_export_keeps_a_mode_that_is_its_first_row(tmp_path):
    times = pd.date_range("2024-03-14", periods=20, freq="5s")
    lines = ["Tag,Time,Value,Quality", f"TIC1.MODE,{times[0]},MAN,Good"]
    lines += [f"TIC1.PV,{time},{row}.5,Good" for row, time in enumerate(times)]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    assert set(simkit.read_log(tmp_path / "log.csv", "Time")["TIC1.PV"].mode) == {"manual"}


def missing_rows(log, name):
    return np.flatnonzero(np.isnan(log[name].values)).tolist()


@pytest.mark.parametrize(
    "header",
    ["t,PV,Quality_PV,OP,Quality_OP", "t,PV,Quality (PV),OP,Quality (OP)", "t,Quality,PV,Quality,OP"],
)
def test_a_quality_finds_its_signal_when_the_word_or_the_column_comes_first(tmp_path, header):
    lines = [header]
    for row in range(9):
        pairs = [[f"{row}.5", "Bad" if row == bad else "Good"] for bad in (2, 4)]
        cells = [cell for pair in pairs for cell in (pair[::-1] if header.startswith("t,Q") else pair)]
        lines.append(",".join([str(row), *cells]))
    (tmp_path / "log.csv").write_text("\n".join(lines))
    log = simkit.read_log(tmp_path / "log.csv", "t")
    assert missing_rows(log, "PV") == [2]
    assert missing_rows(log, "OP") == [4]


@pytest.mark.parametrize(
    ("name", "usual", "other", "missing"),
    [("status", 1, -1, []), ("status", "Running", "Bad sensor", [1]), ("quality", "OK", "FAULT", [1])],
)
def test_only_a_verdict_makes_a_row_missing(name, usual, other, missing):
    frame = pd.DataFrame({"y": [1.5, 2.5, 3.5], name: [usual, other, usual]})
    assert missing_rows(simkit.read_log(frame), "y") == missing


def test_a_tag_whose_quality_is_always_0_has_no_readings():
    frame = pd.DataFrame({"t": [0, 0, 1, 1], "tag": ["live", "dead"] * 2, "value": [1.5, 0] * 2})
    log = simkit.read_log(frame.assign(quality=[192, 0] * 2), "t")
    assert missing_rows(log, "live") == []
    assert missing_rows(log, "dead") == [0, 1]


def test_times_that_are_named_after_their_tags_are_each_tags_own():
    frame = pd.DataFrame({"t_pv": [0, 1, 2], "pv": 1.5, "t_op": [5, 6, 7], "op": 2.5})
    assert simkit.read_log(frame, "t_pv")["op"].times.tolist() == [5, 6, 7]


def test_a_cv_beside_an_op_is_not_the_output():
    assert roles_by_tag(["FIC101.PV", "FIC101.CV", "FIC101.OP"])["FIC101"]["op"] == "FIC101.OP"


def test_the_word_value_may_follow_a_tag():
    assert roles_by_tag(["FIC101.PV Value", "FIC101.OP Value"])["FIC101"].keys() == {"pv", "op"}


@pytest.mark.parametrize("name", ["PWM01_out", "TC01_mV", "pwm/out"])
def test_an_ending_says_per_cent_only_after_a_point_or_a_controllers_tag(name):
    assert output_range_of(name, None) is None


def test_a_step_during_an_outage_of_the_input_does_not_spoil_the_gain():
    steps = np.repeat([40.0, 50, 38, 55, 45, 35], 100)
    level = np.full(steps.size, 80.0)
    for row in range(1, steps.size):
        level[row] = 0.92 * level[row - 1] + 0.08 * 2 * steps[row - 1]
    noise = np.random.default_rng(0).normal(0, 0.3, steps.size)
    frame = pd.DataFrame({"y": level + noise, "u": steps.astype(object)})
    frame.loc[190:260, "u"] = "Comm Fail"
    assert simkit.identify(frame, "y", "u").to_control().dcgain() == pytest.approx(2, rel=0.03)

"""Logs as people have them: the same numbers, or a message that names the cause."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io

from simkit import InputError
from simkit.logs.options import Reading
from simkit.logs.recording import read_columns

VALUES = np.round(np.random.default_rng(0).normal(1000, 900, (40, 2)), 2)
VALUES[5, 0] = np.nan
TIMES = pd.date_range("2024-01-11 06:00", periods=40, freq="6h")
FRAME = pd.DataFrame({"Time": TIMES, "Level": VALUES[:, 0], "Flow": VALUES[:, 1]})
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read_text(text, columns=("level", "flow"), time=("time",), dt=None, **reading):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_columns(tmp_path / "log.csv", columns, time, Reading(**reading), dt)

    return read_text


def lines(*parts):
    return "\n".join(parts) + "\n"


SPELLINGS = {
    "clean": CLEAN,
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t", decimal=",", na_rep="#N/A"),
    "bars and padding": CLEAN.replace(",", " | "),
    "spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NaN", date_format="%Y-%m-%dT%H:%M").replace(" ", "   "),
    "quoted commas": FRAME.to_csv(index=False, decimal=",", quoting=1),
    "thousands": FRAME.to_csv(index=False, float_format=lambda value: f"{value:,.2f}"),
    "german thousands": FRAME.to_csv(
        index=False, sep=";", float_format=lambda value: f"{value:_.2f}".replace(".", ",").replace("_", ".")
    ),
    "exponents": FRAME.to_csv(index=False, float_format="%+.7E").replace("E", "D"),
    "unicode minus": FRAME.to_csv(index=False, float_format=lambda value: str(value).replace("-", "−")),
    "title and units": lines('Plant 7, "north', "Exported,2024-02-01,by SCADA", "", HEADER.upper(), "-,m,l/s", *ROWS),
    "units in names": lines("# time,level [m],flow (l/s)", *ROWS),
    "empty rows and columns": lines(*(f",{row},," for row in [HEADER, ",,", *ROWS[:9], "", ",,", *ROWS[9:], ",,"])),
    "notes": lines("sep=,", HEADER, *ROWS[:9], "# pump restarted", HEADER, *ROWS[9:], "", "Total,1,2", "End of export"),
    "reversed and repeated": lines(HEADER, *ROWS[::-1], ROWS[3]),
    **{
        spelling: FRAME.to_csv(index=False, date_format=spelling)
        for spelling in (
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H.%M.%S",
            "%Y/%m/%d %H:%M:%S",
            "%d-%b-%Y %H:%M",
            "%B %d, %Y %H:%M",
            "%Y%m%d%H%M",
            "%Y-%m-%dT%H:%M:%SZ",
        )
    },
    "date and clock": lines("Date;Time;Level;Flow", *(row.replace(",", ";").replace(" ", ";") for row in ROWS)),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_log(read, text):
    log = read(text)
    np.testing.assert_allclose(log.values, VALUES, rtol=1e-12)
    assert (log.time.dt, log.time.origin) == (21_600, TIMES[0].timestamp())


def test_every_format_gives_the_same_log(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False)
    FRAME.set_index("Time").to_parquet(tmp_path / "log.parquet")
    arrays = {"Time": np.arange(40) * 21_600, "Level": VALUES[:, 0], "Flow": VALUES[:, 1], "gain": 3}
    io.savemat(tmp_path / "log.mat", {"run": arrays})
    np.savez(tmp_path / "log.npz", **arrays)
    for source in [FRAME, FRAME.astype(str), *tmp_path.iterdir()]:
        log = read_columns(source, ["level", "flow"], ["time"])
        np.testing.assert_array_equal(log.values, VALUES)
        assert log.time.dt == 21_600


def test_a_file_without_a_header_keeps_its_first_row(read):
    log = read("  1\t 2.5e+000\t\n  2\t 3.5e+000\t\n  3\t 4.5e+000\t\n>> >> \n No flops.\n", [2, "c1"], [])
    assert log.names == ["c2", "c1"]
    assert log.values.tolist() == [[2.5, 1], [3.5, 2], [4.5, 3]]


def test_an_instrument_header_is_skipped(read):
    header = [
        "Logger 3000\t",
        "Samples\t3\t3\t",
        "X0\t0,0\t0,0\t",
        "Delta_X\t1,0E-3\t1,0E-3\t",
        "***End***\t\t\t",
        "X\tA\tB\tComment",
    ]
    log = read(lines(*header, "\t0,5\t1,25", "\t0,75\t1,5\tOK", "\t1,0\t1,75"), [2, 3], [])
    assert log.names == ["A", "B"]
    assert log.values.tolist() == [[0.5, 1.25], [0.75, 1.5], [1, 1.75]]


def test_one_column_keeps_its_gaps_and_its_decimal_commas(read):
    np.testing.assert_array_equal(read("y\n1,5\n\n2,5\n3\n\n", ["y"], []).values[:, 0], [1.5, np.nan, 2.5, 3])


def test_sentinels_are_missing_when_named_and_pointed_out_when_not(read):
    text = lines("y;u", "1,5;2", "-200,0;Comm fail", "2,5;3", "2;3", "1;2")
    assert np.isnan(read(text, ["y", "u"], [], missing=[-200, "comm fail"]).values[1]).all()
    assert any("-200" in note and "`missing`" in note for note in read(text, ["y"], []).notes)


@pytest.mark.parametrize(
    ("text", "cause", "cure", "first"),
    [
        ('time,level,flow\n1,"1,234",1\n2,"2,345",1\n', "line 2: level is '1,234'.*`decimal`", {"decimal": "."}, 1234),
        ("time,level,flow\n01/02/2024,1,1\n01/03/2024,1,1\n", "line 2.*`date_order`", {"date_order": "mdy"}, 1),
        (
            "time,level °C,level,flow\n1,2,3,4\n2,2,3,4\n".encode("cp1252"),
            "not utf-8.*`encoding`",
            {"encoding": "cp1252"},
            3,
        ),
        (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}, VALUES[0, 0]),
        (
            lines(HEADER, *(f"{time},7,1" for time in (0, 0.3, 1.2, 1.5, 1.9, 2.8, 3.8, 7.9, 9.7))),
            "not evenly.*`dt`",
            {"dt": 1},
            7,
        ),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, cause, cure, first):
    with pytest.raises(InputError, match=cause):
        read(text)
    assert read(text, **cure).values[0, 0] == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (HEADER + "\n", "no row of numbers"),
        (CLEAN.replace("Level", "Levle"), "no column level; did you mean Levle"),
        (CLEAN.replace("Flow", "level"), "no column flow|both named"),
        (lines(HEADER, *ROWS[:20], "2024-01-16 06:00:00,12..5,1"), "line 22: Level"),
        (lines(HEADER, *ROWS[:20], "2024-01-16 06:00:00,1,5,2"), "line 22 has 4 values"),
        (lines(HEADER, *ROWS[:20], '2024-01-16 06:00:00,"1,2', *ROWS[21:]), "quote"),
        (lines(HEADER, *ROWS[:20], "2024-13-45 06:00:00,1,2"), "line 22: Time"),
        (lines(HEADER, *ROWS, "1924-01-16 06:00:00,1,2"), "leaves a gap"),
        (lines("time level flow", "1 2 3", "2 2 3", "3 2 3", "4 3", "5 2 3"), "line 5 has 2 values"),
    ],
)
def test_what_is_wrong_is_refused_with_its_place(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_pickle_is_never_opened(tmp_path):
    np.savez(tmp_path / "log.npz", y=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="cannot be read"):
        read_columns(tmp_path / "log.npz", ["y"])


def on_grid(times, **reading):
    return read_columns(pd.DataFrame({"t": times, "y": np.arange(len(times))}), ["y"], ["t"], Reading(**reading))


def test_a_fine_regular_grid_is_regular():
    log = on_grid(np.arange(3, 5003) * 2e-6)
    assert log.time.dt == 2e-6
    assert not np.isnan(log.values).any()


@given(st.integers(0, 10**6), st.floats(0, 0.12), st.floats(0, 0.4))
def test_jitter_is_absorbed_and_gaps_stay_gaps(seed, jitter, loss):
    random = np.random.default_rng(seed)
    ticks = np.flatnonzero(random.random(400) >= loss)
    values = on_grid(1.7e9 + 10 * (ticks + random.uniform(-jitter, jitter, ticks.size))).values[:, 0]
    np.testing.assert_array_equal(np.flatnonzero(~np.isnan(values)), ticks - ticks[0])


def test_nights_and_weekends_are_missing():
    hours = pd.date_range("2024-01-01", periods=24 * 14, freq="h")
    weekdays = hours[hours.day_of_week < 5]
    log = on_grid(weekdays[(weekdays.hour >= 9) & (weekdays.hour < 17)])
    assert log.time.dt == 3600
    assert len(log.values) == 11 * 24 + 8
    assert any("gap" in note for note in log.notes)


@pytest.mark.parametrize("step", ["10min", "1h"])
@pytest.mark.parametrize(
    ("day", "reading"),
    [("2024-10-26", {}), ("2024-10-26", {"timezone": "Europe/Paris"}), ("2024-03-30", {"timezone": "Europe/Paris"})],
)
def test_daylight_saving_loses_no_row(step, day, reading):
    times = pd.date_range(day, periods=300, freq=step, tz="Europe/Paris")
    for stamps in (times.tz_localize(None).astype(str), times.astype(str)):
        np.testing.assert_array_equal(on_grid(stamps, **reading).values[:, 0], np.arange(300))


def test_times_of_day_run_past_midnight():
    assert len(on_grid(["23:59:58", "23:59:59", "00:00:00", "00:00:02"]).values) == 5


@settings(max_examples=300)
@given(
    st.sampled_from(list(SPELLINGS.values())),
    st.lists(
        st.tuples(st.integers(0, 1500), st.integers(0, 30), st.text('019,.;:"\t\n -/eET#\0é', max_size=6)), max_size=4
    ),
)
def test_a_damaged_log_is_read_or_refused_and_never_crashes(tmp_path_factory, text, edits):
    for place, length, inserted in edits:
        text = text[:place] + inserted + text[place + length :]
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(text, encoding="utf-8")
    with contextlib.suppress(InputError):
        assert read_columns(path, ["level", "flow"], ["time"]).values.shape[1] == 2

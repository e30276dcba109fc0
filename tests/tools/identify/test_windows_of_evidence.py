"""`identify` finds the evidence in a log, and claims no more than that holds."""

import family
import long_logs
import numpy as np
import pandas as pd
import pytest
import untidy
from logs_of_loops import FLOW, LAG, LEVEL, loop_log, path_of, summary_of, words_of
from scipy import signal
from support import mostly_slow

import simkit
from simkit.tools.identify.plant import read_plant_model
from simkit.tools.identify.records import Record
from simkit.tools.identify.windows import WindowEstimates, informative_windows


def open_loop_log(plant, inputs, noise, seed=0):
    response = signal.lfilter(*untidy.sampled(plant), inputs - inputs[0])
    return pd.DataFrame(
        {"u": inputs, "y": 20 + response + noise * np.random.default_rng(seed).normal(size=inputs.size)}
    )


def record_with_moves(sizes_by_row, rows=20_000):
    moves = np.zeros(rows)
    moves[list(sizes_by_row)] = list(sizes_by_row.values())
    return Record(
        output=np.zeros(rows),
        inputs=np.zeros((1, rows)),
        outside=moves.cumsum()[None],
        ticks=np.arange(rows),
        starts=np.array([0, rows]),
        signs=np.ones(1),
    )


def test_a_window_reaches_from_before_each_move_until_it_has_settled():
    windows = informative_windows(record_with_moves({3000: 1, 9000: -2, 15_000: 1e-3}), time_scale=50)
    assert windows == [slice(2900, 3450), slice(8900, 9450)]


def test_the_largest_moves_are_kept_when_there_are_too_many():
    windows = informative_windows(record_with_moves({3000: 1, 9000: -2, 15_000: 3}), time_scale=50, most_rows=1100)
    assert windows == [slice(8900, 9450), slice(14_900, 15_450)]


def test_windows_are_pooled_by_their_inverse_variances_and_doubted_if_they_disagree():
    agreeing = WindowEstimates([], np.array([1.0, 1.1]), np.array([0.1, 0.2]))
    assert agreeing.pooled == pytest.approx(1.02)
    assert agreeing.pooled_error == pytest.approx(125**-0.5)
    assert agreeing.proven_range == (1, 1)
    disagreeing = WindowEstimates([], np.array([0.5, 1.5]), np.array([0.01, 0.01]))
    assert disagreeing.pooled_error == pytest.approx(0.5)
    assert disagreeing.proven_range == pytest.approx((0.5, 1.5), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_whole_day_tells_more_than_its_first_hours(seed):
    day = loop_log(LAG, (1, 40), 2 * (np.arange(86_400) // 3000 % 2), drift=0.04, seed=seed)
    first_hours = path_of(day[:12_000])["gain"]
    whole = path_of(day)["gain"]
    assert whole["low"] < 1 < whole["high"]
    assert whole["high"] - whole["low"] < (first_hours["high"] - first_hours["low"]) / 1.5


def test_eight_steps_in_three_days_are_found_and_shown_close_up():
    temperature = family.Drawn("two lags", 30, 1.5, [1.5], [120, 34, 1], 6)
    steps = [1500, 4000, 7700, 9000, 14_000, 18_500, 21_000, 25_000]
    setpoint = 2 * (np.searchsorted(steps, np.arange(25_920), "right") % 2)
    fit = simkit.identify(loop_log(temperature, (0.8, 34), setpoint, drift=0.04, noise=0.05), "y", "u", "r", dt=10)
    assert fit.summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(1.5, rel=0.2)
    spans = fit.summary["models"]["y"]["fitted_spans"]
    assert [span["start"] < step < span["stop"] for span, step in zip(spans, steps, strict=True)] == [True] * 8
    assert np.ptp(fit.plot("evidence")[0].get_xlim()) < 1000


def test_a_window_that_an_upset_struck_counts_for_little():
    rows = np.arange(12_000)
    drift = np.where((rows > 3900) & (rows < 4400), 0.5, 0.01)
    log = loop_log(FLOW, (0.3, 10), 2 * (rows // 2000 % 2), drift=drift, noise=0.05)
    gain = path_of(log)["gain"]
    assert 1 < gain["low"] < 2 < gain["high"] < 3


@pytest.mark.parametrize("seed", mostly_slow(range(100, 104), quick=1))
def test_more_of_the_same_log_never_spoils_the_answer(seed):
    plant, log = long_logs.draw(seed, steps=16, rest=25)
    widths = []
    for share in (4, 1):
        path = path_of(log[: len(log) // share])
        assert path["determined"]
        assert path["gain"]["mean"] == pytest.approx(plant.reported_gain(), rel=0.3)
        widths.append(path["gain"]["high"] - path["gain"]["low"])
    assert widths[1] < 1.1 * widths[0]


def rounded_to_the_noise(log):
    step = log.y.diff().std() / 2
    return log.assign(y=(log.y / step).round() * step, u=log.u.round(2))


# Each gives the log, and the factors by which it multiplies the gain and the times.
HARMLESS = {
    "cut": lambda log: (log[7:-11], 1, 1),
    "rounded": lambda log: (rounded_to_the_noise(log), 1, 1),
    "gap": lambda log: (log.drop(range(len(log) // 2, len(log) // 2 + 200)), 1, 1),
    "every other row": lambda log: (log[::2], 1, 1),
    "other units": lambda log: (
        log.assign(y=1e3 * log.y - 7, r=1e3 * log.r - 7, u=log.u / 100, t=log.t / 60),
        1e5,
        1 / 60,
    ),
}


@pytest.mark.parametrize("seed", mostly_slow(range(200, 204), quick=1))
def test_the_way_that_a_log_is_kept_changes_no_clear_finding(seed):
    plant, log = long_logs.draw(seed, steps=10, rest=8)
    log = log.assign(t=np.arange(len(log), dtype=float))
    original = path_of(log, time="t")
    assert original["determined"]
    for name, change in HARMLESS.items():
        changed, gain_factor, time_factor = change(log)
        path = path_of(changed, time="t")
        assert path["determined"], name
        assert path["integrating"] == original["integrating"], name
        if plant.kind == "integrating":
            gain_factor /= time_factor
        assert path["gain"]["mean"] == pytest.approx(gain_factor * original["gain"]["mean"], rel=0.15), name


@pytest.mark.parametrize("row", [1, 3])
@pytest.mark.parametrize("plant", [LAG, LEVEL], ids=["lag", "level"])
def test_one_step_as_the_log_begins_gives_the_model(plant, row):
    log = open_loop_log(plant, np.repeat([40.0, 52.0], [row, 600 - row]), noise=0.05)
    assert path_of(log)["gain"]["mean"] == pytest.approx(plant.numerator[0], rel=0.03)


def test_a_log_that_begins_in_a_transient_is_not_taken_to_begin_at_rest():
    log = open_loop_log(LAG, np.repeat([0.0, 10, 11, 16, 8], [1, 22, 300, 300, 300]), noise=0.02)[20:]
    gain = path_of(log)["gain"]
    assert 0.97 < gain["low"] < gain["high"] < 1.03


@pytest.mark.parametrize("gap_start", [200, 330])
def test_a_gap_in_the_log_of_a_level_leaves_the_model(gap_start):
    log = loop_log(LEVEL, (2, 120), np.zeros(900), by_hand=np.repeat([0, 2, -2], 300)).drop(columns="r")
    log = log.assign(t=np.arange(900.0)).drop(range(gap_start, gap_start + 200))
    assert path_of(log, time="t")["gain"]["mean"] == pytest.approx(0.02, rel=0.1)


def test_one_pulse_of_heat_and_the_cooling_give_a_model_that_runs_true():
    hot_end = family.Drawn("three lags", 570, 428.0, [428.0], np.poly([-1 / 570, -1 / 40, -1 / 30]) * 684_000, 8)
    pulse = np.zeros(2124)
    pulse[1:370] = 1
    log = open_loop_log(hot_end, pulse, noise=0.05)
    log["y"] = (4 * log.y).round() / 4
    fit = simkit.identify(log, "y", "u")
    assert fit.summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(428, rel=0.03)
    assert np.sqrt(np.mean((fit.simulate(log).y - log.y) ** 2)) < 1


def resonator(period, damping):
    frequency = 2 * np.pi / period
    return family.Drawn("ringing", period, 1.0, [1.0], [frequency**-2, 2 * damping / frequency, 1], 0)


@pytest.mark.parametrize(("period", "damping"), [(9, 0.047), pytest.param(30, 0.005, marks=pytest.mark.slow)])
def test_a_resonator_gets_a_resonant_model_and_only_settings_that_hold_it(period, damping):
    plant = resonator(period, damping)
    summary = summary_of(open_loop_log(plant, np.random.default_rng(1).normal(size=1500), noise=0.05))
    path = summary["paths"]["y"]["u"]
    assert path["period"]["mean"] == pytest.approx(period, rel=0.01)
    assert path["damping"]["mean"] == pytest.approx(damping, rel=0.1)
    assert not path["faster_than_log"]
    z = np.exp(1j * np.linspace(1e-4, np.pi, 200_000))
    numerator, denominator = untidy.sampled(plant)
    response = np.polyval(numerator, z) / np.polyval(denominator, z)
    pi = summary["tuning"]["pi"]
    controller = pi["gain"] * (1 + 1 / pi["integral_time"] / (z - 1))
    sensitivity = 1 / (1 + response * controller)
    assert np.abs(sensitivity).max() < 1.9


def test_a_resonance_beside_an_integrator_is_found():
    flexible = resonator(12, 0.03)
    drive = flexible._replace(numerator=[0.1], denominator=[*flexible.denominator, 0])
    path = path_of(open_loop_log(drive, np.append(0, np.random.default_rng(1).normal(size=1000)), noise=0.01))
    assert path["integrating"]
    assert path["gain"]["mean"] == pytest.approx(0.1, rel=0.05)
    assert path["period"]["mean"] == pytest.approx(12, rel=0.02)


def test_a_ball_on_a_beam_is_a_double_integrator_and_gets_no_pid(tmp_path):
    random = np.random.default_rng(0)
    position = signal.lfilter(*signal.butter(4, 0.05), random.normal(size=1002))
    angle = (np.diff(position, 2) + 1e-4 * random.normal(size=1000)) / 0.1**2 / 4.3
    log = pd.DataFrame({"u": angle, "y": position[1:-1] + 1e-3 * random.normal(size=1000)})
    fit = simkit.identify(log, "y", "u", dt=0.1, out=tmp_path / "fit")
    path = fit.summary["paths"]["y"]["u"]
    assert path["integrators"] == 2
    assert path["gain"]["mean"] == pytest.approx(4.3, rel=0.05)
    assert "tuning" not in fit.summary
    assert "No PID is given" in words_of(fit.summary)
    numerator, denominator = read_plant_model(tmp_path / "fit").outputs["y"].paths["u"].polynomials()
    assert numerator == pytest.approx([path["gain"]["mean"]])
    assert denominator.tolist() == [1, 0, 0]


@pytest.mark.parametrize(("hold", "grade"), [(25, "fair"), (300, "good")])
def test_the_words_agree_with_the_gains_interval(hold, grade):
    slow = LAG._replace(denominator=[150, 1])
    summary = summary_of(open_loop_log(slow, np.repeat([0.0, 10, 10, 10], hold), noise=0.1))
    gain = summary["paths"]["y"]["u"]["gain"]
    is_narrow = gain["low"] > 0.8 * gain["mean"] and gain["high"] < 1.2 * gain["mean"]
    assert summary["models"]["y"]["grade"] == grade
    assert ("within 20%" in words_of(summary)) == is_narrow


def test_an_integrator_under_a_drifting_load_is_judged_on_its_slope():
    summary = simkit.identify("example:plant", "TIC102.PV", "TIC102.OP", "TIC102.SP").summary
    assert summary["paths"]["TIC102.PV"]["TIC102.OP"]["integrating"]
    assert 1.5 < summary["tuning"]["pi"]["gain"] < 4


@pytest.mark.parametrize("seed", mostly_slow([7110, 7052, 7032, 7101, 7103], quick=2))
def test_steps_by_hand_are_seen_although_the_output_is_logged_coarsely(seed):
    assert untidy.trial(seed)["peak"] < 2


def test_a_log_that_a_sticky_valve_explains_as_well_as_a_long_lag_gets_no_unsafe_settings():
    """The plant is nearly a pure dead time. Settings for the long lag alone make its loop unstable."""
    found = untidy.trial(31162)
    assert "peak" not in found or found["peak"] < 2


def test_settings_hold_a_quick_plant_whose_sticky_valve_looks_like_a_long_lag():
    assert untidy.trial(31482)["peak"] < 2

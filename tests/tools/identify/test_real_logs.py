"""Logs as plants really keep them: under feedback, with sticky valves, compressed, curved and interrupted."""

import json

import family
import numpy as np
import pandas as pd
import pytest
import untidy
from logs_of_loops import loop_log
from scipy import linalg, signal
from support import FIXTURES, command

import simkit
from simkit.core.config.documents import read_document
from simkit.methods.noise import Noise, Whitening
from simkit.methods.process import Process, Section
from simkit.tools.identify.plant import read_plant_model

PLANT = family.Drawn("balanced", 30, 2.0, [2.0], [30, 1], 10)
PI = {"gain": 0.5, "integral_time": 30}


def logged(setpoint=None, by_hand=None, seed=0, drift=0.01, noise=0.1, plant=PLANT, pi=PI, **valve):
    """The loop is in manual where `by_hand` is not NaN. Give that, or the set point, or both."""
    if setpoint is None:
        setpoint = np.zeros(len(by_hand))
    return loop_log(plant, (pi["gain"], pi["integral_time"]), setpoint, by_hand, drift, noise, seed, **valve)


def steps(hold=300, levels=(0, 5, -3, 6, 0, -6, 2, -4, 4, 0)):
    return np.repeat(np.array(levels, float), hold)


def summary_of(log, setpoint=None, **keys):
    return simkit.identify(log, "y", "u", setpoint, **keys).summary


def assert_safe(summary, plant=PLANT, slopes=(1.0,)):
    assert max(untidy.peak(plant, slopes, pid, summary["dt"]) for pid in summary["tuning"].values()) < 2


@pytest.mark.parametrize("named", ["r", None])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_set_point_shows_the_controller_and_not_the_plant(named, sign):
    plant = PLANT._replace(numerator=[2.0 * sign])
    log = logged(np.zeros(3000), drift=0.1, plant=plant, pi={**PI, "gain": 0.5 * sign}).round(1)
    summary = summary_of(log, named)
    assert not summary["paths"]["y"]["u"]["determined"]
    assert "tuning" not in summary
    assert summary["controller"]["gain"] == pytest.approx(0.5 * sign, rel=0.15)
    assert summary["paths"]["y"]["u"]["test"]["hold"] > 3 * 30


def test_a_cycle_at_one_set_point_is_reported_and_gives_no_settings(tmp_path):
    level = family.Drawn("integrating", 30, 1.0, [0.085], [3, 1, 0], 5)
    log = logged(np.zeros(750), noise=0.02, plant=level, pi={"gain": 1.95, "integral_time": 40})
    summary = summary_of(log, "r", out=tmp_path / "fit")
    assert summary["controller"]["gain"] == pytest.approx(1.95, rel=0.02)
    cycles = np.abs(np.fft.rfft(log.y - 50)).argmax()
    assert summary["oscillation"]["y"]["period"] == pytest.approx(750 / cycles, rel=0.1)
    assert "tuning" not in summary
    assert not summary["valves"]
    assert not (tmp_path / "fit" / "control.yaml").exists()


@pytest.mark.parametrize("named", ["r", None])
def test_set_point_steps_tell_the_plant_even_if_they_are_not_named(named):
    summary = summary_of(logged(steps()), named)
    assert summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(2, rel=0.05)
    assert summary["controller"]["integral_time"] == pytest.approx(30, rel=0.1)
    assert summary["feedback"]["y"]["setpoint_implied"] == (named is None)
    assert_safe(summary)


def test_a_set_point_that_barely_moves_is_no_evidence():
    assert "tuning" not in summary_of(logged(steps() / 500, drift=0.1), "r")


@pytest.mark.parametrize("setpoint", [steps(), np.zeros(3000)], ids=["moving", "still"])
def test_a_sticky_valve_is_named_with_its_band(setpoint, tmp_path):
    fit = simkit.identify(logged(setpoint, drift=0.03, band=2.0, slip=0.5), "y", "u", "r")
    assert fit.summary["valves"]["u"]["band"] == pytest.approx(2, rel=0.15)
    assert "Tuning will not cure" in fit.summary["verdict"]
    if setpoint.any():
        valve = fit.as_plant().as_transfer_matrix(fit.model, fit.model.determined(), 1.0).valve[0]
        assert valve.stiction + valve.backlash == fit.summary["valves"]["u"]["band"]


def test_a_valve_that_seldom_slips_is_named_and_gives_no_settings():
    quick = PLANT._replace(denominator=[2, 1], dead_time=0)
    log = logged(steps(250, (0, 2, 1.2)), plant=quick, pi={"gain": 0.1, "integral_time": 4}, band=2.0, slip=0.5)
    summary = summary_of(log, "r")
    assert 1 < summary["valves"]["u"]["band"] < 2.5
    assert "tuning" not in summary


@pytest.mark.parametrize("keeping", ["interpolated", "held", "on a change", "rounded"])
def test_only_real_samples_count(keeping):
    summary = summary_of(untidy.kept(logged(by_hand=steps(), drift=0), keeping, 60, 0.5), time="t")
    path = summary["paths"]["y"]["u"]
    assert path["gain"]["mean"] == pytest.approx(2, rel=0.05)
    assert path["dead_time"]["high"] > 9.5
    assert_safe(summary)


def test_a_plant_that_is_faster_than_its_log():
    quick = PLANT._replace(denominator=[5, 1], dead_time=0)
    summary = summary_of(untidy.kept(logged(by_hand=steps(297), plant=quick), "slowly", 10, 0), time="t")
    assert "faster than the log shows" in summary["verdict"]
    assert summary["paths"]["y"]["u"]["lag"]["low"] == 0
    assert_safe(summary, quick)


def test_eight_inputs():
    random = np.random.default_rng(8)
    gains = [4, -2, 1, 3, -1, 2, -3, 1.5]
    lags = np.geomspace(5, 100, 8)
    output = 0.2 * random.normal(size=3000)
    delays = 7 * random.permutation(8)
    inputs = {}
    for k, (gain, lag, delay) in enumerate(zip(gains, lags, delays)):
        u = np.repeat(random.normal(size=60), random.integers(60, 250, 60))[:3000]
        numerator = [0] * (delay + 1) + [-gain * np.expm1(-1 / lag)]
        output += signal.lfilter(numerator, [1, -np.exp(-1 / lag)], u - u[0])
        inputs[f"u{k}"] = u
    paths = simkit.identify(pd.DataFrame(inputs).assign(y=output), "y", list(inputs)).summary["paths"]["y"]
    assert [path["gain"]["mean"] for path in paths.values()] == pytest.approx(gains, rel=0.1)


def test_a_bend_is_kept_in_the_plant_and_the_settings_hold_where_it_is_steep():
    log = logged(by_hand=4 * steps(), flow=lambda opening: opening / 2 if opening < 0 else 2 * opening)
    fit = simkit.identify(log, "y", "u")
    gains = [point["gain"]["mean"] for point in fit.summary["paths"]["y"]["u"]["gain_by_input"]]
    assert gains[::4] == pytest.approx([1, 4], rel=0.06)
    assert_safe(fit.summary, slopes=(0.5, 2))
    for setpoint, needed_input in ((40, 40), (90, 60)):
        scenario = {
            "environment": fit.as_plant().model_copy(update={"uncertain": False}),
            "steps": 900,
            "replications": 1,
            "setpoint": setpoint,
            "agents": {"pi": {"type": "pid", "gain": 0.2, "integral_time": 30}},
        }
        assert simkit.run(scenario).winner.held[0] == pytest.approx(needed_input, abs=2.5)


def two_heaters_log():
    """The heaters u and v warm each other and lose heat nonlinearly. Their sensors, y and z, lag."""
    u = np.repeat([0, 100, 5, 70], [10, 190, 200, 200])
    v = np.repeat([0, 50, 80, 10], [100, 200, 200, 100])
    powers = np.column_stack([u, v])
    body = np.zeros(2)
    sensor = np.zeros(2)
    temperatures = []
    for power in powers:
        temperatures.append(20 + sensor)
        exchange = 0.2 * (body[::-1] - body)
        body = body + (power * [0.8, 0.45] - body - 0.006 * body**2 + exchange) / 220
        sensor = sensor + (body - sensor) / 18
    readings = temperatures + np.random.default_rng(0).normal(0, 0.1, powers.shape)
    return pd.DataFrame(np.hstack([powers, readings]), columns=["u", "v", "y", "z"])


def test_two_heaters_in_a_short_log_warm_their_own_sensors():
    summary = simkit.identify(two_heaters_log(), ["y", "z"], ["u", "v"]).summary
    assert summary["tuning"]["pi"]["input"] == ["u", "v"]
    for paths in summary["paths"].values():
        for path in paths.values():
            if path["determined"]:
                assert path["gain"]["mean"] > 0


def test_stretches_that_mislead_are_left_out_and_shown():
    by_hand = np.full(3000, np.nan)
    by_hand[2600:] = -50
    log = logged(steps(levels=(0, 5, -3, 150, 0, -6, 2, -4, 4, 0)), by_hand, limits=(-50, 50))
    log.loc[1700:1900, "y"] = log.y[1700]
    log.loc[2620:, "y"] = 0.01 * np.sin(np.arange(380.0) ** 2)
    summary = summary_of(log, "r")
    left_out = {stretch["kind"] for stretch in summary["stretches"] if not stretch["used"]}
    assert left_out >= {"saturated", "frozen", "shutdown"}
    assert summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(2, rel=0.05)


def test_a_mode_column_separates_manual_steps_from_regulation():
    by_hand = np.where(np.arange(3000) < 1500, steps(), np.nan)
    for manual, automatic in (("MAN", "AUTO"), (8, 16)):
        log = logged(by_hand=by_hand).assign(Mode=np.where(np.isnan(by_hand), automatic, manual))
        summary = summary_of(log, "r")
        stretches = [(stretch["kind"], stretch["stop"], stretch["used"]) for stretch in summary["stretches"]]
        assert stretches == [("manual", 1500, True), ("automatic", 3000, False)]
        assert summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(2, rel=0.05)


def test_a_window_a_form_and_limits_can_be_chosen(tmp_path):
    log = logged(by_hand=10 * steps(levels=(-5, 5, -5, 0, 5) * 2))
    log.loc[1500:, "y"] *= 3
    log.assign(t=pd.date_range("2024-01-01", periods=3000, freq="min")).to_csv(tmp_path / "log.csv", index=False)
    options = ["--target", "y", "--inputs", "u", "--time", "t", "--form", "two_lags", "--json", "--out"]
    done = command("identify", tmp_path / "log.csv", "--window", ",2024-01-02 00:59", *options, tmp_path / "a")
    summary = json.loads(done.stdout)
    assert summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(2, rel=0.02)
    assert summary["models"]["y"]["structure"] == "two lags"
    study = read_document(tmp_path / "a" / "control.yaml").content
    assert study["environment"]["limits"] == {"low": [0], "high": [100]}
    assert summary_of(log[:1500], limits=(-5, 105))["limits"]["u"] == {"low": -5, "high": 105, "given": True}
    with pytest.raises(simkit.InputError, match="u goes from 0 to 100"):
        summary_of(log, limits=(0, 1))


def frequency_response(numerator, denominator):
    s = np.array([0.01j, 0.1j, 1j])
    return np.polyval(numerator, s) / np.polyval(denominator, s)


def test_a_stored_model_of_the_first_format_is_the_same_plant():
    folder = FIXTURES / "format2" / "identified"
    model = read_plant_model(folder)
    expected = json.loads((folder / "expected.json").read_text())
    assert model.resting() == pytest.approx(expected["resting"])
    for output, paths in expected["paths"].items():
        for name, stored in paths.items():
            response = frequency_response(*model.determined()[output][name].polynomials())
            assert response == pytest.approx(frequency_response(stored["numerator"], stored["denominator"]))
    assert "valid control study" in simkit.check(folder / "control.yaml")


@pytest.mark.parametrize("seed", range(4))
def test_whitening_gives_the_exact_likelihood_across_gaps(seed):
    random = np.random.default_rng(seed)
    noise = Noise(*random.uniform(0.05, 0.9, 2), 0.0, random.uniform(-0.5, 0.9))
    rows = np.sort(random.choice(60, 30, replace=False))
    values = random.normal(size=60)

    distances = np.abs(rows - rows[:, None])
    walk_covariance = noise.walk * np.minimum(rows, rows[:, None])
    coloured_covariance = noise.coloured * noise.pole**distances / (1 - noise.pole**2)
    covariance = np.eye(30) + walk_covariance + coloured_covariance
    differencing = np.diff(np.eye(30), axis=0)
    factor = np.linalg.cholesky(differencing @ covariance @ differencing.T)
    expected = linalg.solve_triangular(factor, differencing @ values[rows], lower=True)

    whitening = Whitening(noise, rows, np.diff(rows, prepend=rows[0]))
    assert whitening(values[None])[0, 1:] / whitening.scale == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_process_model_is_sampled_exactly(seed):
    random = np.random.default_rng(seed)
    sections = Section(*random.normal(size=2), *random.uniform(0.05, 3, 2)), Section(1.0, 0.0, 0.0, 0.3)
    process = Process(sections[: 1 + seed % 2], random.integers(40) / 10)
    fine_times = np.arange(0, 4000) / 10
    _, fine_response = signal.step(process.polynomials(), T=fine_times)
    step_response = np.interp(np.arange(400) - process.dead_time, fine_times, fine_response, left=0)
    assert process.run(np.arange(401) > 0, 1.0)[1:] == pytest.approx(step_response, abs=1e-4)
    impulse_response = np.diff(step_response, prepend=0)
    transform = impulse_response @ np.exp(-0.7j * np.arange(400))
    assert process.frequency_response(np.array([0.7]), 1.0)[0] == pytest.approx(transform, abs=1e-3)


@pytest.mark.slow
def test_no_setting_of_the_untidy_family_is_unsafe_and_the_intervals_cover():
    found = untidy.trials(range(7000, 7120))
    peaks = found.peak.dropna()
    assert np.isfinite(peaks).all()
    assert np.mean(peaks < 2) >= 0.95
    assert found.covered.dropna().mean() >= 0.88
    assert found.peak[found.situation == "still set point"].isna().all()
    assert peaks.size > 0.6 * len(found)

"""Levels, seasons, closed hours, feedback and curves: `changes` lists what a plot of the log shows, and no more."""

import changes as family
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import simkit
from simkit.methods.segmentation import noise_variance

T = np.arange(3000)
NOISE = np.random.default_rng(5).normal(size=T.size)


def ramp(start, width):
    return np.clip((T - start) / width, 0, 1)


def found(y, **inputs):
    return list(simkit.changes(pd.DataFrame({"y": y, **inputs}), "y", list(inputs)).itertuples())


METER = np.random.default_rng(0).poisson(5, T.size).cumsum()
LEVELS = {
    "a rise in two uneven stages, and a fall": (
        0.21
        + 0.19 * ramp(570, 20)
        + 0.24 * ramp(615, 18) ** 2
        - 0.43 * ramp(910, 60)
        + 0.003 * NOISE * (1 + 2 * ramp(570, 1) - 2 * ramp(970, 1)),
        [(570, 0.21, 0.64), (910, 0.64, 0.21)],
    ),
    "a rise under day and night": (100 + 50 * (T % 96 < 48) + NOISE + 20 * (T >= 1800), [(1800, 125, 145)]),
    "two ramps": (50 + 20 * ramp(600, 60) - 20 * ramp(960, 60) + 0.5 * NOISE, [(600, 50, 70), (960, 70, 50)]),
    "a fall by 35%": ((100 + lfilter([1], [1, -0.9], NOISE)) * (1 - 0.35 * (T >= 1500)), [(1500, 100, 65)]),
    "a trend that reverses": (100 + 0.05 * np.minimum(T, 3000 - T) + NOISE, [(1500, 175, 100)]),
    "a meter that is reset": (METER - METER[1700] * (T >= 1700), [(1700, METER[1699], 0)]),
    "a step without noise": (1.0 * (T >= 1000), [(1000, 0, 1)]),
    "a steady trend": (0.05 * T + NOISE, []),
    "a random walk": (NOISE.cumsum(), []),
}


@pytest.mark.parametrize("name", LEVELS)
def test_a_change_of_level_is_an_offset_with_levels_that_the_log_has(name):
    y, expected = LEVELS[name]
    changes = found(y)
    assert [change.kind for change in changes] == ["offset"] * len(expected)
    for change, (step, *levels) in zip(changes, expected):
        assert abs(change.step - step) <= 12 and change.step <= change.detected
        assert [change.before, change.after] == pytest.approx(levels, abs=0.03 * np.ptp(y))


@pytest.mark.parametrize("setting", family.SETTINGS)
def test_a_setting_raises_no_alarm_and_hides_none(setting):
    def changes(offset):
        logs = (family.in_setting(seed, setting, 3000, offset, 1800) for seed in range(100, 105))
        return [simkit.changes(log, "y", list(log)[1:]) for log in logs]

    assert sum(map(len, changes(0))) <= 1
    hits = [((table.kind == "offset") & ((table.step - 1800).abs() < 65)).any() for table in changes(15)]
    assert sum(hits) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("setting", family.SETTINGS)
def test_false_alarms_keep_the_rate_that_was_set(setting):
    logs = [family.in_setting(seed, setting, 20_000) for seed in range(200, 220)]
    assert sum(len(family.live(log)) for log in logs) <= 2 * len(logs)
    assert sum(len(simkit.changes(log, "y", list(log)[1:])) for log in logs) <= len(logs)


@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize("spacing", [30, 60, 100])
def test_close_steps_do_not_hide_each_other(spacing, driven):
    hits, others = np.sum([family.steps_found(*family.close_steps(seed, spacing, driven=driven)) for seed in (0, 1)], 0)
    assert hits >= 19
    assert others == 0


def test_steps_throughout_a_long_log_are_found_without_any_quiet_start():
    hits, others = family.steps_found(*family.close_steps(0, spacing=30, count=130, margin=30))
    assert hits >= 0.95 * 130
    assert others == 0


def test_steps_do_not_inflate_the_estimate_of_the_noise():
    log, _ = family.close_steps(0, spacing=60, count=200)
    assert noise_variance(log.y.to_numpy()) == pytest.approx(1, rel=0.3)


def lagged_plant(pole, gain):
    u = np.random.default_rng(4).normal(size=300).repeat(10)
    y = np.zeros(T.size)
    for k in T[1:]:
        y[k] = pole[k] * y[k - 1] + (1 - pole[k]) * gain[k] * u[k - 1] + 0.2 * NOISE[k]
    return found(y, u=u)


def test_a_longer_lag_is_a_change_of_dynamics():
    (change,) = lagged_plant(np.where(T < 1500, 0.8, 0.92), np.full(T.size, 5))
    assert change.kind == "dynamics" and abs(change.step - 1500) < 20
    assert (change.before, change.after) == pytest.approx(-1 / np.log([0.8, 0.92]), rel=0.15)


def test_a_gain_that_changes_its_sign():
    (change,) = lagged_plant(np.full(T.size, 0.8), np.where(T < 1500, 5, -5))
    assert change.kind == "gain" and (change.before, change.after) == pytest.approx((5, -5), rel=0.05)


def test_an_input_that_acts_within_its_row_still_counts():
    u = np.random.default_rng(1).normal(size=T.size)
    (change,) = found(np.where(T < 1500, 2, 3) * u + 0.1 * NOISE, u=u)
    assert change.kind == "gain"
    assert (change.before, change.after) == pytest.approx((2, 3), rel=0.02)


def odd_log(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([70, 130, 500, 1500]))
    ticks = np.arange(rows)
    noise = random.normal(size=rows)
    shapes = [
        0 * noise,
        noise,
        noise.cumsum(),
        np.rint(noise / 2),
        1.0 * (ticks % 20 < 7),
        1.0 * ticks,
        np.exp(4 * noise),
    ]
    shapes += [1.02**ticks, 9.0 * (ticks > random.integers(rows)), 1.0 * (ticks == random.integers(rows))]
    table = np.array([np.sum(random.choice(shapes, 2), axis=0) * 10.0 ** random.integers(-9, 9) for _ in range(3)]).T
    table[:, 0] += random.integers(2) * np.roll(table[:, 1], 1)
    table[random.random(table.shape) < random.choice([0, 0.05, 0.6]) * (rows > 200)] = np.nan
    table[rows // 2 : rows // 2 + int(random.integers(2)) * rows // 8, random.integers(3)] = np.nan
    return pd.DataFrame(table[:, : random.integers(1, 4)]).rename(columns={0: "y", 1: "u", 2: "v"})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)])
def test_any_odd_log_gets_an_answer_in_finite_numbers(seeds):
    for log in map(odd_log, seeds):
        table = simkit.changes(log, "y", list(log)[1:])
        assert np.isfinite(table.after.to_numpy(float)).all() and (table.step <= table.detected).all()

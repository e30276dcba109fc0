"""Bad readings, long rests and slow targets do no lasting harm."""

import numpy as np
import pandas as pd
import pytest
from support import first_order, replay

import simkit

AUTOS = {"found": "auto", "given": {"type": "auto", "model": {"na": 2, "nb": 2}}}


def errors(log, agents, first, last=np.inf):
    rows = replay(log, agents, warmup=0).forecasts.query("@first <= step < @last")
    return ((rows["actual"] - rows["mean"]) ** 2).groupby(rows["agent"]).mean() ** 0.5


@pytest.mark.parametrize(
    ("column", "tick", "values"),
    [
        ("y", 1000, [9999]),
        ("y", 1000, [0]),
        ("y", 1000, [56]),
        ("y", 700, [-999] * 3),
        ("u", 1000, [9999]),
        ("y", 40, [1e9]),
    ],
)
def test_a_wild_value_is_forgotten_in_ten_ticks(column, tick, values):
    clean = first_order(2000)
    spoilt = first_order(2000)
    spoilt.loc[tick : tick + len(values) - 1, column] = values
    assert (errors(spoilt, AUTOS, tick + 10, tick + 200) < 1.1 * errors(clean, AUTOS, tick + 10, tick + 200)).all()
    if values[0] != 56:
        assert (errors(spoilt, AUTOS, tick + len(values), tick + 10) < 1).all()


@pytest.mark.parametrize("jump", [3, 30, -1000])
def test_a_real_jump_is_followed(jump):
    log = first_order(1100)
    log.loc[1000:, "y"] += jump
    assert (errors(log, AUTOS, 1005) < 0.3).all()


@pytest.mark.parametrize("before", [0, 500])
@pytest.mark.parametrize("pole", [0, 0.9])
def test_intervals_recover_after_a_long_rest(before, pole):
    rest = pd.DataFrame({"y": 50 + pole ** np.arange(1, 100_001), "u": 0.0})
    log = pd.concat([first_order(500)[:before], rest, first_order(330, 1)], ignore_index=True)
    rows = replay(log, AUTOS, warmup=len(log) - 300).forecasts
    assert (
        rows["actual"].between(rows["low_90"], rows["high_90"]).groupby(rows["agent"]).mean().between(0.84, 0.96).all()
    )


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("seed", range(2))
def test_no_forecast_leaps_at_the_first_move_after_a_rest(seed, jitter):
    random = np.random.default_rng(seed)
    u = np.r_[seed * random.normal(size=100), np.zeros(3000), 3 * random.normal(size=5).repeat(30)]
    log = first_order(u.size, u=u + jitter * random.normal(size=u.size))
    names = ["persistence", "auto", "nlms", "random_walk", "exponential_forgetting", "partial_forgetting"]
    found = errors(log.assign(u=log["u"] + 40), dict(zip(names, names)), 3100)
    assert found.max() < 1.2 * found["persistence"]


@pytest.mark.parametrize("every", [2, 3, 10])
def test_a_target_that_is_read_seldom_is_learned(every):
    log = first_order(3000)
    log.loc[log.index % every > 0, "y"] = np.nan
    found = errors(log, {name: name for name in ("persistence", "auto", "partial_forgetting")}, 600)
    assert found["auto"] < 1.3 * 0.1 * np.sqrt((1 - 0.81**every) / 0.19)  # the least that a model could leave
    assert found["partial_forgetting"] < found["persistence"]


def test_whole_numbers_that_head_below_zero_are_no_count():
    row = simkit.forecast(pd.DataFrame({"y": range(40, 1, -1)}), "y", horizon=10).iloc[-1]
    assert row["mean"] == pytest.approx(-8, abs=0.5)
    assert row["low_90"] < row["high_90"]

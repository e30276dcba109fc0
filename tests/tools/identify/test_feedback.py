"""Feedback is found by a statistical test, so open-loop experiments get their model whatever their input."""

import family
import numpy as np
import open_loop
import pandas as pd
import pytest
import untidy
from scipy import signal

import simkit
from simkit.tools.loops.causality import FALSE_ALARM_RATE, feedback_p_value
from simkit.tools.loops.stretches import Output, Signal

PLANT = family.Drawn("balanced", 30, 2.0, [2.0], [30, 1], 10)


def p_value(log):
    inputs = Signal.of(log.u.to_numpy())
    output = Output.of(log.y.to_numpy()).signal
    return feedback_p_value(
        inputs.filled,
        output.filled,
        moves=np.flatnonzero(inputs.moves),
        samples=np.flatnonzero(output.samples.real),
        in_use=np.ones(len(log), bool),
        output_is_filled=bool(output.samples.filling),
    )


def first_order_log(input_kind, pole, seed=0, delay=1):
    """A plant with a gain of 2."""
    random = np.random.default_rng(seed)
    inputs = open_loop.INPUTS[input_kind](random, 1000, 10)
    response = signal.lfilter([0] * delay + [2 * (1 - pole)], [1, -pole], inputs)
    return pd.DataFrame({"u": inputs, "y": response + 0.05 * response.std() * random.normal(size=1000)})


def regulated_log(seed, integral_time=30.0, setpoint_step=0.0):
    random = np.random.default_rng(seed)
    rows = 3000
    setpoint = setpoint_step * (np.arange(rows) // 300 % 2)
    load = 0.1 * random.normal(size=rows).cumsum()
    controller = {"gain": 0.5, "integral_time": integral_time}
    return untidy.simulate(PLANT, setpoint, np.full(rows, np.nan), load, 0.1 * random.normal(size=rows), controller)


@pytest.mark.parametrize("input_kind", open_loop.INPUTS)
def test_each_textbook_input_gives_the_model(input_kind):
    summary = simkit.identify(first_order_log(input_kind, pole=np.exp(-1 / 10)), "y", "u").summary
    path = summary["paths"]["y"]["u"]
    assert not summary["feedback"]
    assert path["gain"]["mean"] == pytest.approx(2, rel=0.03)
    assert path["lag"]["mean"] == pytest.approx(10, rel=0.05)


def test_random_steps_held_for_five_ticks_give_the_model():
    random = np.random.default_rng(0)
    inputs = np.repeat(random.normal(size=200), 5)
    output = signal.lfilter([0, 1], [1, -0.7], inputs + 0.1 * random.normal(size=1000))
    path = simkit.identify(pd.DataFrame({"u": inputs, "y": output}), "y", "u").summary["paths"]["y"]["u"]
    assert path["gain"]["mean"] == pytest.approx(1 / 0.3, rel=0.03)


def test_naming_a_set_point_that_was_not_in_force_does_not_make_feedback():
    log = first_order_log("white noise", pole=0.9).assign(r=0.0)
    assert simkit.identify(log, "y", "u", "r").summary["paths"]["y"]["u"]["gain"]["mean"] == pytest.approx(2, rel=0.03)


def test_in_open_loop_a_p_value_is_below_any_level_no_more_often_than_that_level():
    p_values = np.array([p_value(open_loop.draw(seed).log) for seed in range(2000, 2150)])
    for level in (0.01, 0.05, 0.2):
        expected = level * p_values.size
        assert np.sum(p_values < level) <= expected + 2 * np.sqrt(expected)


@pytest.mark.parametrize("input_kind", open_loop.INPUTS)
def test_a_plant_that_answers_within_the_tick_is_open_loop(input_kind):
    assert p_value(first_order_log(input_kind, pole=0.8, delay=0)) > FALSE_ALARM_RATE


@pytest.mark.parametrize("input_kind", open_loop.INPUTS)
def test_a_noiseless_plant_is_open_loop(input_kind):
    log = first_order_log(input_kind, pole=0.8)
    assert p_value(log.assign(y=signal.lfilter([0, 0, 1], [1, -1.5, 0.6], log.u))) > FALSE_ALARM_RATE


KEEPINGS = {
    "every row": lambda log: log,
    "rounded": lambda log: log.round(1),
    "input logged late": lambda log: log.assign(u=log.u.shift(3).bfill()),
    "input held": lambda log: log.assign(u=log.u.where(log.index % 20 == 0).ffill()),
    "output held": lambda log: untidy.kept(log, "held", 20, 0),
    "output interpolated": lambda log: untidy.kept(log, "interpolated", 20, 0),
    "slowly": lambda log: log[::10],
    "short": lambda log: log[-60:],
    "dithered": lambda log: log.assign(u=log.u + 0.1 * np.random.default_rng(0).normal(size=len(log))),
}


@pytest.mark.parametrize("keeping", KEEPINGS)
@pytest.mark.parametrize("integral_time", [30, np.inf])
def test_regulation_at_one_set_point_is_feedback_however_it_is_logged(keeping, integral_time):
    for seed in range(3):
        assert p_value(KEEPINGS[keeping](regulated_log(seed, integral_time))) < FALSE_ALARM_RATE


def test_large_steps_of_an_unnamed_set_point_do_not_hide_the_feedback():
    assert p_value(regulated_log(0, setpoint_step=1000)) < FALSE_ALARM_RATE


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_units_do_not_change_the_p_value(factor):
    log = regulated_log(0)[::100]
    assert 0 < p_value(log) < 1
    assert p_value(log.assign(u=log.u * factor, y=log.y / factor)) == pytest.approx(p_value(log), rel=1e-4, abs=0)


@pytest.mark.slow
def test_the_open_loop_family_gets_its_models():
    found = pd.DataFrame([open_loop.trial(seed) for seed in range(3000, 3070)])
    assert found.determined.mean() >= 0.97
    assert found.covered.mean() >= 0.9

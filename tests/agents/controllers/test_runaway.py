"""A self-tuner whose plant changes so much that the loop turns unstable, with no limit on the input to contain it."""

from collections import deque

import numpy as np
import pytest
from tuning_situations import GAIN, Loop

import simkit
from simkit.interfaces.modes import IN_CHARGE, TESTING

AGENTS = ["predictive", "adaptive_pid"]
STEP = 2.0


def loop_in_charge(agent):
    loop = Loop(controller=simkit.make_agent(agent))
    loop.run(1000)
    assert loop.supervisor.journal.current[0] == IN_CHARGE
    return loop


def assert_recovers(loop, largest_error):
    """After a step of the set point. The `largest_error` is in such steps."""
    errors = np.abs(loop.run(3000, setpoint=STEP) - STEP) / STEP
    assert errors.max() < largest_error
    assert errors[-300:].max() < 0.1
    assert loop.supervisor.journal.current[0] == IN_CHARGE
    assert loop.learned_gain == pytest.approx(loop.gain, rel=0.2)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_gain_that_changes_sign_is_learned_again(agent):
    loop = loop_in_charge(agent)
    loop.gain = -GAIN
    assert_recovers(loop, largest_error=300)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(("dead_time", "largest_error"), [(30, 1e4), (60, 1e5)])
def test_a_much_longer_dead_time_is_learned_again(agent, dead_time, largest_error):
    loop = loop_in_charge(agent)
    loop.pipe = deque([loop.pipe[-1]] * dead_time)
    assert_recovers(loop, largest_error)
    assert loop.learned_dead_time == pytest.approx(dead_time, rel=0.2)


def test_no_strike_is_forgiven_while_the_error_grows():
    """The model is given limits that are never reached, so only the count of strikes can lead to a new test."""
    loop = loop_in_charge("predictive")
    loop.tuner.model.input_limits.low[0] = -1e100
    loop.tuner.model.input_limits.high[0] = 1e100
    loop.gain = -GAIN
    strikes = []
    while loop.supervisor.journal.current[0] != TESTING and len(strikes) < 1000:
        strikes.append(loop.tuner.strikes[0])
        loop.run(1, setpoint=STEP)
    assert max(strikes) > 0
    assert strikes == sorted(strikes)
    assert loop.supervisor.journal.current[0] == TESTING

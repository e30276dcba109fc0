"""Situations that single rules of the self-tuner are meant for. Each function returns whether its name is true."""

import math
from collections import deque

import numpy as np
import pytest
from sensor_faults import Heater
from test_sensor_faults import LIMITS, run

import simkit
from simkit.agents.controllers.adaptive import experiment, holding, testing
from simkit.agents.controllers.adaptive.process_filter import RATE
from simkit.agents.controllers.adaptive.record import add_tick
from simkit.interfaces.modes import BACKED_OFF, OSCILLATES, TESTING, has_model

GAIN = 2.0
RESTING_INPUT = 50.0  # at which the output is 0


class Loop:
    """A self-tuner on a first-order plant with dead time, which can be run in stages. Times are in ticks."""

    def __init__(self, time_constant=30, dead_time=2, noise=0.05, seed=0, controller=None):
        self.controller = controller or simkit.make_agent("predictive", limits=LIMITS)
        self.controller.applied(RESTING_INPUT)
        self.supervisor = self.controller.station.law
        self.tuner = self.supervisor.tuner
        self.sensors = self.controller.station.status.sensors
        self.gain = GAIN
        self.share = -math.expm1(-1 / time_constant)  # of the way to its steady state that the output goes in a tick
        self.pipe = deque([RESTING_INPUT] * dead_time)
        self.noise = noise
        self.random = np.random.default_rng(seed)
        self.output = 0.0

    def advance(self, flow):
        self.pipe.append(flow)
        steady_output = self.gain * (self.pipe.popleft() - RESTING_INPUT)
        self.output += self.share * (steady_output - self.output)

    def reading(self):
        return self.output + self.noise * self.random.standard_normal()

    def run(self, ticks, setpoint=0.0, flow=None, load=0.0):
        """Return the outputs. A given `flow` reaches the plant, whatever the command is."""
        outputs = []
        for _ in range(ticks):
            command = self.controller.act({"y": self.reading()}, setpoint)
            self.advance(load + (command if flow is None else flow))
            outputs.append(self.output)
        return np.array(outputs)

    def learn_and_rest_in_manual(self, ticks):
        self.run(ticks)
        assert has_model(self.supervisor.journal)
        self.controller.manual(RESTING_INPUT)
        self.run(300)

    @property
    def learned_gain(self):
        model = self.controller.parameters
        return model["gain_per_tick"] / model["decay_per_tick"]

    @property
    def learned_dead_time(self):
        return self.controller.parameters["dead_ticks"]


def the_first_stirring_behind_a_noiseless_sensor_does_not_end_a_doublet():
    """Under the holding loop, the output moves by twice the alarm: 1.4, where the input can move it by 200."""
    loop = Loop(noise=0.0)
    loop.run(1000)
    model = loop.tuner.model
    test = loop.tuner.test
    base = np.array([RESTING_INPUT])
    holding.tune(test.holding, model.paths[0], model.noise[0], model.ranges[0], base)
    experiment.restart(test, base, model.input_limits, pause=0)
    half_period = 40
    test.hold[0] = half_period
    least_noise = np.array([0.02])
    loop.sensors.noise[0] = 1e-9
    stirring = 2 * test.rules.alarm * least_noise[0]

    for tick in range(-experiment.REST, 100):
        loop.sensors.value[0] = stirring if tick > 10 else 0.0
        if experiment.next_step(test, loop.sensors, least_noise, 0.0, base, model.input_limits, np.zeros(1)):
            return tick == 2 * half_period
    return False


def a_test_that_began_outside_the_range_of_the_sensor_comes_to_an_end():
    controller = simkit.make_agent("predictive", limits=LIMITS)
    run(controller, Heater(2.0, 100, 5), 2500, 105, lambda tick, y: max(y, 90))
    return has_model(controller.station.law.journal)


def one_early_fit_does_not_overturn_a_proven_sign():
    """A law has held the plant. The first round of a new test gives a sure fit of the other sign, as a load can."""
    loop = Loop()
    loop.run(1000)
    model = loop.tuner.model
    test = loop.tuner.test
    base = np.array([RESTING_INPUT])
    holding.begin_holding(test.holding, model, sign_known=True, base=base)
    loop.tuner.fit.model[RATE] *= -1

    def gain_after_round(number):
        test.round[0] = number
        testing._close_loop(loop.tuner, base)
        return test.holding.gain[0]

    is_kept_at_first = gain_after_round(1) > 0
    yields_in_the_end = gain_after_round(10) < 0
    return is_kept_at_first and yields_in_the_end


def two_fits_of_nearly_the_same_record_do_not_confirm_each_other():
    """They agree whatever the plant is. A fit is confirmed only when it has foretold a fair amount of new data."""
    loop = Loop(time_constant=3, dead_time=1)
    loop.sensors.noise[0] = loop.noise
    loop.tuner.test.round[0] = 2
    half_period = 12
    flows = iter(RESTING_INPUT + np.repeat([0, 1, -1, 1], half_period))

    def is_known_after(ticks):
        for _ in range(ticks):
            last_flow = np.array([loop.pipe[-1]])
            add_tick(loop.tuner.record, np.array([loop.reading()]), last_flow, last_flow)
            loop.advance(next(flows))
        return testing._conclude(loop.tuner, loop.sensors, half_period, False)

    is_known_after(32)
    return not is_known_after(2) and is_known_after(14)


def a_test_nearly_always_ends_once_a_storm_of_loads_has_passed():
    """For 400 ticks the load jumps about, by as much as the largest test signal. There are 24 such storms."""
    finished = 0
    for seed in range(24):
        loop = Loop(seed=seed)
        loop.run(10)
        for load in 10 * np.random.default_rng(100 + seed).standard_normal(40):
            loop.run(10, load=load)
        loop.run(1600)
        if has_model(loop.supervisor.journal):
            finished += 1
    return finished >= 20


def moves_that_are_lost_in_backlash_and_noise_do_not_lower_the_gain():
    """An operator moves the valve by 6 each way. The backlash leaves 1 of that, which barely shows in the noise."""
    loop = Loop(time_constant=5, dead_time=5, noise=1.0)
    loop.learn_and_rest_in_manual(1500)
    for direction in [1, -1] * 6:
        loop.controller.manual(RESTING_INPUT + 6 * direction)
        loop.run(15, flow=RESTING_INPUT + direction)
    return loop.learned_gain == pytest.approx(GAIN, rel=0.2)


def a_valve_that_hangs_for_a_while_is_not_taken_for_dead_time():
    """At each of an operator's four steps, the valve breaks free after 30 ticks."""
    loop = Loop(time_constant=10, dead_time=5)
    loop.learn_and_rest_in_manual(1000)
    position = RESTING_INPUT
    for command in [55.0, 50.0, 55.0, 50.0]:
        loop.controller.manual(command)
        loop.run(30, flow=position)
        loop.run(170)
        position = command
    return loop.learned_dead_time == pytest.approx(5, abs=1)


def trouble_that_slowing_down_does_not_cure_leads_to_a_new_test():
    """The watchdog is made to trip three times, on a record from which nothing new can be learned."""
    loop = Loop()
    loop.run(1000)
    phases = []
    for _ in range(3):
        loop.supervisor.trouble[0] = OSCILLATES
        loop.run(4)
        phases.append(loop.supervisor.journal.current[0])
    return phases == [BACKED_OFF, BACKED_OFF, TESTING]


def a_new_test_is_not_misled_by_the_inputs_before_it():
    """The dead time goes from 2 to 30 ticks, so the loop swings from limit to limit and the plant is tested again."""
    for seed in range(3):
        loop = Loop(seed=seed)
        loop.run(1000)
        loop.pipe = deque([loop.pipe[-1]] * 30)
        loop.run(1000, setpoint=2.0)
        is_right = loop.learned_gain == pytest.approx(GAIN, rel=0.2)
        if not (has_model(loop.supervisor.journal) and is_right):
            return False
    return True

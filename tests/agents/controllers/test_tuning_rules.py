"""A rule of the self-tuner earns its place by a loop that does clearly worse without it.

Where the benchmark's family has no such loop, `tuning_situations.py` builds the situation that the rule is meant for.
"""

import math

import numpy as np
import pytest
import selftuning
import tuning_situations as situations

from simkit.agents.controllers.adaptive import tuner
from simkit.agents.controllers.adaptive.rules import RULES, Rules

CLEARLY_WORSE = 1.25  # times the integrated error, or the largest departure
LOAD = "load during the test"
CURVE = "equal-percentage valve"

# For each rule, the value that switches it off, and a loop that needs it: its seed, its case, and any other agent.
WITNESSES = {
    "far": (math.inf, 5000, "cold start"),
    "alarm": (math.inf, 5039, LOAD),
    "held_swing": (0.0, 5076, "sticky valve"),
    "jump_charge": (math.inf, 5005, LOAD),
    "zero_charge": (0.0, 5029, LOAD),
    "lead_charge": (0.0, 7048, "backlash"),
    "asymmetry_charge": (0.0, 5035, LOAD),
    "visible_noise": (0.0, 5159, LOAD),
    "sign_known": (0.0, 5015, LOAD),
    "long_enough": (math.inf, 5015, "backlash"),
    "one_lag": (0.0, 5316, "noiseless"),
    "agreement": (math.inf, 5005, LOAD),
    "leniency": (0.0, 5071, "backlash"),
    "barely_unstable": (0.0, 5039, LOAD),
    "probation": (0.0, 5687, LOAD),
    "gain_slack": (0.0, 5013, CURVE),
    "move_hiding_load": (math.inf, 5015, CURVE),
    "move_for_dead_time": (math.inf, 5210, "dead time × 2"),
    "move_for_curve": (math.inf, 5005, CURVE),
    "move_for_higher_gain": (0.0, 5053, "10% lost"),
    "move_for_lower_gain": (0.0, 5045, "sticky valve"),
    "move_for_delayed_gain": (RULES.move_for_lower_gain, 5154, "backlash"),
    "lag_charge": (math.inf, 5077, CURVE),
    "higher_gain": (math.inf, 5005, "gain × 2.5"),
    "lower_gain": (0.0, 5001, "gain × 0.4"),
    "whole_response": (0.0, 5031, "dead time × 2"),
    "undone_rise": (math.inf, 5205, "noiseless"),
    "most_fall": (0.0, 5077, CURVE),
    "slope_change": (math.inf, 5106, CURVE),
    "shape_slack": (0.0, 5015, "noiseless"),
    "fastest_refit": (math.inf, 5053, "10% lost"),
    "confirmation": (math.inf, 5037, "backlash"),
    "most_revision": (math.inf, 7021, LOAD),
    "least_gain": (0.0, 5026, "dead time × 2", "adaptive_pid"),
}
# For each other rule, the value that switches it off, and a fact that is then no longer true.
SITUATIONS = {
    "clean_sensor": (math.inf, situations.the_first_stirring_behind_a_noiseless_sensor_does_not_end_a_doublet),
    "swing_growth": (0.0, situations.a_test_that_began_outside_the_range_of_the_sensor_comes_to_an_end),
    "rounds_to_disprove": (0.0, situations.one_early_fit_does_not_overturn_a_proven_sign),
    "longer_record": (1.0, situations.two_fits_of_nearly_the_same_record_do_not_confirm_each_other),
    "fresh_starts": (0.0, situations.a_test_nearly_always_ends_once_a_storm_of_loads_has_passed),
    "worth_a_fit": (0.0, situations.moves_that_are_lost_in_backlash_and_noise_do_not_lower_the_gain),
    "slowest_refit": (0.0, situations.a_valve_that_hangs_for_a_while_is_not_taken_for_dead_time),
    "most_strikes": (math.inf, situations.trouble_that_slowing_down_does_not_cure_leads_to_a_new_test),
    "pause": (0.0, situations.a_new_test_is_not_misled_by_the_inputs_before_it),
}
SLOW = {"longer_record", "fresh_starts"}


def error_and_departure(seed, case, agent="predictive"):
    run = selftuning.closed_loop(seed, case, agent)
    return np.abs(run.errors).sum(), run.largest_departure


@pytest.mark.parametrize("rule", WITNESSES)
def test_some_loop_does_clearly_worse_without_the_rule(rule, monkeypatch):
    switched_off, *loop = WITNESSES[rule]
    error, departure = error_and_departure(*loop)
    monkeypatch.setattr(tuner, "RULES", RULES._replace(**{rule: switched_off}))
    error_without, departure_without = error_and_departure(*loop)

    assert departure <= selftuning.LOST_DEPARTURE
    assert max(error_without / error, departure_without / departure) > CLEARLY_WORSE


@pytest.mark.parametrize(
    "rule", [pytest.param(rule, marks=[pytest.mark.slow] if rule in SLOW else []) for rule in SITUATIONS]
)
def test_the_situation_that_a_rule_is_meant_for_goes_wrong_without_it(rule, monkeypatch):
    switched_off, fact_holds = SITUATIONS[rule]
    assert fact_holds()
    monkeypatch.setattr(tuner, "RULES", RULES._replace(**{rule: switched_off}))
    assert not fact_holds()


def test_a_new_rule_comes_with_a_test_that_needs_it():
    assert set(Rules._fields) == {*WITNESSES, *SITUATIONS}

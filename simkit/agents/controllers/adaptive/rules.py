"""The thresholds of the self-tuner's decisions.

They are data and not constants, so that a rule can be switched off without compiling anything again.
`tests/agents/controllers/test_tuning_rules.py` does that for each, in a loop or a situation that then goes wrong.
"""

from typing import NamedTuple


class Rules(NamedTuple):
    """A *deviation* is a standard deviation of the sensor's noise. A *span* is the time of a controlled response."""

    # The test signal.
    far: float = 4.0  # an error of so many times the first answer calls for an approach to the set point
    alarm: float = 35.0  # deviations; a round that moves an output further is cut short
    clean_sensor: float = 2.0  # a sensor counts as noiseless if the model's least noise is so many times its own
    held_swing: float = 12.0  # deviations; the holding loop admits at least this swing, which a sticky valve needs
    swing_growth: float = 0.3  # the share by which the wanted swing grows in each round after the third

    # What a richer model must gain in the log likelihood.
    jump_charge: float = 12.0  # a jump of the load
    zero_charge: float = 4.0
    lead_charge: float = 12.0  # a lead that cancels a lag, which would slow the answer to loads
    asymmetry_charge: float = 16.0  # different speeds of rising and falling

    # The end of the test.
    visible_noise: float = 150.0  # deviations; in a record with less spread, a rough model cannot raise the noise
    sign_known: float = 0.3  # the relative uncertainty of the response at which the holding loop is closed
    rounds_to_disprove: float = 4.0  # in which a fit is too rough to retune a loop whose sign a law has proved
    long_enough: float = 6.0  # delays; longer steps under the holding loop only give loads time to blur the record
    one_lag: float = 0.12  # of the lag; a model with less other delay may be the start of an inverse response
    agreement: float = 0.25  # the largest relative distance between the models of two rounds in turn
    longer_record: float = 1.25  # agreement counts only if the record has grown by this factor
    leniency: float = 0.6  # the share by which the bounds on a model widen in each round after the second
    barely_unstable: float = 0.1  # of the crossover; a slower unstable pole is taken for an integrator
    fresh_starts: float = 2.0  # how often a test whose record a load has spoilt may start again
    probation: float = 4.0  # episodes in which a model that a load may have misled is fitted again in full

    # Reviews of the gain. Moves are shares of the input's range: in a smaller one, friction mimics the change.
    worth_a_fit: float = 9.0  # deviations by which an output must have moved
    gain_slack: float = 0.02  # of the output's spread; no model of the right gain is expected to fit better
    move_hiding_load: float = 0.5  # in a wider move, a jump of the load would be confused with the valve's curve
    move_for_dead_time: float = 0.1
    move_for_curve: float = 0.2
    move_for_higher_gain: float = 0.03
    move_for_lower_gain: float = 0.06
    move_for_delayed_gain: float = 0.08  # behind a long dead time, backlash mimics a lower gain over a wider move
    lag_charge: float = 16.0  # by which other lags must fit better than another gain or curve, in the log likelihood
    higher_gain: float = 1.2  # a gain between this and `lower_gain`, over the model's, is left alone
    lower_gain: float = 0.85
    least_gain: float = 0.1  # a gain below this, over the model's, is a stuck valve or a longer dead time
    whole_response: float = 0.95  # of the span; a lower gain makes the law bolder, and must explain so long an episode
    undone_rise: float = 1.4  # a larger rise that did not explain its episode may be undone on less evidence
    most_fall: float = 0.3  # the least factor on the gain at one review
    slope_change: float = 1.4  # the factor by which the loop's gain may leave that of its design

    # Reviews of the whole model.
    shape_slack: float = 0.005  # of the output's spread; no model is expected to fit better
    slowest_refit: float = 0.35  # the least crossover of a new model, over the known one's
    fastest_refit: float = 1.4  # and the largest; under feedback, a fit may take the controller for a quick plant
    confirmation: float = 0.3  # a model at a larger relative distance from the known one must be found twice

    # Testing again.
    most_revision: float = 5.0  # in the sum of recent logarithmic changes of the gain and the span
    most_strikes: float = 3.0  # of the watchdog
    pause: float = 2.0  # spans for which a plant that rests is left to settle first


RULES = Rules()

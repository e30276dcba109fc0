"""Each decision rule of the loop analysis gets a case right that goes wrong when the rule is switched off."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from simulated_loops import FLOW, LEVEL, between, entry_of, finding_of, simulate, square

from simkit.signals import frozen
from simkit.signals.oscillation import Oscillation
from simkit.tools.audit import findings, groups, measures
from simkit.tools.loops import (
    analysis,
    causality,
    cycles,
    feedback,
    friction,
    gain_changes,
    performance,
    samples,
    service,
    stretches,
    valve_fit,
)
from simkit.tools.loops.stretches import Kind, Loop, Signal

ROWS = 4000
TICKS = np.arange(ROWS)
NEVER = 1e9
RULES = []


def decided_by(module, **switched_off):
    """Register a case, which returns whether it is judged rightly, for each of these constants and its idle value."""

    def register(case):
        for name, idle in switched_off.items():
            rule = f"{module.__name__.rpartition('.')[2]}.{name}"
            RULES.append(pytest.param(case, module, name, idle, id=f"{rule}-{case.__name__}"))
        return case

    return register


def noise(seed=0, rows=ROWS):
    return np.random.default_rng(seed).normal(size=rows)


def fading(*time_constants, rows=ROWS, seed=0):
    """Return noise of unit variance that has passed these lags."""
    values = lfilter([1], np.poly(np.exp(-1 / np.array(time_constants))), noise(seed, rows))
    return (values - values.mean()) / values.std()


def wave(period, rows=ROWS):
    return np.sin(2 * np.pi * np.arange(rows) / period)


def service_with(errors, integral_time=10.0, setpoint=0.0, kinds=Kind.AUTOMATIC, commands=None):
    """Return a loop that has these errors. Unless they are given, its commands are noise, which shows no dead time."""
    setpoint = np.broadcast_to(setpoint, errors.shape)
    commands = noise(9, errors.size) if commands is None else commands
    controller = feedback.RunningController(1.0, 1 / integral_time, derivative=0.0, weight=1.0, explained=1.0)
    loop = Loop(np.broadcast_to(kinds, errors.shape), controller, setpoint)
    return service.Service.of(Signal.of(commands), Signal.of(setpoint - errors), loop)


def speed_of(errors, dead_time=0.0, **keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(performance, "_dead_time", lambda _: dead_time)
        return performance.assess_performance(service_with(errors, **keys))


# Speed


@decided_by(performance, LINGERING=0.0)
def a_slight_drift_under_noise_is_not_sluggish():
    return not speed_of(noise(1) + 0.5 * fading(100)).is_sluggish


@decided_by(performance, QUICK_SAMPLES=0.0)
def an_error_that_fades_in_ten_samples_is_not_sluggish():
    return not speed_of(fading(10, rows=20_000), integral_time=1.0).is_sluggish


@decided_by(performance, DEAD_TIMES=0.0)
def an_error_that_fades_in_a_few_dead_times_is_not_sluggish():
    return not speed_of(fading(50), dead_time=20.0).is_sluggish


@decided_by(performance, INTEGRAL_TIMES=0.0)
def an_error_that_fades_in_an_integral_time_is_not_sluggish():
    return not speed_of(fading(50), dead_time=3.0, integral_time=50.0).is_sluggish


@decided_by(performance, INTEGRAL_TIMES_WITH_ROOM=performance.INTEGRAL_TIMES)
def two_integral_times_are_sluggish_where_there_is_room():
    return speed_of(fading(50, rows=40_000), integral_time=25.0).is_sluggish


@decided_by(performance, MANY_DEAD_TIMES=0.0)
def two_integral_times_are_not_sluggish_within_twelve_dead_times():
    return not speed_of(fading(50, 5, rows=40_000), dead_time=4.0, integral_time=28.0).is_sluggish


@decided_by(performance, POOR_INDEX=1.1)
def two_integral_times_are_not_sluggish_near_the_least_variance():
    return not speed_of(fading(50, rows=40_000) + 0.6 * noise(1, 40_000), integral_time=25.0).is_sluggish


@decided_by(performance, DAMPED=NEVER)
def two_integral_times_are_not_sluggish_in_a_swinging_level():
    return not speed_of(fading(10, 10, 10, 10, rows=40_000), integral_time=19.0).is_sluggish


@decided_by(performance, KEEPS_UP=0.0)
def a_small_error_behind_a_wandering_set_point_is_not_sluggish():
    return not speed_of(0.1 * fading(50), setpoint=fading(50)).is_sluggish


@decided_by(performance, STEP_DEAD_TIMES=0.0)
def a_loop_that_follows_its_steps_quickly_could_not_be_quicker():
    setpoint = square(1000, 1.0)
    errors = 0.3 * fading(200) + lfilter([1, -1], [1, -0.7], setpoint)
    return not speed_of(errors, dead_time=1.0, setpoint=setpoint).could_be_quicker


@decided_by(performance, ITS_SHARE=-NEVER)
def slowness_is_dated():
    return speed_of(between(2000, ROWS, fading(30), 0.01 * noise(1))).lingering_rows.start > 1500


@decided_by(valve_fit, CLEAR_RESPONSE=-NEVER)
def an_output_that_does_nothing_shows_no_dead_time():
    return performance._dead_time(service_with(fading(20))) is None


@decided_by(valve_fit, BEGUN=0.99)
def a_second_lag_is_no_dead_time():
    commands = fading(3, seed=1)
    response = lfilter([0, 0, 0, 1], np.poly([0.6, 0.6, 0.6]), commands)
    return performance._dead_time(service_with(0.01 * noise() - response, commands=commands)) <= 3


# Cycles


def cycle_of(errors, **keys):
    return cycles.find_cycle(service_with(errors, **keys))


def ringing(period, pole, rows=ROWS):
    values = lfilter([1], [1, -2 * pole * np.cos(2 * np.pi / period), pole**2], noise(2, rows))
    return values / values.std()


@decided_by(cycles, STRONG=0.0)
def weak_ringing_under_drift_is_no_cycle():
    return cycle_of(ringing(20, 0.97) + 1.6 * fading(200, seed=4)) is None


@decided_by(cycles, STEADY=NEVER)
def a_cycle_that_keeps_time_is_driven():
    return cycle_of(wave(30) + 0.1 * noise()).is_driven


@decided_by(cycles, IN_AUTOMATIC=0.0)
def a_cycling_load_on_a_saturated_loop_is_no_cycle_of_the_loop():
    return cycle_of(wave(30), kinds=Kind.SATURATED) is None


@decided_by(cycles, STEPPED=0.0)
def errors_after_regular_steps_are_no_cycle():
    setpoint = square(60, 3.0)
    return cycle_of(lfilter([1, -1], [1, -0.95], setpoint) + 0.01 * noise(), setpoint=setpoint) is None


@decided_by(cycles, FOLLOWS=0.0)
def a_small_error_behind_a_cycling_set_point_is_no_cycle():
    return cycle_of(0.2 * wave(30), setpoint=wave(30)) is None


@decided_by(cycles, ENOUGH=0.0)
def six_cycles_under_drift_are_too_few():
    return cycle_of(wave(60, 400) + 0.8 * noise(rows=400)) is None


@decided_by(cycles, ENOUGH_IF_STEADY=NEVER)
def six_clean_cycles_are_enough():
    return cycle_of(wave(60, 400) + 0.01 * noise(rows=400)) is not None


@decided_by(cycles, MOST_PER_WINDOW=NEVER, CHANGE_COST=0.0)
def one_burst_of_ringing_is_no_cycle():
    return cycle_of(between(2000, 2500, wave(10) + 0.3 * noise(), 3 * noise())) is None


@decided_by(cycles, SAME_PERIOD=NEVER)
def windows_must_agree_on_the_period():
    quick = Oscillation(period=20.0, amplitude=1.0, regularity=9.0, share=1.0, steadiness=1.0)
    return not cycles._agree(quick, quick._replace(period=30.0))


# Friction


def is_enough(*ratios):
    return friction.pooled(np.array(ratios, float), friction.MOST_AGAINST).evidence > friction.CLEAR


@decided_by(friction, MOST_FOR=NEVER, CLEAR=-NEVER)
def one_event_is_no_stiction():
    return not is_enough(-5, -5, -5, 300, -5, -5)


@decided_by(friction, MOST_AGAINST=NEVER)
def one_event_does_not_clear_a_valve():
    return is_enough(10, 10, -300, 10, 10)


@decided_by(friction, CHANGE_COST=0.0, CHOICE_COST=0.0)
def weak_evidence_at_the_end_of_a_record_is_no_stiction():
    return not is_enough(*[-10] * 10, 14, 14)


@decided_by(friction, REPAIR_COST=0.0)
def weak_evidence_that_ends_is_no_stiction():
    return not is_enough(20, 20, *[-10] * 10)


@decided_by(friction, LINGERS=-NEVER)
def no_time_scale_is_scanned_on_which_feedback_acts_within_a_sample():
    return list(friction._strides(service_with(noise()))) == [1]


def least_band(commands):
    return valve_fit.window_of(service_with(fading(5), commands=commands), slice(0, 750), 1).least_band


@decided_by(valve_fit, SLIGHT=0.0)
def a_band_that_is_slight_beside_the_swing_is_not_looked_for():
    return least_band(wave(200)) > 0.05


@decided_by(valve_fit, ABOVE_NOISE=0.0)
def a_band_within_the_noise_is_not_looked_for():
    return least_band(wave(200) + 0.1 * noise()) > 0.25


@decided_by(valve_fit, MOST_NOISE=NEVER)
def a_quick_cycle_is_not_noise():
    return least_band(wave(4.3)) < 0.7


def few_slips(seed):
    wanted = between(300, 751, -1.5, 0.0, 751)
    return simulate(751, **FLOW | {"gain": 0.05}, band=1.8, slip=0.1, noise=0.2, load=0.002, setpoint=wanted, seed=seed)


@decided_by(valve_fit, DRIFT_SAMPLES=0.0)
@decided_by(friction, ENOUGH_WITH_SYMPTOM=friction.CLEAR)
def a_few_slips_that_explain_a_lingering_error_are_stiction():
    return finding_of(few_slips(seed=7)) == "stiction"


@decided_by(valve_fit, ARX_COST=NEVER)
def an_odd_linear_plant_accuses_no_valve():
    commands = fading(3, seed=1)
    inverse_response = lfilter([0, 0, -1.0, 0.5, 0.8], [1], commands)
    window = valve_fit.window_of(service_with(0.05 * noise() - inverse_response, commands=commands), slice(0, 750), 1)
    fitter = valve_fit.WindowFitter(window)
    return fitter._regression_cost < fitter.no_plant.cost - 100


@decided_by(valve_fit, REVERSAL_COST=0.0)
def a_valve_that_explains_nothing_more_loses_with_each_reversal():
    commands = wave(10) + 0.1 * noise(1)
    window = valve_fit.window_of(service_with(noise(), commands=commands), slice(0, 750), 1)
    idle = valve_fit.StickyModel(band=0.5, slip_share=0.0, gains=np.zeros(valve_fit.POLES.size * window.delays.size))
    return valve_fit.WindowFitter(window).evidence_for(idle, share=1.0, enough_against=NEVER) < -friction.MOST_AGAINST


@decided_by(analysis, COMPRESSED=NEVER)
def straight_lines_between_few_samples_are_the_historians_fault():
    log = simulate(1000, **FLOW)
    kept = np.flatnonzero(np.random.default_rng(0).random(1000) < 0.08)
    return finding_of(log.assign(PV=np.interp(TICKS[:1000], kept, log.PV[kept]))) == "sensor"


# Reading a record


def is_frozen(values):
    return samples.real_samples(values).frozen.any()


@decided_by(frozen, FROZEN_ROWS=0)
def a_short_pause_is_no_freeze():
    return not is_frozen(between(100, 120, 0.5, noise()))


@decided_by(frozen, FROZEN_RATIO=0.0)
def a_reading_that_is_always_held_for_long_is_not_frozen():
    return not is_frozen(noise(rows=100).repeat(40))


@decided_by(frozen, QUIET_RATIO=0.0)
def a_rounded_reading_that_often_rests_is_not_frozen():
    return not is_frozen(np.round(0.1 * noise() + 3 * noise(1) * (TICKS % 500 < 300)))


@decided_by(samples, SMALL_JUMP=0.0)
def a_rounded_reading_is_real_in_every_row():
    return samples.real_samples(np.round(3 * fading(50))).real.all()


@decided_by(frozen, NOISY_TURNS=0.0)
def a_signal_without_noise_is_real_while_it_rests():
    return samples.real_samples(between(100, 110, 0.0, wave(100.3))).real.all()


@decided_by(samples, SHARP_CORNER=0.0)
def a_smooth_rounded_curve_was_not_interpolated():
    return samples.real_samples(np.round(wave(1000), 3)).filling != "interpolated"


@decided_by(samples, PILE_UP=0.0)
def a_rounded_peak_is_no_end_of_the_range():
    return samples.sensor_range(np.round(wave(100.3), 2))[1] == np.inf


@decided_by(samples, DISTINCT_VALUES=0)
def a_signal_of_few_values_has_no_end_of_its_range():
    counts = np.random.default_rng(0).permutation(np.repeat(np.arange(8.0), [200, *[30] * 7]))
    return samples.sensor_range(counts)[0] == -np.inf


@decided_by(samples, OUTAGE_ROWS=0)
def a_short_outage_hides_no_move():
    return not samples.hidden_moves(between(998, 1002, np.nan, square(2000, 1.0)), np.ones(ROWS, bool)).any()


def loop_of(log, has_controller=True, **keys):
    signals = Signal.of(log.OP.to_numpy()), Signal.of(log.PV.to_numpy())
    return stretches.read_loop(*signals, log.SP.to_numpy(), has_controller=has_controller, **keys)


@decided_by(stretches, SATURATED_ROWS=0)
def touching_a_limit_is_no_saturation():
    return not stretches._at_stated_limit(between(50, 52, 100.0, 50 + noise()), None).any()


@decided_by(stretches, RESTING=NEVER)
def a_short_hold_of_a_busy_output_is_manual():
    return loop_of(simulate(500, **FLOW, by_hand=between(200, 215, 0.3, rows=500), noise=0.5)).kinds[210] == Kind.MANUAL


@decided_by(stretches, LONG_HOLD=NEVER)
def an_output_that_never_moves_is_manual():
    return loop_of(simulate(500, by_hand=square(200, 1.0, 500))).kinds[150] == Kind.MANUAL


@decided_by(stretches, UNANSWERED=0.0)
def an_output_that_rests_within_its_rounding_is_automatic():
    return Kind.MANUAL not in loop_of(simulate(noise=0.002).round({"OP": 1})).kinds


@decided_by(stretches, ABOVE_ROUNDING=0.0)
def a_coarse_reading_does_not_shrink_the_controllers_gain():
    controller = loop_of(simulate(noise=0.002, load=0.05).round({"PV": 1})).controller
    return controller is not None and controller.gain == pytest.approx(2, rel=0.1)


@decided_by(stretches, BY_HAND=0.0)
def a_numbered_mode_in_which_the_output_seldom_moves_is_manual():
    moves = (TICKS < 2000) | (TICKS % 50 == 0)
    return stretches._modes(between(0, 2000, 16.0, 32.0), moves)[-1] == stretches.MANUAL


@decided_by(stretches, BEYOND_CHANCE=0.0)
def a_set_point_that_no_controller_bears_out_is_not_in_force():
    weak = feedback.RunningController(gain=1.0, reset=0.0, derivative=0.0, weight=1.0, explained=0.4)
    return not stretches._is_in_force(np.zeros(ROWS), Signal.of(noise()), weak)


@decided_by(stretches, FAR_OFF=0.0)
def a_shut_valve_with_the_output_a_little_low_is_no_shutdown():
    return not stretches._shut_down(between(0, 500, 0.0, 50 + noise()), between(0, 500, 45.0, 50 + noise(1))).any()


def shows_feedback(commands, readings):
    return stretches.read_loop(Signal.of(commands), Signal.of(readings)).closed


@decided_by(causality, DIES_AWAY=NEVER)
@decided_by(stretches, FALSE_ALARM_RATE=NEVER)
def a_lag_that_answers_within_the_row_is_no_controller():
    commands = noise(rows=600)
    return not shows_feedback(commands, lfilter([0.5], [1, -0.5], commands) + 0.1 * noise(1, 600))


@decided_by(causality, FALLS_BACK=NEVER)
def a_proportional_controller_is_no_plant():
    log = simulate(600, lag=5.0, dead_time=2, gain=0.3, integral_time=np.inf, load=0.0)
    return shows_feedback(log.OP.to_numpy(), log.PV.to_numpy())


@decided_by(gain_changes, RETUNED=NEVER)
def a_new_gain_is_noticed():
    return loop_of(simulate(1000, gain=between(500, 1000, 0.4, 2.0, 1000))).tuned_at == pytest.approx(500, abs=100)


def controller_of(commands, readings):
    return feedback.recover_controller(commands, readings, np.zeros(ROWS), TICKS, np.ones(ROWS, bool))


@decided_by(feedback, SURE=0.0)
def unrelated_signals_have_no_controller():
    return controller_of(noise().cumsum(), noise(1)) is None


@decided_by(feedback, OUTLYING=NEVER)
def moves_by_hand_do_not_hide_a_controller():
    controller = controller_of(square(400, 1000.0) - noise() + 0.1 * noise(1).cumsum(), noise())
    return controller is not None and controller.is_known


@decided_by(feedback, EXTRA_TERM=1.0)
def a_pi_has_no_derivative():
    readings = fading(5)
    slight_slope = 0.01 * np.diff(readings, prepend=0)
    return controller_of(0.1 * noise(1).cumsum() - readings - 5 * slight_slope, readings).derivative == 0


@decided_by(feedback, BARELY_EXPLAINED=0.0)
def a_controller_that_explains_little_is_not_known():
    return not controller_of(5 * noise(1).cumsum() - noise(), noise()).is_known


@decided_by(feedback, FOLLOWS=0.0)
def regulation_implies_no_set_point():
    log = simulate(1000)
    return feedback.implied_setpoint(log.OP.to_numpy(), log.PV.to_numpy()) is None


# Findings


def flow(rows=1000, **keys):
    return simulate(rows, **FLOW | keys)


@decided_by(findings, MOSTLY=0.0, OFTEN=0.0)
def a_short_spell_in_manual_is_no_finding():
    return finding_of(flow(by_hand=between(900, 1000, 1.0, rows=1000))) == "good"


@decided_by(findings, BLIND=NEVER)
def a_reading_that_is_frozen_for_a_tenth_of_the_time_is_a_finding():
    return finding_of(flow(frozen=between(400, 500, True, False, 1000))) == "sensor"


@decided_by(measures, SPIKE=NEVER)
@decided_by(findings, MANY_WILD=NEVER)
def many_wild_readings_are_a_finding():
    log = flow()
    log.loc[np.random.default_rng(0).random(1000) < 0.025, "PV"] += 500
    return finding_of(log) == "sensor"


@decided_by(findings, NOISY=NEVER)
def noise_that_shakes_the_valve_is_a_finding():
    return finding_of(flow(noise=20.0, load=0.0)) == "sensor"


def entry_with_cycle(period, dt):
    log = pd.DataFrame({"PV": 50 + ringing(period, 1 - 0.4 / period, 2000), "SP": 50.0, "OP": 50 + noise(5, 2000)})
    return entry_of(log, dt=dt)


@decided_by(findings, DAILY=0.0)
def an_uneven_daily_cycle_comes_from_outside():
    return entry_with_cycle(24, dt=3600)["oscillation"]["cause"] == "upstream"


@decided_by(findings, HIDES_FRICTION=0.0)
def a_cycle_of_few_rows_does_not_clear_the_valve():
    return "rule out the valve" in entry_with_cycle(6, dt=1)["action"]


@decided_by(measures, FAR=0.0)
def no_flow_through_a_valve_that_barely_opens_is_no_stuck_valve():
    return not entry_of(pd.DataFrame({"PV": 0.0, "SP": 2.5, "OP": np.linspace(5, 8, 700)}))["stuck_shut"]


@decided_by(measures, STOPPED=NEVER)
def a_valve_that_is_wide_open_on_a_running_plant_is_saturated():
    log = flow()
    log.loc[600:, ["PV", "OP"]] += [-20, 100]
    return finding_of(log.clip(upper=100)) == "saturated"


@decided_by(measures, OFFSET=0.0)
def a_flow_about_its_set_point_has_no_offset():
    return finding_of(flow(), tag="FIC1") == "good"


@decided_by(measures, NO_LEVEL=measures.re.compile(""))
def a_level_may_keep_an_offset():
    return finding_of(simulate(2000, **LEVEL, integral_time=np.inf, extra_load=20.0), tag="LIC1") == "good"


# Loops that act on each other


@decided_by(groups, COHERENT=0.0)
def cycles_that_share_a_period_by_chance_are_no_group():
    one = ringing(30, 0.99, 2 * ROWS)
    signatures = [groups.signature(half, 30.0) for half in np.split(one, 2)]
    return not groups.cycling_together(signatures)


@decided_by(groups, SAME_SCALE=NEVER)
def a_set_point_that_merely_goes_the_same_way_is_no_slaves():
    return not groups._is_scaled_copy(noise() + noise(1), noise())


@decided_by(groups, FEWEST_MOVES=0)
def one_shared_step_makes_no_cascade():
    step = between(5, 6, 1.0, 0.0)
    return not groups._is_scaled_copy(step, step)


@pytest.mark.parametrize(("case", "module", "name", "idle"), RULES)
def test_a_rule_decides_its_case(case, module, name, idle, monkeypatch):
    assert case(), "It is judged wrongly."
    monkeypatch.setattr(module, name, idle)
    assert not case(), "It does not depend on the rule."

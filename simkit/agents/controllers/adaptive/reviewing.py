"""Keeping a model right while it is in charge. Only a surprise leads to a fit, so a loop at rest forgets nothing.

`filter_row` notices a surprise, which begins an *episode*. While that lasts, `review` fits the gain again from time to
time, and also the dead time or the valve's curve if the gain alone does not explain it. Wrong lags mimic
both another gain and a curve, so those must also stand up to a fit of the lags. If nothing explains the episode, the
whole model is fitted again when it ends.
"""

import math

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.fitting import (
    DECISIVE,
    MOST_ASYMMETRY,
    Fit,
    descend,
    free_rates,
    is_better,
    place_jump,
    search,
    uncertainty,
)
from simkit.agents.controllers.adaptive.model import (
    crossover_of,
    distance,
    flow_at,
    input_for,
    output_authority,
    replay,
    rescale,
    slope_at,
)
from simkit.agents.controllers.adaptive.process_filter import (
    DEAD_TIME,
    DECAY,
    LOG_DRIFT,
    LOG_INERTIA,
    LOG_JITTER,
    PATH,
    RATE,
)
from simkit.agents.controllers.adaptive.record import spread_of
from simkit.agents.controllers.adaptive.tuner import CERTAIN, HORIZON_ROWS, SelfTuner, aim_fit, redesign
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import copy, inlined, outlined

SURPRISE = 5.0  # times the usual variance of the innovations
RECENT_ROWS = 5.0  # over which their recent variance is taken
USUAL_ROWS = 400.0  # the memory of their usual variance
OUTLIER = 100.0  # times the usual variance: the most that one innovation adds to the recent one
WINSORISED = 3.0  # and the most that it adds to the usual one
WINSORISED_MEAN = 0.85  # of the square of a standard normal variable that is cut off there
SHORTEST_SPAN = 20  # rows
REVIEWS = 8  # of the gain, in the span of a response
# The valve's curvature is the logarithm of its slope at one limit over that at the other.
CURVE_STEP = 0.5
MOST_CURVATURE = 4.5
LATER = 0.2  # radians at the crossover: a change of the dead time that matters
LATER_STARTS = (0.3, 1.0)  # radians at the crossover, by which a search for a longer dead time starts later


@inlined
def span_rows(tuner: SelfTuner) -> int:
    """Return the rows of the record over which a controlled response plays out."""
    return max(int(tuner.model.span[0] / tuner.record.stride[0]), SHORTEST_SPAN)


@inlined
def filter_row(tuner: SelfTuner) -> None:
    """Filter the new row, and keep track of surprises."""
    model = tuner.model
    record = tuner.record
    surprises = tuner.surprises
    row = record.length[0] - 1
    surprised = False
    for i in range(len(model.paths)):
        sampled = model.sampled[i]
        pf.filter_ahead(sampled, sampled[pf.WALK], 0.0, record.inputs, row - 1, model.filters[i])
        if np.isnan(record.outputs[row, i]):
            continue
        error, variance = pf.correct(model.filters[i], record.outputs[row, i])
        ratio = error * error / (variance * surprises.usual[i])
        surprises.recent[i] += (min(ratio, OUTLIER) - surprises.recent[i]) / RECENT_ROWS
        growth = 1.0 + (min(ratio, WINSORISED) - WINSORISED_MEAN) / USUAL_ROWS
        noise_variance = model.noise[i] ** 2 / record.stride[0]
        surprises.usual[i] = max(surprises.usual[i] * growth, noise_variance / 2)
        if surprises.recent[i] > SURPRISE:
            surprised = True
    surprises.quiet[0] = 0 if surprised else surprises.quiet[0] + 1
    if surprised or surprises.age[0] >= 0:
        surprises.age[0] += 1


@inlined
def _convert_flow(tuner: SelfTuner, flows: Floats, old_curvature: float, new_curvature: float) -> None:
    model = tuner.model
    model.curvature[0] = old_curvature
    valve_input = input_for(model, flows[0])
    model.curvature[0] = new_curvature
    flows[0] = flow_at(model, valve_input)


@outlined
def bend(tuner: SelfTuner, steps: int) -> None:
    """Set the valve's curvature, in steps of `CURVE_STEP`, and convert every flow that is stored."""
    model = tuner.model
    old = model.curvature[0]
    new = steps * CURVE_STEP / model.input_ranges[0]
    _convert_flow(tuner, tuner.wanted, old, new)
    _convert_flow(tuner, tuner.before, old, new)
    for row in range(tuner.record.length[0]):
        _convert_flow(tuner, tuner.record.inputs[row], old, new)
    model.limits.low[0] = flow_at(model, model.input_limits.low[0])
    model.limits.high[0] = flow_at(model, model.input_limits.high[0])


@outlined
def _checked_against_lags(tuner: SelfTuner, factor: float, gain_cost: float, clean: float) -> float:
    """Return a factor on the gain, unless other lags explain the episode better. The crossover's gain then counts."""
    fit = tuner.fit
    gain_variance = fit.variance[0]
    cost = _fit_lags(tuner)
    beats_gain = cost + tuner.rules.lag_charge < gain_cost and _leaves_less(fit, gain_variance, clean)
    if not beats_gain:
        return factor
    tuner.surprises.refuted[0] = 1
    crossover = tuner.model.crossover[0]
    at_crossover = pf.magnitude(fit.model, 0, crossover) / pf.magnitude(tuner.model.paths[0], 0, crossover)
    return at_crossover if factor < 1.0 else max(min(factor, at_crossover), 1.0)


@inlined
def _leaves_less(fit: Fit, gain_variance: float, clean: float) -> bool:
    """Whether a richer fit leaves far less unexplained than the gain alone did. One that is not `clean` needs more."""
    unexplained = fit.variance[0] - fit.floor[0]
    unexplained_by_gain = gain_variance - fit.floor[0]
    needed_ratio = 2.0 if fit.variance[0] < clean else 4.0
    return bool(unexplained < unexplained_by_gain / needed_ratio)


@inlined
def _explains(fit: Fit, cost: float, gain_cost: float, gain_variance: float, clean: float) -> bool:
    """Whether a richer fit has proved itself against that of the gain alone."""
    return bool(gain_cost - cost > 2.0 * DECISIVE and _leaves_less(fit, gain_variance, clean))


@inlined
def _return_to_gain_alone(tuner: SelfTuner) -> None:
    """Go back to the fit that was put aside in `fit.plain`."""
    copy(tuner.fit.plain, tuner.fit.model)
    descend(tuner.fit, tuner.record, 1)


@outlined
def _fit_lags(tuner: SelfTuner) -> float:
    """Fit the lags and the dead time along with the gain, and return the cost."""
    fit = tuner.fit
    crossover = tuner.model.crossover[0]
    fit.scales[LOG_INERTIA] = 1.0
    fit.scales[DECAY] = crossover
    fit.scales[DEAD_TIME] = 1.0 / crossover
    cost = descend(fit, tuner.record, 5)
    fit.scales[LOG_INERTIA] = 0.0
    fit.scales[DECAY] = 0.0
    fit.scales[DEAD_TIME] = 0.0
    return cost


@outlined
def _bend_to_best(tuner: SelfTuner, start: int, start_cost: float) -> int:
    """Bend the valve's curve step by step, each with its best gain, while the fit improves. Return its steps."""
    best = start
    least = start_cost
    for direction in (1, -1):
        while abs(best + direction) * CURVE_STEP <= MOST_CURVATURE and (best - start) * direction >= 0:
            bend(tuner, best + direction)
            cost = descend(tuner.fit, tuner.record, 2)
            if not is_better(cost, least):
                break
            least = cost
            best += direction
    bend(tuner, best)
    return best


@outlined
def _fit_curve(tuner: SelfTuner, gain_cost: float, clean: float) -> bool:
    """Take up another curve of the valve, if it explains the episode and other lags do not explain it better."""
    model = tuner.model
    fit = tuner.fit
    gain_variance = fit.variance[0]
    copy(fit.model, fit.plain)
    start = round(model.curvature[0] * model.input_ranges[0] / CURVE_STEP)
    best = _bend_to_best(tuner, start, gain_cost)
    cost = gain_cost if best == start else descend(fit, tuner.record, 3)
    explained = _explains(fit, cost, gain_cost, gain_variance, clean)
    copy(fit.model, fit.rival)
    bend(tuner, start)
    copy(fit.plain, fit.model)
    if explained and cost < _fit_lags(tuner) + tuner.rules.lag_charge:
        bend(tuner, best)
        copy(fit.rival, fit.model)
        descend(fit, tuner.record, 1)
        return True
    _return_to_gain_alone(tuner)
    return False


@outlined
def _fit_dead_time(tuner: SelfTuner, gain_cost: float, clean: float) -> bool:
    """Take up a longer one if it explains the episode. Waiting for the loop to oscillate would be too late."""
    fit = tuner.fit
    known = tuner.model.paths[0]
    crossover = tuner.model.crossover[0]
    gain_variance = fit.variance[0]
    copy(fit.model, fit.plain)
    fit.scales[DEAD_TIME] = 1.0 / crossover
    for later in LATER_STARTS:
        copy(fit.plain, fit.model)
        fit.model[RATE] = known[RATE]
        fit.model[DEAD_TIME] = known[DEAD_TIME] + later / crossover
        cost = descend(fit, tuner.record, 4)
        explained = _explains(fit, cost, gain_cost, gain_variance, clean) and fit.variance[0] < clean
        matters = fit.model[DEAD_TIME] > known[DEAD_TIME] + LATER / crossover
        if explained and matters and 0.5 < fit.model[RATE] / known[RATE] < 4.0:
            known[DEAD_TIME] = fit.model[DEAD_TIME]
            known[RATE] = fit.model[RATE]
            return True
    fit.scales[DEAD_TIME] = 0.0
    _return_to_gain_alone(tuner)
    return False


@inlined
def _tolerated_variance(tuner: SelfTuner, i: int) -> float:
    """Return the variance of a fit's errors above which it does not explain the episode of output i."""
    usual = max(tuner.surprises.usual[i], tuner.surprises.tolerated[i])
    return float(2.0 * usual + 1.5 * tuner.fit.floor[0])


@inlined
def _clean_variance(tuner: SelfTuner, i: int) -> float:
    """Return the variance of a fit's errors below which it leaves only noise."""
    return float(2.0 * tuner.surprises.usual[i] + 1.5 * tuner.fit.floor[0])


@outlined
def _fit_gain(tuner: SelfTuner, i: int, rows: int) -> tuple[float, bool]:
    """Fit the gains to an episode, with a jump of the load if one is needed.

    Returns the cost, and whether that is clearly better than the known gains.
    """
    model = tuner.model
    fit = tuner.fit
    record = tuner.record
    free_rates(fit, record, 1.0)
    known_cost = descend(fit, record, 0)
    known_variance = fit.variance[0]
    cost = descend(fit, record, 2)
    move = spread_of(record.inputs, 0, fit.first[0], record.length[0])
    may_jump = rows > SHORTEST_SPAN and not move > tuner.rules.move_hiding_load * model.ranges[0]
    if may_jump and fit.variance[0] > _tolerated_variance(tuner, i) and place_jump(fit, record):
        for k in range(record.inputs.shape[1]):
            fit.model[RATE + PATH * k] = model.paths[i, RATE + PATH * k]
        known_cost = descend(fit, record, 0)
        known_variance = fit.variance[0]
        cost = descend(fit, record, 2)
    return cost, bool(known_cost - cost > DECISIVE and fit.variance[0] < known_variance / 2)


@inlined
def _move_share(tuner: SelfTuner) -> float:
    """Return the share of its range that the input covered, over the rows that act on the fitted ones."""
    record = tuner.record
    first = tuner.fit.first[0] - int(tuner.fit.model[DEAD_TIME]) // record.stride[0]
    return float(spread_of(record.inputs, 0, first, record.length[0]) / tuner.model.ranges[0])


@inlined
def _change_gain(tuner: SelfTuner, factor: float, explained: bool) -> None:
    """Multiply a single loop's gain. Unless that has `explained` the episode, it may only rise, or undo such a rise."""
    rules = tuner.rules
    raised = tuner.surprises.raised
    factor = max(factor, rules.most_fall)
    if explained:
        raised[0] = 1.0
    else:
        factor = max(factor, 1.0 / raised[0])
        raised[0] *= factor
    tuner.model.paths[0, RATE] *= factor
    rescale(tuner.law, tuner.model, tuner.record.stride[0], factor)
    replay(tuner.model, tuner.record, tuner.fit.first[0])
    if factor * rules.slope_change < 1.0:  # the noise may now set the speed
        tuner.outdated[0] = 1


@outlined
def _review_single_loop(tuner: SelfTuner, rows: int, steady_input: float) -> None:
    """A higher gain is believed readily, since that makes the law gentler. A lower one must explain nearly all."""
    model = tuner.model
    fit = tuner.fit
    rules = tuner.rules
    cost, is_clear = _fit_gain(tuner, 0, rows)
    clean = _clean_variance(tuner, 0)
    move = _move_share(tuner)
    if move > rules.move_for_dead_time and fit.variance[0] > clean and _fit_dead_time(tuner, cost, clean):
        redesign(tuner, rows, 1.0, steady_input)
        return

    ticks = rows * tuner.record.stride[0]
    half_played = ticks > model.span[0] / 2
    may_bend = half_played and move > rules.move_for_curve and not np.isnan(model.centre)
    bent = may_bend and _fit_curve(tuner, cost, clean)
    if fit.variance[0] > _tolerated_variance(tuner, 0):
        tuner.surprises.refuted[0] = 1
    factor = fit.model[RATE] / model.paths[0, RATE]
    if bent:
        _change_gain(tuner, factor, True)
        return
    is_sure = uncertainty(fit, model.crossover[0], model.ranges) < 1.5 * CERTAIN
    if not (is_clear and is_sure) or rules.lower_gain <= factor <= rules.higher_gain:
        return

    delay_dominant = fit.model[DEAD_TIME] * fit.model[DECAY] > 1.0
    least_move = rules.move_for_delayed_gain if delay_dominant else rules.move_for_lower_gain
    explained = half_played and move > least_move and fit.variance[0] < clean
    factor = _checked_against_lags(tuner, factor, cost, clean)
    undoes_rise = factor < 1.0 / rules.undone_rise and tuner.surprises.raised[0] > rules.undone_rise
    played_out = ticks > rules.whole_response * model.span[0]
    is_higher = factor > rules.higher_gain and move > rules.move_for_higher_gain
    is_lower = played_out and (explained or undoes_rise) and rules.least_gain < factor < rules.lower_gain
    if is_higher or is_lower:
        _change_gain(tuner, factor, explained)


@outlined
def _review_gain(tuner: SelfTuner, i: int, rows: int, steady_input: float) -> None:
    """Fit the gains of output i. With several paths they are not taken up, and only show whether the model fails."""
    model = tuner.model
    record = tuner.record
    aim_fit(tuner, i, rows, model.span[0] / 3, tuner.rules.gain_slack, model.crossover[0] / 4)
    if spread_of(record.outputs, i, tuner.fit.first[0], record.length[0]) < tuner.rules.worth_a_fit * model.noise[i]:
        return
    if len(model.paths) == 1 and model.ranges.size == 1:
        _review_single_loop(tuner, rows, steady_input)
    else:
        _fit_gain(tuner, i, rows)
        if tuner.fit.variance[0] > _tolerated_variance(tuner, i):
            tuner.surprises.refuted[0] = 1


@inlined
def _is_plausible(tuner: SelfTuner, i: int, found: Floats) -> bool:
    """Under feedback a fit may take the controller for the plant, which then seems quick and of the other sign."""
    model = tuner.model
    known = model.paths[i]
    ranges = model.ranges
    crossover = model.crossover[0]
    speed_ratio = crossover_of(found, ranges, model.noise[i]) / crossover_of(known, ranges, model.noise[i])
    if not tuner.rules.slowest_refit < speed_ratio < tuner.rules.fastest_refit:
        return False
    for k in range(ranges.size):
        is_weak = pf.magnitude(known, k, crossover) * ranges[k] < 0.2 * output_authority(known, ranges, crossover)
        keeps_sign = found[RATE + PATH * k] * known[RATE + PATH * k] > 0.0
        if not (is_weak or keeps_sign):
            return False
    valve_moves = abs(found[pf.ASYMMETRY]) < MOST_ASYMMETRY  # at its bound, it stands for a valve that has stuck
    is_stable_enough = found[DECAY] > min(2.0 * known[DECAY], -0.1 * crossover)
    return bool(valve_moves and is_stable_enough)


@inlined
def _cost_of_known(tuner: SelfTuner, known: Floats) -> float:
    """Return the cost of the known model with the load that suits it best, starting from that of `fit.best`."""
    fit = tuner.fit
    for number in range(known.size):
        if LOG_DRIFT <= number <= LOG_JITTER:
            fit.scales[number] = 1.0
            fit.model[number] = fit.best[number]
        else:
            fit.scales[number] = 0.0
            fit.model[number] = known[number]
    return descend(fit, tuner.record, 4)


@outlined
def review_shape(tuner: SelfTuner, rows: int, urgent: bool) -> bool:
    """Fit everything again, and return whether a clearly better model was taken up.

    One that is unlike the known one must be found twice, unless the matter is `urgent`.
    """
    model = tuner.model
    fit = tuner.fit
    surprises = tuner.surprises
    crossover = model.crossover[0]
    if tuner.record.inputs.shape[1] > model.ranges.size:  # a measured disturbance moves before it is felt
        rows += HORIZON_ROWS // 2
    changed = False
    for i in range(len(model.paths)):
        known = model.paths[i]
        aim_fit(tuner, i, rows, model.span[0] / 2, tuner.rules.shape_slack, crossover / 2)
        cost = search(fit, tuner.record, known)
        variance = fit.variance[0]
        crossover_doubt = uncertainty(fit, crossover, model.ranges)
        slow_doubt = uncertainty(fit, 1.5 / model.span[0], model.ranges)
        is_sure = crossover_doubt < CERTAIN and slow_doubt < 3.0 * CERTAIN
        copy(fit.model, fit.best)
        known_cost = _cost_of_known(tuner, known)
        is_clear = known_cost - cost > 2.0 * DECISIVE and variance < 0.6 * fit.variance[0]
        surprises.tolerated[i] = min(variance, 30.0 * surprises.usual[i])
        if is_clear and is_sure and _is_plausible(tuner, i, fit.best):
            from_rival = distance(fit.best, surprises.rivals[i], model.ranges, crossover)
            from_known = distance(fit.best, known, model.ranges, crossover)
            if urgent or min(from_rival, from_known) < tuner.rules.confirmation:
                copy(fit.best, known)
                changed = True
            copy(fit.best, surprises.rivals[i])
    return changed


@outlined
def _is_growing(tuner: SelfTuner, rows: int) -> bool:
    """Whether an output has moved further in the second half of these last rows than in the first."""
    record = tuner.record
    stop = record.length[0]
    middle = stop - rows // 2
    for i in range(len(tuner.model.paths)):
        if spread_of(record.outputs, i, middle, stop) > spread_of(record.outputs, i, stop - rows, middle):
            return True
    return False


@inlined
def _end_episode(tuner: SelfTuner, rows: int, has_calmed: bool) -> None:
    """Review the whole model if no gain has explained the episode.

    One that passed well undoes half a strike. One that ran out of time while the output was growing did not pass well.
    """
    surprises = tuner.surprises
    on_probation = surprises.probation[0] > 0
    refuted = surprises.refuted[0] != 0
    passed_well = not refuted and (has_calmed or not _is_growing(tuner, rows))
    if (refuted or on_probation) and review_shape(tuner, rows, on_probation):
        tuner.strikes[0] = 0.0
        tuner.outdated[0] = 1
    elif tuner.strikes[0] > 0.0 and passed_well:
        tuner.strikes[0] = max(tuner.strikes[0] - 0.5, 0.0)
        tuner.outdated[0] = 1
    surprises.probation[0] = max(surprises.probation[0] - 1, 0)
    surprises.age[0] = -1


@outlined
def review(tuner: SelfTuner, steady: Floats) -> None:
    """At the end of a row: review the model if an episode calls for it, and design the law again if it is outdated."""
    model = tuner.model
    surprises = tuner.surprises
    age = surprises.age[0]
    span = span_rows(tuner)
    has_calmed = surprises.quiet[0] > span // 2 and age >= span
    ended = has_calmed or age >= 2 * span
    is_due = age >= SHORTEST_SPAN // 2 and age % (span // REVIEWS) == 0
    if ended or is_due:
        surprises.refuted[0] = 0
        for i in range(len(model.paths)):
            _review_gain(tuner, i, min(age + 1, 3 * span // 2), steady[0])
    if ended:
        _end_episode(tuner, age + 1, has_calmed)
    slope = slope_at(model, steady[0]) * model.input_ranges[0] / model.ranges[0]
    slope_has_changed = not 1.0 / tuner.rules.slope_change < slope < tuner.rules.slope_change
    if surprises.age[0] < 0 and (tuner.outdated[0] or slope_has_changed):
        redesign(tuner, max(age + 1, span), math.pow(2.0, tuner.strikes[0]), steady[0])

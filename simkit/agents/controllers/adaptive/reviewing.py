"""Keeping a model right while it is in charge. Only a surprise leads to a fit, so a loop at rest forgets nothing."""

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
    Model,
    crossover_of,
    distance,
    flow_at,
    input_for,
    reach,
    replay,
    rescale,
    slope_at,
)
from simkit.agents.controllers.adaptive.process_filter import DEAD_TIME, DECAY, LOG_DRIFT, LOG_JITTER, PATH, RATE
from simkit.agents.controllers.adaptive.record import spread_of
from simkit.agents.controllers.adaptive.tuner import CERTAIN, HORIZON_ROWS, SelfTuner, aim_fit, redesign
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import copy, inlined, outlined

SURPRISE, RECENT_ROWS = 5.0, 5.0  # times the usual variance of the innovations, over so many rows
USUAL_ROWS = 400.0  # the memory of that variance
SHORTEST_SPAN = 20  # rows
REVIEWS = 8  # of the gain, in the span of a response
WORTH_A_FIT = 9.0  # deviations of the noise, that an output must have moved
GAIN_SLACK, SHAPE_SLACK = 0.02, 0.005  # of the output's spread
HIGHER, LOWER = 1.2, 0.85  # a gain between these, over the model's, is left alone
MOST_FALL, MOST_RISE = 0.3, 4.0  # of the gain, at one review
CURVE_STEP, MOST_CURVATURE = 0.5, 4.5  # logarithms of the slope at one limit over that at the other
# Of its range, that an input must have covered to show each of these. In a small move, a valve's friction mimics them.
SHOWS_GAIN, SHOWS_DELAY, SHOWS_CURVE = 0.06, 0.1, 0.2
HIDES_LOAD = 0.5  # in a move as wide as this, a jump of the load would be confused with the valve's curve
WHOLE_RESPONSE = 0.95  # of the span; a lower gain, which makes the law bolder, must explain so long an episode
SHOWS_DELAYED_GAIN = 0.08
LATER, LATER_BY = 0.2, (0.3, 1.0)  # radians at the crossover: a change of dead time that matters, and those tried
SLOPE_CHANGE = 1.4  # the factor by which the loop's gain may leave that of its design


@inlined
def span_rows(tuner: SelfTuner) -> int:
    return max(int(tuner.model.span[0] / tuner.record.stride[0]), SHORTEST_SPAN)


@inlined
def filter_row(tuner: SelfTuner) -> None:
    """Filter the new row, and keep track of surprises."""
    model, record, surprises, surprised = tuner.model, tuner.record, tuner.surprises, False
    row = record.length[0] - 1
    for i in range(len(model.paths)):
        pf.filter_ahead(model.sampled[i], model.sampled[i, pf.WALK], 0.0, record.inputs, row - 1, model.filters[i])
        if not np.isnan(record.outputs[row, i]):
            error, variance = pf.correct(model.filters[i], record.outputs[row, i])
            ratio = error * error / (variance * surprises.usual[i])
            surprises.recent[i] += (min(ratio, 100.0) - surprises.recent[i]) / RECENT_ROWS
            usual = surprises.usual[i] * (
                1.0 + (min(ratio, 3.0) - 0.85) / USUAL_ROWS
            )  # 0.85 is the mean of that minimum
            surprises.usual[i] = max(usual, model.noise[i] ** 2 / record.stride[0] / 2)
            surprised |= surprises.recent[i] > SURPRISE
    surprises.quiet[0] = 0 if surprised else surprises.quiet[0] + 1
    surprises.age[0] += surprised or surprises.age[0] >= 0


@outlined
def bend(tuner: SelfTuner, steps: int) -> None:
    """Set the valve's curvature, in steps, and bring all that holds flows into line."""
    model, record, old = tuner.model, tuner.record, tuner.model.curvature[0]
    new = steps * CURVE_STEP / model.input_ranges[0]
    for row in range(-2, record.length[0]):
        flows = tuner.wanted if row == -2 else tuner.before if row == -1 else record.inputs[row]
        model.curvature[0] = old
        value, model.curvature[0] = input_for(model, flows[0]), new
        flows[0] = flow_at(model, value)
    model.limits.low[0] = flow_at(model, model.input_limits.low[0])
    model.limits.high[0] = flow_at(model, model.input_limits.high[0])


@inlined
def _explains(fit: Fit, cost: float, rival_cost: float, rival_variance: float, clean: float) -> bool:
    """Whether a wider model than the gain alone has proved itself."""
    unexplained = fit.variance[0] - fit.floor[0]
    return bool(
        rival_cost - cost > 2.0 * DECISIVE
        and unexplained < (rival_variance - fit.floor[0]) / (2.0 if fit.variance[0] < clean else 4.0)
    )


@outlined
def _fit_curve(tuner: SelfTuner, first: float, clean: float) -> bool:
    """Bend the curve step by step, each with its best gain, while the fit improves. Returns whether that is kept."""
    model, fit, variance, least = tuner.model, tuner.fit, tuner.fit.variance[0], first
    start = best = round(model.curvature[0] * model.input_ranges[0] / CURVE_STEP)
    copy(fit.model, fit.plain)
    for direction in (1, -1):
        while abs(best + direction) * CURVE_STEP <= MOST_CURVATURE and (best - start) * direction >= 0:
            bend(tuner, best + direction)
            found = descend(fit, tuner.record, 2)
            if not is_better(found, least):
                break
            least, best = found, best + direction
    bend(tuner, best)
    if best != start and _explains(fit, descend(fit, tuner.record, 3), first, variance, clean):
        return True
    bend(tuner, start)
    copy(fit.plain, fit.model)
    descend(fit, tuner.record, 1)
    return False


@outlined
def _fit_dead_time(tuner: SelfTuner, first: float, clean: float) -> bool:
    """Take up a longer one if it explains the episode. Waiting for the loop to oscillate would be too late."""
    fit, known, variance, crossover = tuner.fit, tuner.model.paths[0], tuner.fit.variance[0], tuner.model.crossover[0]
    copy(fit.model, fit.plain)
    fit.scales[DEAD_TIME] = 1.0 / crossover
    for later in LATER_BY:
        copy(fit.plain, fit.model)
        fit.model[RATE], fit.model[DEAD_TIME] = known[RATE], known[DEAD_TIME] + later / crossover
        explained = _explains(fit, descend(fit, tuner.record, 4), first, variance, clean) and fit.variance[0] < clean
        if (
            explained
            and fit.model[DEAD_TIME] > known[DEAD_TIME] + LATER / crossover
            and 0.5 < fit.model[RATE] / known[RATE] < MOST_RISE
        ):
            known[DEAD_TIME], known[RATE] = fit.model[DEAD_TIME], fit.model[RATE]
            return True
    copy(fit.plain, fit.model)
    fit.scales[DEAD_TIME] = 0.0
    descend(fit, tuner.record, 1)
    return False


@outlined
def _review_gain(tuner: SelfTuner, i: int, rows: int, at: float) -> None:
    """A higher gain is believed readily, since that makes the law gentler. A lower one must explain nearly all,
    unless it only undoes a rise that did not."""
    model, fit, record, surprises = tuner.model, tuner.fit, tuner.record, tuner.surprises
    aim_fit(tuner, i, rows, model.span[0] / 3, GAIN_SLACK, model.crossover[0] / 4)
    if spread_of(record.outputs, i, fit.first[0], record.length[0]) < WORTH_A_FIT * model.noise[i]:
        return
    free_rates(fit, record, 1.0)
    before = descend(fit, record, 0)
    was, allowed = fit.variance[0], 2.0 * max(surprises.usual[i], surprises.tolerated[i]) + 1.5 * fit.floor[0]
    after = descend(fit, record, 2)
    is_wide = spread_of(record.inputs, 0, fit.first[0], record.length[0]) > HIDES_LOAD * model.ranges[0]
    if fit.variance[0] > allowed and rows > SHORTEST_SPAN and not is_wide and place_jump(fit, record):
        for k in range(record.inputs.shape[1]):
            fit.model[RATE + PATH * k] = model.paths[i, RATE + PATH * k]
        before = descend(fit, record, 0)
        was = fit.variance[0]
        after = descend(fit, record, 2)
    clean, lone = 2.0 * surprises.usual[i] + 1.5 * fit.floor[0], len(model.paths) * model.ranges.size == 1
    complete = rows * record.stride[0] > model.span[0] / 2
    covered = (
        spread_of(record.inputs, 0, fit.first[0] - int(fit.model[DEAD_TIME]) // record.stride[0], record.length[0])
        / model.ranges[0]
    )
    if lone and covered > SHOWS_DELAY and fit.variance[0] > clean and _fit_dead_time(tuner, after, clean):
        redesign(tuner, rows, 1.0, at)
        return
    bent = (
        lone and complete and covered > SHOWS_CURVE and not np.isnan(model.centre) and _fit_curve(tuner, after, clean)
    )
    surprises.refuted[0] |= fit.variance[0] > allowed
    if not lone:
        return
    factor, sure = (
        fit.model[RATE] / model.paths[i, RATE],
        uncertainty(fit, model.crossover[0], model.ranges) < 1.5 * CERTAIN,
    )
    # Behind a long dead time, backlash mimics a lower gain over a wider move, and believing it makes the loop burst.
    delay_dominant = fit.model[DEAD_TIME] * fit.model[DECAY] > 1.0
    explained = (
        complete and covered > (SHOWS_DELAYED_GAIN if delay_dominant else SHOWS_GAIN) and fit.variance[0] < clean
    )
    clear = sure and before - after > DECISIVE and fit.variance[0] < was / 2
    undoing = complete and factor < 1.0 / SLOPE_CHANGE and surprises.raised[0] > SLOPE_CHANGE
    higher = factor > HIGHER and covered > SHOWS_GAIN / 2
    played_out = rows * record.stride[0] > WHOLE_RESPONSE * model.span[0]
    lower = played_out and (explained or undoing) and 0.1 < factor < LOWER
    if bent or (clear and (higher or lower)):
        factor = min(max(factor, MOST_FALL, 0.0 if explained or bent else 1.0 / surprises.raised[0]), MOST_RISE)
        surprises.raised[0] = 1.0 if explained or bent else surprises.raised[0] * factor
        model.paths[i, RATE] *= factor
        rescale(tuner.law, model, record.stride[0], factor)
        replay(model, record, fit.first[0])
        tuner.outdated[0] |= factor * SLOPE_CHANGE < 1.0  # the noise may now set the speed


@inlined
def _is_plausible(model: Model, i: int, found: Floats) -> bool:
    """Under feedback a fit may take the controller for the plant, which then seems quick and of the other sign."""
    known, ranges, crossover = model.paths[i], model.ranges, model.crossover[0]
    alike = 0.35 < crossover_of(found, ranges, model.noise[i]) / crossover_of(known, ranges, model.noise[i]) < 1.4
    for k in range(ranges.size):
        weak = pf.magnitude(known, k, crossover) * ranges[k] < 0.2 * reach(known, ranges, crossover)
        alike &= weak or found[RATE + PATH * k] * known[RATE + PATH * k] > 0.0
    alike &= abs(found[pf.ASYMMETRY]) < MOST_ASYMMETRY  # at its bound, it stands for a valve that has stuck
    return alike and found[DECAY] > min(2.0 * known[DECAY], -0.1 * crossover)


@outlined
def review_shape(tuner: SelfTuner, rows: int, urgent: bool) -> bool:
    """Fit everything again, and return whether a clearly better model was taken up.

    One that is unlike the known one must be found twice, unless the matter is `urgent`.
    """
    model, fit, record, surprises, changed = tuner.model, tuner.fit, tuner.record, tuner.surprises, False
    rows += HORIZON_ROWS // 2 * (record.inputs.shape[1] > model.ranges.size)  # a disturbance moves before it is felt
    for i in range(len(model.paths)):
        known, crossover = model.paths[i], model.crossover[0]
        aim_fit(tuner, i, rows, model.span[0] / 2, SHAPE_SLACK, crossover / 2)
        after = search(fit, record, known)
        variance, doubt = fit.variance[0], uncertainty(fit, crossover, model.ranges)
        sure = doubt < CERTAIN and uncertainty(fit, 1.5 / model.span[0], model.ranges) < 3.0 * CERTAIN
        copy(fit.model, fit.best)
        for a in range(known.size):  # the known model, with the load that suits it best
            fit.scales[a] = 1.0 * (LOG_DRIFT <= a <= LOG_JITTER)
            fit.model[a] = fit.best[a] if fit.scales[a] else known[a]
        better = descend(fit, record, 4) - after > 2.0 * DECISIVE and variance < 0.6 * fit.variance[0]
        surprises.tolerated[i] = min(variance, 30.0 * surprises.usual[i])
        if better and sure and _is_plausible(model, i, fit.best):
            nearest = min(
                distance(fit.best, surprises.rivals[i], model.ranges, crossover),
                distance(fit.best, known, model.ranges, crossover),
            )
            if urgent or nearest < 3.0 * CERTAIN:
                copy(fit.best, known)
                changed = True
            copy(fit.best, surprises.rivals[i])
    return changed


@outlined
def review(tuner: SelfTuner, steady: Floats) -> None:
    """At the end of a row. The gain is reviewed as an episode goes on, and the shape at its end if no gain explains
    it."""
    model, surprises, age, span = tuner.model, tuner.surprises, tuner.surprises.age[0], span_rows(tuner)
    ended = (surprises.quiet[0] > span // 2 and age >= span) or age >= 2 * span
    if ended or (age >= SHORTEST_SPAN // 2 and age % (span // REVIEWS) == 0):
        surprises.refuted[0] = 0
        for i in range(len(model.paths)):
            _review_gain(tuner, i, min(age + 1, 3 * span // 2), steady[0])
    if ended:
        changed = (surprises.refuted[0] != 0 or surprises.probation[0] > 0) and review_shape(
            tuner, age + 1, surprises.probation[0] > 0
        )
        surprises.probation[0] = max(surprises.probation[0] - 1, 0)
        if changed or (tuner.strikes[0] > 0.0 and not surprises.refuted[0]):
            tuner.strikes[0], tuner.outdated[0] = 0.0 if changed else max(tuner.strikes[0] - 0.5, 0.0), 1
        surprises.age[0] = -1
    slope = slope_at(model, steady[0]) * model.input_ranges[0] / model.ranges[0]
    if surprises.age[0] < 0 and (tuner.outdated[0] or not 1.0 / SLOPE_CHANGE < slope < SLOPE_CHANGE):
        redesign(tuner, max(age + 1, span), math.pow(2.0, tuner.strikes[0]), steady[0])

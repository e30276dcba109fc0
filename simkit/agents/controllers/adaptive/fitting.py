"""Fitting one output's model to the record, by maximum likelihood. The load may make one large jump."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.process_filter import (
    ASYMMETRY,
    DEAD_TIME,
    DECAY,
    LOG_DRIFT,
    LOG_INERTIA,
    LOG_JITTER,
    PATH,
    RATE,
    ZERO,
)
from simkit.agents.controllers.adaptive.record import ROWS, Record, spread_of
from simkit.compiling.fields import Floats, Ints, cell, counter
from simkit.compiling.kernels import copy, inlined, outlined
from simkit.methods.dense import cholesky, cholesky_solve

NUDGE = 1e-4  # of a number's scale, for its derivative
DECISIVE = 8.0  # a gain in the log likelihood
TIE = 1e-3  # a gain in the log likelihood that may be due to rounding alone
CONVERGED, ITERATIONS = 0.2, 8  # a gain in the log likelihood that ends a descent, and its most steps
JUMP_PLACES, JUMP_SIZE = 14, 100.0  # at which a jump of the load is tried, and its effect in deviations of the noise
NO_JUMP = -ROWS
# What each of these must gain in the log likelihood. A lead can cancel a lag, which then slows the answer to loads.
JUMP_CHARGE = 1.5 * DECISIVE
ZERO_CHARGE = 0.5 * DECISIVE
LEAD_CHARGE = 1.5 * DECISIVE
ASYMMETRY_CHARGE = 2.0 * DECISIVE
CANCELLING = 2.0  # times the inertia; a longer lead does more than cancel it, and is not charged as one
CALM = 0.5  # over the fit's `time`: the frequency of a load's drift that explains little
MOST_ASYMMETRY = math.log(20.0)
# Where searches start, in units of the fit's `time`: a quick lag, a slow one with a restless load, and two slow ones.
FIRST_INERTIAS, FIRST_DECAYS, FIRST_JITTERS = (0.04, 0.1, 0.4), (4.0, 0.5, 0.5), (0.5, 3.0, 0.5)
DEAD_TIMES = (0.0, 0.06, 0.16, 0.3, 0.48, 0.7, 0.96, 1.26)


class Fit(NamedTuple):
    output: Ints
    first: Ints  # row
    jump: Ints  # the first row at which the load may jump
    jump_rows: Ints
    time: Floats  # ticks over which the plant is expected to answer
    fastest: Floats  # the drift's highest frequency; under feedback, a free one lets the fit mimic the controller
    floor: Floats  # the least variance that the errors are taken to have
    variance: Floats  # of the last errors
    model: Floats
    centre: Floats  # where the last descent began
    scales: Floats  # how far each number is expected to be from there; 0 holds it
    trial: Floats
    best: Floats
    plain: Floats  # the best before zeros were tried
    jumping: Floats  # the first that had a jump
    rival: Floats  # the best with an unusual shape, while a plain one is tried
    step: Floats
    sampled: Floats
    state: Floats  # of the filter, a row after the last
    errors: Floats  # (numbers, rows): their derivatives, and last themselves; see `_line`
    information: Floats  # its Cholesky factor, in scales
    spare: Floats  # (rows,)


def new_fit(inputs: int) -> Fit:
    """Room to fit a model with this many inputs."""
    numbers = RATE + PATH * inputs
    return Fit(
        output=counter(),
        first=counter(),
        jump=counter(),
        jump_rows=counter(),
        time=cell(),
        fastest=cell(),
        floor=cell(),
        variance=cell(),
        model=np.zeros(numbers),
        centre=np.zeros(numbers),
        scales=np.zeros(numbers),
        trial=np.zeros(numbers),
        best=np.zeros(numbers),
        plain=np.zeros(numbers),
        jumping=np.zeros(numbers),
        rival=np.zeros(numbers),
        step=np.zeros(numbers),
        sampled=np.zeros(pf.RECENT_Y + pf.SAMPLED_PATH * inputs),
        state=np.zeros(pf.FILTER_SIZE),
        errors=np.zeros((numbers, ROWS)),
        information=np.zeros((numbers, numbers)),
        spare=np.zeros(ROWS),
    )


@outlined
def cost(fit: Fit, record: Record, model: Floats, errors: Floats) -> float:
    """Minus the log likelihood. The errors are scaled so that their mean square alone decides it."""
    first, stop, stride, state = fit.first[0], record.length[0], record.stride[0], fit.state
    pf.sample(model, stride, math.exp(model[LOG_DRIFT]), fit.sampled)
    jump, width = (JUMP_SIZE * pf.denominator(model, 1.0 / fit.time[0])) ** 2, fit.jump_rows[0]
    jitter, seen, squares, product, logarithm = math.exp(2.0 * model[LOG_JITTER]), -3, 0.0, 1.0, 0.0
    for row in range(first, stop):
        y, errors[row] = record.outputs[row, fit.output[0]], 0.0
        if not np.isnan(y):
            if seen == -3:
                pf.start_filter(model, stride, y, record.inputs[row], state)
            error, variance = pf.correct(state, y)
            seen += 1
            if seen > 0:  # the first three only fix the three states
                errors[row] = error / math.sqrt(variance)
                squares, product = squares + errors[row] * errors[row], product * variance
                if product > 1e100:
                    logarithm, product = logarithm + math.log(product), 1.0
        if seen > -3:
            walk = fit.sampled[pf.WALK] + jump * (0 <= row - fit.jump[0] < width)
            pf.filter_ahead(fit.sampled, walk, jitter, record.inputs, row, state)
    scale = math.exp((logarithm + math.log(product)) / (2 * max(seen, 1)))
    for row in range(first, stop):
        errors[row] *= scale
    fit.variance[0] = (squares / max(seen, 1) + fit.floor[0]) * scale * scale
    return seen / 2 * math.log(fit.variance[0]) if seen > 3 and fit.variance[0] < np.inf else np.inf


@inlined
def is_better(found: float, least: float) -> bool:
    """Whether a cost is clearly lower. Of two that tie, the first is kept, so that rounding does not choose a model."""
    return bool(found < least - TIE)


@inlined
def _confine(fit: Fit, record: Record, model: Floats) -> None:
    """Keep each time between a fraction of a row, which the record cannot resolve, and far more than it spans."""
    row, time = float(record.stride[0]), fit.time[0]
    model[LOG_INERTIA] = min(max(model[LOG_INERTIA], math.log(0.1 * row)), math.log(30.0 * time))
    model[DECAY] = min(max(model[DECAY], -1.0 / row), 4.0 / row, 200.0 * math.exp(-model[LOG_INERTIA]))
    if model[ZERO] < 0.0 and model.size == RATE + PATH:  # an unstable pole would cancel it, and fit anything
        model[DECAY] = max(model[DECAY], 0.0)
    model[LOG_DRIFT] = min(max(model[LOG_DRIFT], math.log(0.05 / time)), math.log(min(1.5 / row, fit.fastest[0])))
    most = pf.denominator(model, min(6.0 / row, fit.fastest[0]))
    model[LOG_JITTER] = min(max(model[LOG_JITTER], math.log(0.01 / time)), math.log(most))
    model[ASYMMETRY] = min(max(model[ASYMMETRY], -MOST_ASYMMETRY), MOST_ASYMMETRY)
    for at in range(0, model.size - RATE, PATH):
        model[ZERO + at] = min(max(model[ZERO + at], -4.0 * time), 10.0 * time)
        model[DEAD_TIME + at] = min(max(model[DEAD_TIME + at], 0.0), row * ROWS / 2)


@inlined
def _line(number: int) -> int:
    """Of `errors`, for a number's derivatives. No model has both an asymmetry and a zero, so those share one."""
    return ZERO - 1 if number == ASYMMETRY else number - (number > ASYMMETRY)


@inlined
def _linearise(fit: Fit, record: Record, damping: float) -> None:
    """Find the Gauss-Newton step, in scales, from the derivatives in `errors`."""
    n, errors = fit.model.size, fit.errors
    for a in range(n):
        fit.step[a] = (fit.centre[a] - fit.model[a]) / fit.scales[a] if fit.scales[a] else 0.0
        for b in range(n + 1):
            total, first, second = 0.0, errors[_line(a)], errors[_line(b)]
            if fit.scales[a] and (b == n or (b <= a and fit.scales[b] != 0.0)):
                for row in range(fit.first[0], record.length[0]):
                    total += first[row] * second[row]
            if b == n:
                fit.step[a] -= total
            else:
                fit.information[a, b] = (total + 1.0) * (1.0 + damping) if a == b else total
    cholesky(fit.information, n)
    cholesky_solve(fit.information, n, fit.step)


@outlined
def descend(fit: Fit, record: Record, iterations: int) -> float:
    """Improve `fit.model` by Levenberg and Marquardt's method, and return its cost."""
    n, errors, damping = fit.model.size, fit.errors[_line(fit.model.size)], 1e-6
    _confine(fit, record, fit.model)
    copy(fit.model, fit.centre)
    least = cost(fit, record, fit.model, errors)
    variance = fit.variance[0]
    for _ in range(iterations if least < np.inf else 0):
        size, before = 1.0 / math.sqrt(variance), least
        for a in range(n):
            if fit.scales[a]:
                copy(fit.model, fit.trial)
                fit.trial[a] += NUDGE * fit.scales[a]
                slopes = fit.errors[_line(a)]
                cost(fit, record, fit.trial, slopes)
                for row in range(fit.first[0], record.length[0]):
                    slopes[row] = (slopes[row] - errors[row]) * size / NUDGE
        for row in range(fit.first[0], record.length[0]):
            errors[row] *= size
        for _ in range(4):
            _linearise(fit, record, damping)
            for a in range(n):
                fit.trial[a] = fit.model[a] + fit.step[a] * fit.scales[a]
            _confine(fit, record, fit.trial)
            found = cost(fit, record, fit.trial, fit.spare)
            if is_better(found, least):
                least, variance, damping = found, fit.variance[0], damping / 10
                copy(fit.trial, fit.model)
                copy(fit.spare, errors)
                break
            damping = max(15.0 * damping, 0.005)
        if before - least < CONVERGED:
            break
    fit.variance[0] = variance
    return least


@outlined
def free_rates(fit: Fit, record: Record, share: float) -> None:
    """Hold all but the rates of inputs that moved. Each may change by this share, or if it is 0, by any amount."""
    first, stop = fit.first[0], record.length[0]
    reach = 3.0 * spread_of(record.outputs, fit.output[0], first, stop) * pf.denominator(fit.model, 1.0 / fit.time[0])
    for a in range(fit.scales.size):
        fit.scales[a] = 0.0
    for k in range(record.inputs.shape[1]):
        moved = spread_of(record.inputs, k, first - int(fit.model[DEAD_TIME + PATH * k] / record.stride[0]), stop)
        if moved > 0.0:
            fit.scales[RATE + PATH * k] = share * abs(fit.model[RATE + PATH * k]) if share else reach / moved


@outlined
def _descend_freely(fit: Fit, record: Record, zeros: bool) -> float:
    """With every number free, and charges for a lone path's zero and for an asymmetry."""
    time, paths = fit.time[0], record.inputs.shape[1]
    free_rates(fit, record, 0.0)
    fit.scales[LOG_INERTIA], fit.scales[DECAY] = 1.5, 2.0 / time + abs(fit.model[DECAY])
    fit.scales[LOG_DRIFT], fit.scales[LOG_JITTER], fit.scales[ASYMMETRY] = 1.0, 1.0, fit.model[ASYMMETRY] != 0.0
    for at in range(0, PATH * paths, PATH):
        if fit.scales[RATE + at]:
            fit.scales[RATE + at] += abs(fit.model[RATE + at])
            fit.scales[DEAD_TIME + at], fit.scales[ZERO + at] = (
                time / 2,
                time * ((zeros and fit.fastest[0] == np.inf) or paths > 1),
            )
    charged = descend(fit, record, ITERATIONS) + ASYMMETRY_CHARGE * fit.scales[ASYMMETRY]
    if paths == 1 and zeros:
        charged += ZERO_CHARGE
    if paths == 1 and 0.0 < fit.model[ZERO] < CANCELLING * math.exp(fit.model[LOG_INERTIA]):
        charged += LEAD_CHARGE
    return charged


@inlined
def _keep(fit: Fit, found: float, least: float) -> float:
    if is_better(found, least):
        copy(fit.model, fit.best)
    return found if is_better(found, least) else least


@outlined
def _scan_dead_times(fit: Fit, record: Record, only: int) -> None:
    """Choose that of one path, or if `only` is negative of all together, with the best rates for each."""
    least, best = np.inf, 0.0
    for j in range(len(DEAD_TIMES) + 1):
        dead_time = DEAD_TIMES[j] * fit.time[0] if j < len(DEAD_TIMES) else best
        for k in range(record.inputs.shape[1]):
            if only < 0 or only == k:
                fit.model[DEAD_TIME + PATH * k] = dead_time
        free_rates(fit, record, 0.0)
        found = descend(fit, record, 1)
        if is_better(found, least):
            least, best = found, dead_time


@inlined
def _calm_load(fit: Fit) -> None:
    """Leave what a restless load had explained to be explained by something else."""
    for a in (LOG_DRIFT, LOG_JITTER):
        fit.model[a] = min(fit.model[a], math.log(CALM / fit.time[0]))


@outlined
def place_jump(fit: Fit, record: Record) -> bool:
    """Let the load jump where that makes the model likeliest, if it helps decisively. Returns whether it does.

    The place is narrowed down from spans of rows to one row, and the numbers that `scales` frees are then fitted again.
    """
    fit.jump[0], first, stop, width = (
        NO_JUMP,
        fit.first[0],
        record.length[0],
        (record.length[0] - fit.first[0]) // JUMP_PLACES + 1,
    )
    without = cost(fit, record, fit.model, fit.spare)
    copy(fit.model, fit.plain)
    _calm_load(fit)
    while width:
        least, best, fit.jump_rows[0] = np.inf, first, width
        for row in range(first, stop, width):
            fit.jump[0] = row
            found = cost(fit, record, fit.model, fit.spare)
            if is_better(found, least):
                least, best = found, row
        fit.jump[0], first, stop, width = (
            best,
            max(best - width // 2, fit.first[0]),
            best + 2 * width,
            width // 3 + (width == 2),
        )
    if descend(fit, record, ITERATIONS // 2) < without - JUMP_CHARGE:
        return True
    fit.jump[0] = NO_JUMP
    copy(fit.plain, fit.model)
    descend(fit, record, 1)
    return False


@inlined
def _try_shapes(fit: Fit, record: Record, least: float) -> None:
    """Try an asymmetry of either sign, and a zero.

    An inverse response may have passed for dead time, or for a quick or a slow lag of the other sign.
    """
    model, dead_time = fit.model, fit.best[DEAD_TIME]
    copy(fit.best, fit.plain)
    for asymmetry in (1.0, -1.0):
        copy(fit.plain, model)
        model[ASYMMETRY], model[ZERO], model[RATE], model[DECAY] = (
            asymmetry,
            0.0,
            1.5 * model[RATE],
            max(2.0 * model[DECAY], 1.0 / fit.time[0]),
        )
        least = _keep(fit, _descend_freely(fit, record, False), least)
    for start in range(4 if fit.fastest[0] == np.inf else 0):  # under feedback, a zero would mimic the controller
        copy(fit.plain, model)
        model[ASYMMETRY] = 0.0
        _calm_load(fit)
        if start == 1:
            model[ZERO], model[DEAD_TIME] = -0.4 * dead_time, 0.1 * dead_time
            model[LOG_INERTIA] = max(model[LOG_INERTIA], math.log(0.3 * dead_time + 0.1))
        elif start:
            lag = min(1.0 / max(model[DECAY], 1e-12), fit.time[0]) if start == 2 else 0.2 * fit.time[0]
            model[LOG_INERTIA], model[DECAY], model[ZERO] = math.log(lag), 0.2 / lag, -2.0 * lag
            model[DEAD_TIME] = dead_time * (start == 2)
            free_rates(fit, record, 0.0)
            descend(fit, record, 1)
        least = _keep(fit, _descend_freely(fit, record, True), least)


@outlined
def _start_afresh(fit: Fit, record: Record, start: int) -> None:
    """Put one of the standard starting points in `fit.model`, with the dead time and the rates that suit it."""
    model = fit.model
    time = fit.time[0]
    paths = record.inputs.shape[1]
    model[LOG_INERTIA] = math.log(time * FIRST_INERTIAS[start])
    model[DECAY] = FIRST_DECAYS[start] / time
    model[ASYMMETRY] = 0.0
    model[LOG_DRIFT] = math.log(CALM / time)
    model[LOG_JITTER] = math.log(FIRST_JITTERS[start] / time)
    if paths > 1:
        for k in range(paths):
            model[ZERO + PATH * k] = math.exp(model[LOG_INERTIA]) / 2
    elif fit.fastest[0] == np.inf:
        model[ZERO] = 0.0
    _scan_dead_times(fit, record, -1)


@outlined
def _from_all_starts(fit: Fit, record: Record, known: Floats, with_shapes: bool) -> None:
    """Leave the best fit in `fit.model`. Only `with_shapes` is the `known` model tried, and a zero or an asymmetry."""
    paths = record.inputs.shape[1]
    least = np.inf
    for start in range(-1 if with_shapes else 0, len(FIRST_INERTIAS)):
        copy(known, fit.model)
        if start >= 0:
            _start_afresh(fit, record, start)
        if paths > 1:
            for k in range(paths):
                _scan_dead_times(fit, record, k)
        least = _keep(fit, _descend_freely(fit, record, fit.model[ZERO] != 0.0), least)
    if paths == 1 and with_shapes:
        _try_shapes(fit, record, least)
    copy(fit.best, fit.model)


@outlined
def _search_with_jump(fit: Fit, record: Record, known: Floats, with_shapes: bool) -> float:
    """Fit without a jump of the load, and then again with one if that model calls for it. Returns the cost."""
    fit.jump[0] = NO_JUMP
    _from_all_starts(fit, record, known, with_shapes)
    _descend_freely(fit, record, fit.model[ZERO] != 0.0)
    if place_jump(fit, record):
        copy(fit.model, fit.jumping)
        _from_all_starts(fit, record, fit.jumping, with_shapes)
    return _descend_freely(fit, record, fit.model[ZERO] != 0.0)


@inlined
def _jump_charge(fit: Fit) -> float:
    return 0.0 if fit.jump[0] == NO_JUMP else JUMP_CHARGE


@outlined
def search(fit: Fit, record: Record, known: Floats) -> float:
    """Leave the best of several starts, one of them a `known` model, in `fit.model`. Returns its cost.

    A zero, an asymmetry or an unstable pole can mimic a jump of the load, which is then never found. So a model that
    has one must also do better than a plain model, for which the jump is looked for anew.
    """
    found = _search_with_jump(fit, record, known, True)
    is_unusual = fit.model[ZERO] != 0.0 or fit.model[ASYMMETRY] != 0.0 or fit.model[DECAY] < 0.0
    if record.inputs.shape[1] > 1 or not is_unusual or fit.fastest[0] < np.inf:
        return found
    copy(fit.model, fit.rival)
    jump = fit.jump[0]
    charged = found + _jump_charge(fit)
    plain = _search_with_jump(fit, record, fit.rival, False)
    if plain + _jump_charge(fit) < charged:
        return plain
    copy(fit.rival, fit.model)
    fit.jump[0] = jump
    fit.jump_rows[0] = 1
    return _descend_freely(fit, record, fit.model[ZERO] != 0.0)


@outlined
def uncertainty(fit: Fit, frequency: float, ranges: Floats) -> float:
    """After a descent: the largest deviation of a path's frequency response, over the strongest path's size."""
    n, model, strongest, largest = fit.model.size, fit.model, 0.0, 0.0
    for k in range(ranges.size):
        size, variance = pf.magnitude(model, k, frequency) + 1e-300, 0.0
        for of_phase in range(2):
            for a in range(n):
                copy(model, fit.trial)
                fit.trial[a] += NUDGE * fit.scales[a]
                turn = pf.phase_lag(fit.trial, k, frequency) - pf.phase_lag(model, k, frequency)
                change = size * turn if of_phase else pf.magnitude(fit.trial, k, frequency) - size
                fit.spare[a] = fit.step[a] = change / NUDGE
            cholesky_solve(fit.information, n, fit.step)
            for a in range(n):
                variance += fit.spare[a] * fit.step[a]
        strongest, largest = max(strongest, size * ranges[k]), max(largest, math.sqrt(abs(variance)) * ranges[k])
    return largest / strongest if strongest > 1e-200 and largest > 0.0 else np.inf

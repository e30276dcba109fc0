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
from simkit.agents.controllers.adaptive.rules import Rules
from simkit.compiling.fields import Floats, Ints, cell, counter
from simkit.compiling.kernels import copy, inlined, outlined
from simkit.methods.dense import TINY, cholesky, cholesky_solve

STATES = 3  # of the filter
NUDGE = 1e-4  # of a number's scale, for its derivative
DECISIVE = 8.0  # a gain in the log likelihood
TIE = 1e-3  # a gain in the log likelihood that may be due to rounding alone
CONVERGED = 0.2  # a gain in the log likelihood that ends a descent
ITERATIONS = 8  # the most steps of a descent
JUMP_PLACES = 14  # at which a jump of the load is first tried
JUMP_SIZE = 100.0  # its effect, in deviations of the noise
NO_JUMP = -ROWS
CANCELLING = 2.0  # times the inertia; a longer lead does more than cancel it, and is not charged as one
CALM = 0.5  # over the fit's `time`: the frequency of a load's drift that explains little
MOST_ASYMMETRY = math.log(20.0)
# Where searches start, in units of the fit's `time`: a quick lag, a slow one with a restless load, and two slow ones.
FIRST_INERTIAS = (0.04, 0.1, 0.4)
FIRST_DECAYS = (4.0, 0.5, 0.5)
FIRST_JITTERS = (0.5, 3.0, 0.5)
DEAD_TIMES = (0.0, 0.06, 0.16, 0.3, 0.48, 0.7, 0.96, 1.26)


class Fit(NamedTuple):
    rules: Rules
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


def new_fit(inputs: int, rules: Rules) -> Fit:
    """Room to fit a model with this many inputs."""
    numbers = RATE + PATH * inputs
    return Fit(
        rules=rules,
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
    """Return the negative log likelihood of a model, by the Kalman filter's prediction errors.

    Those are written to `errors`, scaled so that their mean square alone decides the cost.
    """
    first = fit.first[0]
    stop = record.length[0]
    state = fit.state
    pf.sample(model, record.stride[0], math.exp(model[LOG_DRIFT]), fit.sampled)
    jump_variance = (JUMP_SIZE * pf.denominator(model, 1.0 / fit.time[0])) ** 2
    jitter = math.exp(2.0 * model[LOG_JITTER])
    counted = -STATES  # the first readings only fix the states
    squares = 0.0
    product = 1.0  # of the errors' variances; a logarithm at each row would be slow
    logarithm = 0.0
    for row in range(first, stop):
        output = record.outputs[row, fit.output[0]]
        errors[row] = 0.0
        if not np.isnan(output):
            if counted == -STATES:
                pf.start_filter(model, record.stride[0], output, record.inputs[row], state)
            error, variance = pf.correct(state, output)
            counted += 1
            if counted > 0:
                errors[row] = error / math.sqrt(variance)
                squares += errors[row] * errors[row]
                product *= variance
                if product > 1e100:
                    logarithm += math.log(product)
                    product = 1.0
        if counted > -STATES:
            walk = fit.sampled[pf.WALK]
            if 0 <= row - fit.jump[0] < fit.jump_rows[0]:
                walk += jump_variance
            pf.filter_ahead(fit.sampled, walk, jitter, record.inputs, row, state)

    scale = math.exp((logarithm + math.log(product)) / (2 * max(counted, 1)))
    for row in range(first, stop):
        errors[row] *= scale
    fit.variance[0] = (squares / max(counted, 1) + fit.floor[0]) * scale * scale
    if counted > STATES and fit.variance[0] < np.inf:
        return counted / 2 * math.log(fit.variance[0])
    return np.inf


@inlined
def is_better(found: float, least: float) -> bool:
    """Whether a cost is clearly lower. Of two that tie, the first is kept, so that rounding does not choose a model."""
    return bool(found < least - TIE)


@inlined
def _clip(model: Floats, number: int, low: float, high: float) -> None:
    model[number] = min(max(model[number], low), high)


@inlined
def _confine(fit: Fit, record: Record, model: Floats) -> None:
    """Keep each time between a fraction of a row, which the record cannot resolve, and far more than it spans."""
    row = float(record.stride[0])
    time = fit.time[0]
    _clip(model, LOG_INERTIA, math.log(0.1 * row), math.log(30.0 * time))
    fastest_decay = min(4.0 / row, 200.0 * math.exp(-model[LOG_INERTIA]))
    _clip(model, DECAY, -1.0 / row, fastest_decay)
    if model[ZERO] < 0.0 and model.size == RATE + PATH:  # an unstable pole would cancel it, and fit anything
        model[DECAY] = max(model[DECAY], 0.0)
    fastest_drift = min(1.5 / row, fit.fastest[0])
    _clip(model, LOG_DRIFT, math.log(0.05 / time), math.log(fastest_drift))
    most_jitter = pf.denominator(model, min(6.0 / row, fit.fastest[0]))
    _clip(model, LOG_JITTER, math.log(0.01 / time), math.log(most_jitter))
    _clip(model, ASYMMETRY, -MOST_ASYMMETRY, MOST_ASYMMETRY)
    for offset in range(0, model.size - RATE, PATH):
        _clip(model, ZERO + offset, -4.0 * time, 10.0 * time)
        _clip(model, DEAD_TIME + offset, 0.0, row * ROWS / 2)


@inlined
def _line(number: int) -> int:
    """Return the line of `errors` for a number's derivatives. No model has an asymmetry and a zero, so they share."""
    if number == ASYMMETRY:
        return ZERO - 1
    return number - 1 if number > ASYMMETRY else number


@inlined
def _sum_of_products(fit: Fit, record: Record, a: int, b: int) -> float:
    first = fit.errors[_line(a)]
    second = fit.errors[_line(b)]
    total = 0.0
    for row in range(fit.first[0], record.length[0]):
        total += first[row] * second[row]
    return total


@inlined
def _linearise(fit: Fit, record: Record, damping: float) -> None:
    """Find the Gauss-Newton step, in scales, from the derivatives in `errors`. Each number has a prior of one scale."""
    numbers = fit.model.size
    for a in range(numbers):
        is_free = fit.scales[a] != 0.0
        fit.step[a] = 0.0
        if is_free:
            fit.step[a] = (fit.centre[a] - fit.model[a]) / fit.scales[a] - _sum_of_products(fit, record, a, numbers)
        for b in range(numbers):
            is_needed = is_free and b <= a and fit.scales[b] != 0.0
            fit.information[a, b] = _sum_of_products(fit, record, a, b) if is_needed else 0.0
        fit.information[a, a] = (fit.information[a, a] + 1.0) * (1.0 + damping)
    cholesky(fit.information, numbers)
    cholesky_solve(fit.information, numbers, fit.step)


@inlined
def _differentiate(fit: Fit, record: Record, errors: Floats, variance: float) -> None:
    """Take the errors' derivatives by forward differences. They, and the errors, are put in standard deviations."""
    precision = 1.0 / math.sqrt(variance)
    for number in range(fit.model.size):
        if fit.scales[number]:
            copy(fit.model, fit.trial)
            fit.trial[number] += NUDGE * fit.scales[number]
            slopes = fit.errors[_line(number)]
            cost(fit, record, fit.trial, slopes)
            for row in range(fit.first[0], record.length[0]):
                slopes[row] = (slopes[row] - errors[row]) * precision / NUDGE
    for row in range(fit.first[0], record.length[0]):
        errors[row] *= precision


@outlined
def descend(fit: Fit, record: Record, iterations: int) -> float:
    """Improve the free numbers of `fit.model` by the Levenberg-Marquardt method, and return its cost."""
    errors = fit.errors[_line(fit.model.size)]
    _confine(fit, record, fit.model)
    copy(fit.model, fit.centre)
    least = cost(fit, record, fit.model, errors)
    if not least < np.inf:
        return least
    variance = fit.variance[0]
    damping = 1e-6
    for _ in range(iterations):
        before = least
        _differentiate(fit, record, errors, variance)
        for _ in range(4):
            _linearise(fit, record, damping)
            for number in range(fit.model.size):
                fit.trial[number] = fit.model[number] + fit.step[number] * fit.scales[number]
            _confine(fit, record, fit.trial)
            found = cost(fit, record, fit.trial, fit.spare)
            if is_better(found, least):
                least = found
                variance = fit.variance[0]
                damping /= 10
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
    first = fit.first[0]
    stop = record.length[0]
    spread = spread_of(record.outputs, fit.output[0], first, stop)
    largest_forcing = 3.0 * spread * pf.denominator(fit.model, 1.0 / fit.time[0])
    for number in range(fit.scales.size):
        fit.scales[number] = 0.0
    for k in range(record.inputs.shape[1]):
        dead_rows = int(fit.model[DEAD_TIME + PATH * k] / record.stride[0])
        moved = spread_of(record.inputs, k, first - dead_rows, stop)
        rate = RATE + PATH * k
        if moved > 0.0:
            fit.scales[rate] = share * abs(fit.model[rate]) if share else largest_forcing / moved


@outlined
def _descend_freely(fit: Fit, record: Record, with_zero: bool) -> float:
    """Descend with every number free. Return the cost, with the charges for a lone path's zero and an asymmetry."""
    time = fit.time[0]
    paths = record.inputs.shape[1]
    is_asymmetric = fit.model[ASYMMETRY] != 0.0
    zeros_are_free = paths > 1 or (with_zero and fit.fastest[0] == np.inf)
    free_rates(fit, record, 0.0)
    fit.scales[LOG_INERTIA] = 1.5
    fit.scales[DECAY] = 2.0 / time + abs(fit.model[DECAY])
    fit.scales[LOG_DRIFT] = 1.0
    fit.scales[LOG_JITTER] = 1.0
    fit.scales[ASYMMETRY] = 1.0 if is_asymmetric else 0.0
    for offset in range(0, PATH * paths, PATH):
        if fit.scales[RATE + offset]:
            fit.scales[RATE + offset] += abs(fit.model[RATE + offset])
            fit.scales[DEAD_TIME + offset] = time / 2
            fit.scales[ZERO + offset] = time if zeros_are_free else 0.0

    charged = descend(fit, record, ITERATIONS)
    if is_asymmetric:
        charged += fit.rules.asymmetry_charge
    if paths == 1 and with_zero:
        charged += fit.rules.zero_charge
    if paths == 1 and 0.0 < fit.model[ZERO] < CANCELLING * math.exp(fit.model[LOG_INERTIA]):
        charged += fit.rules.lead_charge
    return charged


@inlined
def _keep(fit: Fit, found: float, least: float) -> float:
    """Keep the model in `fit.best` if its cost is the least so far. Return the least cost."""
    if not is_better(found, least):
        return least
    copy(fit.model, fit.best)
    return found


@outlined
def _scan_dead_times(fit: Fit, record: Record, only: int) -> None:
    """Choose that of one path, or if `only` is negative of all together, with the best rates for each."""
    least = np.inf
    best = 0.0
    for attempt in range(len(DEAD_TIMES) + 1):  # the last goes back to the best
        dead_time = DEAD_TIMES[attempt] * fit.time[0] if attempt < len(DEAD_TIMES) else best
        for k in range(record.inputs.shape[1]):
            if only < 0 or only == k:
                fit.model[DEAD_TIME + PATH * k] = dead_time
        free_rates(fit, record, 0.0)
        found = descend(fit, record, 1)
        if is_better(found, least):
            least = found
            best = dead_time


@inlined
def _calm_load(fit: Fit) -> None:
    """Leave what a restless load had explained to be explained by something else."""
    for a in (LOG_DRIFT, LOG_JITTER):
        fit.model[a] = min(fit.model[a], math.log(CALM / fit.time[0]))


@inlined
def _locate_jump(fit: Fit, record: Record) -> None:
    """Put the load's jump at the likeliest row, by narrowing it down from spans of rows."""
    first = fit.first[0]
    stop = record.length[0]
    width = (stop - first) // JUMP_PLACES + 1
    while width:
        fit.jump_rows[0] = width
        least = np.inf
        best = first
        for row in range(first, stop, width):
            fit.jump[0] = row
            found = cost(fit, record, fit.model, fit.spare)
            if is_better(found, least):
                least = found
                best = row
        fit.jump[0] = best
        first = max(best - width // 2, fit.first[0])
        stop = best + 2 * width
        width = 1 if width == 2 else width // 3


@outlined
def place_jump(fit: Fit, record: Record) -> bool:
    """Let the load jump if that helps decisively, and fit the free numbers again. Return whether it does."""
    fit.jump[0] = NO_JUMP
    cost_without = cost(fit, record, fit.model, fit.spare)
    copy(fit.model, fit.plain)
    _calm_load(fit)
    _locate_jump(fit, record)
    if descend(fit, record, ITERATIONS // 2) < cost_without - fit.rules.jump_charge:
        return True
    fit.jump[0] = NO_JUMP
    copy(fit.plain, fit.model)
    descend(fit, record, 1)
    return False


@inlined
def _start_with_zero(fit: Fit, record: Record, start: int) -> None:
    """Put one of four starting points for a zero in `fit.model`. The first is the plain model as it is.

    An inverse response may have passed for dead time, or for a slow or a quick lag of the other sign.
    """
    model = fit.model
    dead_time = fit.plain[DEAD_TIME]
    copy(fit.plain, model)
    model[ASYMMETRY] = 0.0
    _calm_load(fit)
    if start == 1:
        model[ZERO] = -0.4 * dead_time
        model[DEAD_TIME] = 0.1 * dead_time
        model[LOG_INERTIA] = max(model[LOG_INERTIA], math.log(0.3 * dead_time + 0.1))
    elif start > 1:
        is_slow = start == 2
        time_constant = 1.0 / max(model[DECAY], 1e-12)
        lag = min(time_constant, fit.time[0]) if is_slow else 0.2 * fit.time[0]
        model[LOG_INERTIA] = math.log(lag)
        model[DECAY] = 0.2 / lag
        model[ZERO] = -2.0 * lag
        model[DEAD_TIME] = dead_time if is_slow else 0.0
        free_rates(fit, record, 0.0)
        descend(fit, record, 1)


@inlined
def _try_shapes(fit: Fit, record: Record, least: float) -> None:
    """Try to better `fit.best` with an asymmetry of either sign, or with a zero."""
    model = fit.model
    copy(fit.best, fit.plain)
    for asymmetry in (1.0, -1.0):
        copy(fit.plain, model)
        model[ASYMMETRY] = asymmetry
        model[ZERO] = 0.0
        model[RATE] *= 1.5
        model[DECAY] = max(2.0 * model[DECAY], 1.0 / fit.time[0])
        least = _keep(fit, _descend_freely(fit, record, False), least)
    if fit.fastest[0] == np.inf:  # under feedback, a zero would mimic the controller
        for start in range(4):
            _start_with_zero(fit, record, start)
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
    return 0.0 if fit.jump[0] == NO_JUMP else fit.rules.jump_charge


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


@inlined
def _response_variance(fit: Fit, k: int, frequency: float, of_phase: bool) -> float:
    """Return the variance of path k's frequency response, across its direction or along it, by the delta method."""
    model = fit.model
    size = pf.magnitude(model, k, frequency) + TINY
    gradient = fit.spare
    for number in range(model.size):
        copy(model, fit.trial)
        fit.trial[number] += NUDGE * fit.scales[number]
        if of_phase:
            change = size * (pf.phase_lag(fit.trial, k, frequency) - pf.phase_lag(model, k, frequency))
        else:
            change = pf.magnitude(fit.trial, k, frequency) - size
        gradient[number] = change / NUDGE
        fit.step[number] = gradient[number]
    cholesky_solve(fit.information, model.size, fit.step)
    variance = 0.0
    for number in range(model.size):
        variance += gradient[number] * fit.step[number]
    return variance


@outlined
def uncertainty(fit: Fit, frequency: float, ranges: Floats) -> float:
    """After a descent: the largest standard deviation of a path's frequency response, over the strongest path."""
    strongest = 0.0
    largest = 0.0
    for k in range(ranges.size):
        variance = 0.0
        for of_phase in range(2):
            variance += _response_variance(fit, k, frequency, of_phase == 1)
        strongest = max(strongest, (pf.magnitude(fit.model, k, frequency) + TINY) * ranges[k])
        largest = max(largest, math.sqrt(abs(variance)) * ranges[k])
    return largest / strongest if strongest > 1e-200 and largest > 0.0 else np.inf

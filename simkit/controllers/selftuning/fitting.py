"""Fitting one output's model to the record, by maximum likelihood. The load may make one large jump."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, cell, counter
from simkit.compiling.kernels import inlined, outlined
from simkit.controllers.selftuning.process import (
    DELAY,
    DRIFT,
    ESTIMATE,
    FAST,
    GAIN,
    JITTER,
    LEAK,
    PATH,
    RECENT,
    SAMPLED_PATH,
    WALK,
    ZERO,
    correct,
    denominator,
    filter_ahead,
    magnitude,
    phase_lag,
    sample,
    start_filter,
)
from simkit.controllers.selftuning.record import ROWS, Record, spread_of
from simkit.methods.dense import cholesky, cholesky_solve

NUDGE = 1e-5  # of a number's scale, for its derivative
PLACES = 14  # at which a jump of the load is tried
DECISIVE = 8.0  # a gain in the log likelihood
NO_JUMP = -ROWS


class Fit(NamedTuple):
    output: Ints
    first: Ints  # row
    jump: Ints  # the row at which the load may jump
    time: Floats  # ticks over which the plant is expected to answer
    fastest: Floats  # the drift's highest frequency; under feedback, a free one lets the fit mimic the controller
    floor: Floats  # the least variance that the errors are taken to have
    variance: Floats  # of the last errors
    numbers: Floats
    centre: Floats  # where the last descent began
    scales: Floats  # how far each number is expected to be from there; 0 holds it
    trial: Floats
    best: Floats
    plain: Floats  # the best before zeros were tried
    sampled: Floats
    estimate: Floats
    errors: Floats  # (numbers + 1, rows): their derivatives, and last themselves
    information: Floats  # its Cholesky factor, in scales
    step: Floats
    spare: Floats  # (rows,)


def new_fit(inputs: int) -> Fit:
    n = GAIN + PATH * inputs
    return Fit(
        counter(),
        counter(),
        counter(),
        cell(),
        cell(),
        cell(),
        cell(),
        np.zeros(n),
        np.zeros(n),
        np.zeros(n),
        np.zeros(n),
        np.zeros(n),
        np.zeros(n),
        np.zeros(RECENT + SAMPLED_PATH * inputs),
        np.zeros(ESTIMATE),
        np.zeros((n + 1, ROWS)),
        np.zeros((n, n)),
        np.zeros(n),
        np.zeros(ROWS),
    )


@inlined
def copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] = source[i]


@inlined
def _jump_width(fit: Fit, record: Record) -> int:
    return (record.length[0] - fit.first[0]) // PLACES + 1


@outlined
def cost(fit: Fit, record: Record, numbers: Floats, errors: Floats) -> float:
    """Minus the log likelihood. The errors are scaled so that their mean square alone decides it."""
    first, stop, stride, estimate = fit.first[0], record.length[0], record.stride[0], fit.estimate
    sample(numbers, stride, math.exp(numbers[DRIFT]), fit.sampled)
    jump, width = 1e4 * denominator(numbers, 1.0 / fit.time[0]) ** 2, _jump_width(fit, record)
    jitter, seen, squares, product, logarithm = math.exp(2.0 * numbers[JITTER]), 0, 0.0, 1.0, 0.0
    for row in range(first, stop):
        y, errors[row] = record.outputs[row, fit.output[0]], 0.0
        if not np.isnan(y):
            if seen == 0:
                start_filter(numbers, stride, y, record.inputs[row], estimate)
            error, variance = correct(estimate, y)
            seen += 1
            if seen > 3:  # the first three only fix the state
                errors[row] = error / math.sqrt(variance)
                squares, product = squares + errors[row] * errors[row], product * variance
                if product > 1e100:
                    logarithm, product = logarithm + math.log(product), 1.0
        if seen:
            filter_ahead(
                fit.sampled,
                fit.sampled[WALK] + jump * (0 <= row - fit.jump[0] < width),
                jitter,
                record.inputs,
                row,
                estimate,
            )
    scale = math.exp((logarithm + math.log(product)) / (2 * max(seen - 3, 1)))
    for row in range(first, stop):
        errors[row] *= scale
    fit.variance[0] = (squares / max(seen - 3, 1) + fit.floor[0]) * scale * scale
    return (seen - 3) / 2 * math.log(fit.variance[0]) if seen > 6 and fit.variance[0] < np.inf else np.inf


@inlined
def _confine(fit: Fit, record: Record, numbers: Floats) -> None:
    stride, time = float(record.stride[0]), fit.time[0]
    numbers[FAST] = min(max(numbers[FAST], math.log(0.1 * stride)), math.log(30.0 * time))
    numbers[LEAK] = min(max(numbers[LEAK], -1.0 / stride), 4.0 / stride, 200.0 * math.exp(-numbers[FAST]))
    numbers[DRIFT] = min(max(numbers[DRIFT], math.log(0.05 / time)), math.log(min(1.5 / stride, fit.fastest[0])))
    most = denominator(numbers, min(6.0 / stride, fit.fastest[0]))
    numbers[JITTER] = min(max(numbers[JITTER], math.log(0.01 / time)), math.log(most))
    for at in range(0, numbers.size - GAIN, PATH):
        numbers[ZERO + at] = min(max(numbers[ZERO + at], -10.0 * time), 10.0 * time)
        numbers[DELAY + at] = min(max(numbers[DELAY + at], 0.0), stride * ROWS / 2)


@inlined
def _linearise(fit: Fit, record: Record, damping: float) -> None:
    """The Gauss-Newton step, in scales, from the derivatives in `errors`."""
    n, errors = fit.numbers.size, fit.errors
    for a in range(n):
        fit.step[a] = (fit.centre[a] - fit.numbers[a]) / fit.scales[a] if fit.scales[a] else 0.0
        for b in range(n + 1):
            total = 0.0
            if fit.scales[a] and (b == n or (b <= a and fit.scales[b] != 0.0)):
                for row in range(fit.first[0], record.length[0]):
                    total += errors[a, row] * errors[b, row]
            if b == n:
                fit.step[a] -= total
            else:
                fit.information[a, b] = (total + 1.0) * (1.0 + damping) if a == b else total
    cholesky(fit.information, n)
    cholesky_solve(fit.information, n, fit.step)


@outlined
def descend(fit: Fit, record: Record, iterations: int) -> float:
    """Levenberg-Marquardt from `numbers`, which it improves. Returns their cost."""
    n, errors, damping = fit.numbers.size, fit.errors, 1e-6
    _confine(fit, record, fit.numbers)
    copy(fit.numbers, fit.centre)
    least = cost(fit, record, fit.numbers, errors[n])
    variance = fit.variance[0]
    for _ in range(iterations if least < np.inf else 0):
        size, before = 1.0 / math.sqrt(variance), least
        for a in range(n):
            if fit.scales[a]:
                copy(fit.numbers, fit.trial)
                fit.trial[a] += NUDGE * fit.scales[a]
                cost(fit, record, fit.trial, errors[a])
                for row in range(fit.first[0], record.length[0]):
                    errors[a, row] = (errors[a, row] - errors[n, row]) * size / NUDGE
        for row in range(fit.first[0], record.length[0]):
            errors[n, row] *= size
        for _ in range(4):
            _linearise(fit, record, damping)
            for a in range(n):
                fit.trial[a] = fit.numbers[a] + fit.step[a] * fit.scales[a]
            _confine(fit, record, fit.trial)
            found = cost(fit, record, fit.trial, fit.spare)
            if found < least:
                least, variance, damping = found, fit.variance[0], damping / 10
                copy(fit.trial, fit.numbers)
                copy(fit.spare, errors[n])
                break
            damping = max(15.0 * damping, 0.005)
        if before - least < 0.2:
            break
    fit.variance[0] = variance
    return least


@outlined
def free_gains(fit: Fit, record: Record, share: float) -> None:
    """Hold all but the gains of inputs that moved. Each may change by this share, or if it is 0, by any amount."""
    first, stop = fit.first[0], record.length[0]
    reach = 3.0 * spread_of(record.outputs, fit.output[0], first, stop) * denominator(fit.numbers, 1.0 / fit.time[0])
    for a in range(fit.scales.size):
        fit.scales[a] = 0.0
    for k in range(record.inputs.shape[1]):
        moved = spread_of(record.inputs, k, first - int(fit.numbers[DELAY + PATH * k] / record.stride[0]), stop)
        if moved > 0.0:
            fit.scales[GAIN + PATH * k] = share * abs(fit.numbers[GAIN + PATH * k]) if share else reach / moved


@outlined
def _free_all(fit: Fit, record: Record, zeros: bool) -> None:
    free_gains(fit, record, 0.0)
    fit.scales[JITTER] = 1.0
    fit.scales[FAST], fit.scales[LEAK], fit.scales[DRIFT] = 1.5, 2.0 / fit.time[0] + abs(fit.numbers[LEAK]), 1.0
    for at in range(0, fit.numbers.size - GAIN, PATH):
        if fit.scales[GAIN + at]:
            fit.scales[GAIN + at] += abs(fit.numbers[GAIN + at])
            fit.scales[DELAY + at], fit.scales[ZERO + at] = 0.5 * fit.time[0], fit.time[0] * zeros


@inlined
def _keep(fit: Fit, found: float, least: float) -> float:
    if found < least:
        copy(fit.numbers, fit.best)
    return found if found < least else least


@outlined
def _scan_delays(fit: Fit, record: Record, only: int) -> None:
    """Of one path, or of all together, with the best gains for each."""
    least, best = np.inf, 0.0
    for j in range(9):
        delay = 0.02 * j * (j + 2) * fit.time[0] if j < 8 else best
        for k in range(record.inputs.shape[1]):
            if only < 0 or only == k:
                fit.numbers[DELAY + PATH * k] = delay
        free_gains(fit, record, 0.0)
        found = descend(fit, record, 1)
        if found < least:
            least, best = found, delay


@outlined
def place_jump(fit: Fit, record: Record) -> bool:
    """Where a jump of the load makes `numbers` most likely. Returns whether that is a new place."""
    before, fit.jump[0] = fit.jump[0], NO_JUMP
    least, best = cost(fit, record, fit.numbers, fit.spare) - 1.5 * DECISIVE, NO_JUMP
    fit.numbers[DRIFT] -= 1.0  # what the walk took up, the jump may
    for row in range(fit.first[0], record.length[0], _jump_width(fit, record)):
        fit.jump[0] = row
        found = cost(fit, record, fit.numbers, fit.spare)
        if found < least:
            least, best = found, row
    fit.numbers[DRIFT] += 1.0 if best == NO_JUMP else 0.0
    fit.jump[0] = best
    return best != before


@outlined
def _from_all_starts(fit: Fit, record: Record, known: Floats) -> float:
    paths, time, least = record.inputs.shape[1], fit.time[0], np.inf
    for start in range(4):
        copy(known, fit.numbers)
        if start:
            fit.numbers[FAST] = math.log(time * (0.04 if start == 1 else 0.1 if start == 2 else 0.4))
            fit.numbers[LEAK], fit.numbers[DRIFT] = (4.0 if start == 1 else 0.5) / time, math.log(0.5 / time)
            fit.numbers[JITTER] = math.log((3.0 if start == 2 else 0.5) / time)
            for k in range(paths):
                fit.numbers[ZERO + PATH * k] = 0.0 if paths == 1 else math.exp(fit.numbers[FAST]) / 2
            _scan_delays(fit, record, -1)
        for k in range(paths if paths > 1 else 0):
            _scan_delays(fit, record, k)
        _free_all(fit, record, paths > 1 or fit.numbers[ZERO] != 0.0)
        least = _keep(fit, descend(fit, record, 8) + DECISIVE / 2 * (paths == 1 and fit.numbers[ZERO] != 0.0), least)
    plain = fit.best[DELAY]
    copy(fit.best, fit.plain)
    for start in range(4 if paths == 1 else 0):  # a zero, and then an inverse response that passed for something else
        copy(fit.plain, fit.numbers)
        if start == 1:  # for dead time
            fit.numbers[ZERO], fit.numbers[DELAY] = -0.4 * plain, 0.1 * plain
            fit.numbers[FAST] = max(fit.numbers[FAST], math.log(0.3 * plain + 0.1))
        elif start:  # for a gain of the other sign
            lag = min(1.0 / max(fit.numbers[LEAK], 1e-12), time) if start == 2 else 0.2 * time
            fit.numbers[FAST], fit.numbers[LEAK], fit.numbers[ZERO] = math.log(lag), 0.2 / lag, -2.0 * lag
            fit.numbers[DELAY] = plain * (start == 2)
            free_gains(fit, record, 0.0)
            descend(fit, record, 1)
        _free_all(fit, record, True)
        least = _keep(fit, descend(fit, record, 8) + DECISIVE / 2, least)
    copy(fit.best, fit.numbers)
    return least


@outlined
def search(fit: Fit, record: Record, known: Floats) -> float:
    """The best of several starts, one of them a `known` model. Returns its cost."""
    fit.jump[0] = NO_JUMP
    _from_all_starts(fit, record, known)
    if place_jump(fit, record):
        _from_all_starts(fit, record, known)
        place_jump(fit, record)
    _free_all(fit, record, record.inputs.shape[1] > 1 or fit.numbers[ZERO] != 0.0)
    return descend(fit, record, 8)


@outlined
def uncertainty(fit: Fit, frequency: float, ranges: Floats) -> float:
    """After a descent: the largest deviation of a path's frequency response, over the strongest path's size."""
    n, strongest, largest = fit.numbers.size, 0.0, 0.0
    for k in range(ranges.size):
        size, variance = magnitude(fit.numbers, k, frequency) + 1e-300, 0.0
        for part in range(2):
            for a in range(n):
                copy(fit.numbers, fit.trial)
                fit.trial[a] += NUDGE * fit.scales[a]
                turn = phase_lag(fit.trial, k, frequency) - phase_lag(fit.numbers, k, frequency)
                fit.spare[a] = fit.step[a] = (
                    size * turn if part else magnitude(fit.trial, k, frequency) - size
                ) / NUDGE
            cholesky_solve(fit.information, n, fit.step)
            for a in range(n):
                variance += fit.spare[a] * fit.step[a]
        strongest, largest = max(strongest, size * ranges[k]), max(largest, math.sqrt(abs(variance)) * ranges[k])
    return largest / strongest if strongest > 1e-200 and largest > 0.0 else np.inf

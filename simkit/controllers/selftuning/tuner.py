"""The self-tuner's decisions: when to stop testing, when to fit again, and when to fall back."""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, Ints, Scratch, cell, counter
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.controllers.guarded import GuardedSettings
from simkit.controllers.pid import Loops, regulate
from simkit.controllers.selftuning.fitting import (
    DECISIVE,
    NO_JUMP,
    Fit,
    copy,
    descend,
    free_gains,
    new_fit,
    place_jump,
    search,
    uncertainty,
)
from simkit.controllers.selftuning.model import (
    Model,
    design,
    latency,
    least_noise,
    new_model,
    pace_of,
    reach,
    replay,
    rescale,
    size_up,
    steer,
)
from simkit.controllers.selftuning.planned import FASTEST, LONGEST
from simkit.controllers.selftuning.probing import LONGER, REST, Probe, new_probe, next_step, restart
from simkit.controllers.selftuning.process import (
    DELAY,
    DRIFT,
    FAST,
    GAIN,
    JITTER,
    LEAK,
    PATH,
    WALK,
    correct,
    filter_ahead,
    magnitude,
    phase_lag,
)
from simkit.controllers.selftuning.record import Record, add_tick, clear, coarsen, new_record, refine, spread_of
from simkit.controllers.watchdog import (
    FALLEN_BACK,
    IN_CHARGE,
    PROBING,
    Journal,
    Sensors,
    Watch,
    calm,
    enter,
    is_worse,
    new_journal,
    new_sensors,
    new_watch,
    take_readings,
)
from simkit.interfaces.context import Context, limited, unlimited
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import act, diagnose

TEST_ROWS = 160
CERTAIN = 0.1  # the relative deviation of the response at which a model is taken up
STRIKES = 3  # of the watchdog, before the plant is tested again


class Evidence(NamedTuple):
    """Of the model's errors. An episode is a run of rows that begins with a surprise."""

    usual: Floats  # (outputs,): the variance of an innovation
    recent: Floats  # (outputs,): their mean square of late, over that
    tolerated: Floats  # (outputs,): a variance that no model has bettered
    rivals: Floats  # (outputs, a model's): the last that fitted better
    age: Ints  # rows since the episode began, or -1
    quiet: Ints  # rows since its last surprise
    refuted: Ints  # whether the last review found that no gain explains it
    redesign: Ints  # whether the gain has fallen so far that the noise may now set the speed


class Tuner(NamedTuple):
    law: Any
    model: Model
    record: Record
    fit: Scratch[Fit]
    sensors: Sensors
    probe: Probe
    fallback: Loops
    watch: Watch
    journal: Journal
    evidence: Evidence
    delayed: bool  # what is applied lags behind what is asked, so the model is told the latter
    started: Ints
    due: Ints  # a round of the test has ended
    alarm: Floats  # the spread of the outputs at which the test is next cut short, in deviations
    strikes: Floats
    pause: Floats  # before a test that follows a bad spell: the ticks left, their whole number, and the error at first
    patience: Floats  # spans for which an input may be at its limit in vain
    wanted: Floats  # (moved inputs,)
    before: Floats  # (inputs,): at the last tick
    present: Scratch[Floats]  # (inputs,)


@inlined
def _aim_fit(tuner: Tuner, i: int, rows: int, time: float, slack: float) -> None:
    """No model is expected to fit better than to `slack`, as a share of the output's spread."""
    fit, record = tuner.fit, tuner.record
    fit.output[0], fit.first[0], fit.time[0], fit.jump[0] = i, max(record.length[0] - rows, 0), time, NO_JUMP
    fit.floor[0] = (slack * spread_of(record.outputs, i, fit.first[0], record.length[0])) ** 2 + 1e-200
    fit.fastest[0] = np.inf if tuner.journal.phase[0] == PROBING else 0.5 * tuner.model.pace[0]
    copy(tuner.model.numbers[i], fit.numbers)


@outlined
def _redesign(tuner: Tuner, rows: int, slowing: float) -> None:
    """The filters start again from so many rows back."""
    model, record = tuner.model, tuner.record
    size_up(model)
    while model.span[0] > LONGEST * record.stride[0] and record.length[0] > 8:
        coarsen(record)
        rows //= 2
    while model.span[0] < 0.45 * LONGEST * record.stride[0] and record.stride[0] > 1:
        refine(record)
        rows *= 2
    design(tuner.law, model, record.stride[0], slowing)
    replay(model, record, record.length[0] - max(rows, 8))
    for i in range(len(model.numbers)):
        tuner.evidence.usual[i], tuner.evidence.recent[i] = model.noise[i] ** 2 / record.stride[0], 0.0
    tuner.evidence.age[0], tuner.evidence.refuted[0] = -1, 0


@inlined
def _differ(a: Floats, b: Floats, ranges: Floats, frequency: float) -> float:
    """The largest distance between two models' responses, over the first's size."""
    largest = 0.0
    for k in range(ranges.size):
        x, y = magnitude(a, k, frequency), magnitude(b, k, frequency)
        cosine = math.cos(phase_lag(a, k, frequency) - phase_lag(b, k, frequency)) * (
            1.0 if a[GAIN + PATH * k] * b[GAIN + PATH * k] > 0.0 else -1.0
        )
        largest = max(largest, math.sqrt(abs(x * x + y * y - 2.0 * x * y * cosine)) * ranges[k])
    return largest / (reach(a, ranges, frequency) + 1e-300)


@outlined
def _conclude_test(tuner: Tuner, hurried: bool) -> bool:
    """Whether the plant is known: surely, as the last round foretold it, and over all the times that matter."""
    model, fit, probe, time, ready = tuner.model, tuner.fit, tuner.probe, 2.0, True
    record, long_enough, too_long = tuner.record, True, True
    for k in range(probe.hold.size):
        time = max(time, probe.hold[k] / LONGER if probe.hold[k] < np.inf else float(probe.age[0]))
    for i in range(len(model.numbers)):
        _aim_fit(tuner, i, tuner.record.length[0], time, 0.002)
        if not search(fit, tuner.record, model.numbers[i]) < np.inf:
            return False
        numbers = fit.numbers
        model.noise[i] = max(tuner.sensors.noise[i], least_noise(numbers, model.ranges, time))
        pace = min(pace_of(numbers, model.ranges, model.noise[i]), FASTEST)
        slow = min(pace / 3, 1.0 / time) if len(model.numbers) == 1 else 0.3 / time
        slow_doubt = uncertainty(fit, slow, model.ranges)
        doubt = slow_doubt if probe.round[0] > 6 else max(uncertainty(fit, pace, model.ranges), slow_doubt)
        change = max(
            _differ(numbers, model.numbers[i], model.ranges, pace if probe.round[0] <= 6 else slow),
            _differ(numbers, model.numbers[i], model.ranges, slow),
        )
        lag = min(math.exp(numbers[FAST]), 1.0 / max(numbers[LEAK], 1e-12))
        covered = time > latency(numbers, model.ranges.size) + lag * 0.7 or time * numbers[LEAK] < -1.0
        if (latency(numbers, model.ranges.size) + lag) * numbers[LEAK] < 0.15 and time * numbers[LEAK] > 0.1:
            covered &= time * numbers[LEAK] > 4.0 or time * pace > (
                10.0 if pace < FASTEST else 5.0
            )  # a lone lag may be how an inverse response begins
        if len(model.numbers) > 1:
            covered &= time * numbers[LEAK] > 0.7 or time * pace > 15.0
        if hurried:  # only a plant that will not come to rest by itself cannot wait
            pull = -numbers[LEAK] * spread_of(record.outputs, i, 0, record.length[0]) / (abs(numbers[GAIN]) + 1e-300)
            unstable = numbers[LEAK] * record.length[0] * record.stride[0] < -2.0 and pull > 0.7 * probe.size[0]
            drifting = abs(numbers[LEAK]) * time < 0.1 and covered and probe.round[0] > 0
            ready &= doubt < 2.0 * CERTAIN and change < 4.0 * CERTAIN and (unstable or drifting)
        else:
            leniency = 1.2 + 0.6 * max(probe.round[0] - 2, 0)
            ready &= doubt < CERTAIN * leniency and change < 4.0 * CERTAIN * leniency and covered and probe.round[0] > 1
        long_enough &= (
            covered
            and slow_doubt < 2.0 * CERTAIN
            and (time - 2.0 * latency(numbers, model.ranges.size)) * numbers[LEAK] > 4.0
        )
        too_long &= time > 12.0 * (latency(numbers, model.ranges.size) + 1.0 / max(numbers[LEAK], 1e-12)) + 24.0
        copy(numbers, model.numbers[i])
    for k in range(probe.hold.size if long_enough and not hurried else 0):
        probe.hold[k] = np.ceil(probe.hold[k] / (4.0 * LONGER if too_long else 1.3 * LONGER))
    if long_enough and too_long and not (ready or hurried):
        clear(record)
    return ready


@inlined
def _pause(tuner: Tuner, setpoints: Floats) -> None:
    """What earlier inputs still do would pass for the test's effect. So wait for rest, unless the error only grows."""
    pause, record, sensors, error, moving = tuner.pause, tuner.record, tuner.sensors, 0.0, False
    for i in range(setpoints.size):
        error = max(error, abs(sensors.value[i] - setpoints[i]) / sensors.noise[i])
    pause[0], pause[2] = pause[0] - 1.0, error if np.isnan(pause[2]) or sensors.seen[0] < REST else pause[2]
    if pause[0] > 0.0 and error < 2.0 * pause[2] + 50.0:
        return
    for i in range(setpoints.size if pause[0] <= 0.0 else 0):
        spread = spread_of(record.outputs, i, record.length[0] // 2, record.length[0])
        moving |= spread > 10.0 * sensors.noise[i] + 0.02 * (sensors.high[i] - sensors.low[i])
    pause[0] = pause[1] = 1.3 * pause[1] * (moving and pause[1] < 2000.0)
    clear(record)


@outlined
def _test(tuner: Tuner, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    probe, record, limits = tuner.probe, tuner.record, tuner.model.limits
    if tuner.pause[0] > 0.0 and tuner.fallback.gain.size == 0:
        _pause(tuner, setpoints)
        copy(probe.base, inputs)
        return
    if record.elapsed[0] == 0:
        spread = 0.0
        for i in range(len(tuner.sensors.noise)):
            spread = max(spread, abs(tuner.sensors.value[i] - record.outputs[0, i]) / tuner.sensors.noise[i])
        hurried = spread > tuner.alarm[0] and record.length[0] > 12
        if hurried or tuner.due[0]:
            tuner.alarm[0] = max(tuner.alarm[0], 1.3 * spread)
            if _conclude_test(tuner, False) if tuner.due[0] else _conclude_test(tuner, True):
                _redesign(tuner, record.length[0], 1.0)
                calm(tuner.watch)
                enter(tuner.journal, now, IN_CHARGE)
            tuner.due[0] = 0
        if tuner.journal.phase[0] != PROBING:
            return
        if record.length[0] >= TEST_ROWS and probe.hold[0] * probe.hold.size > 16 * record.stride[0]:
            coarsen(record)
    tuner.due[0] |= next_step(probe, tuner.sensors)
    regulate(tuner.fallback, history, now, setpoints, probe.base)
    for k in range(inputs.size):
        room = min(probe.size[k], (limits.high[k] - limits.low[k]) / 2) * (probe.added[k] != 0.0)
        inputs[k] = min(max(probe.base[k], limits.low[k] + room), limits.high[k] - room) + probe.added[k]


@outlined
def _review_gain(tuner: Tuner, i: int, rows: int) -> None:
    """A higher gain is believed readily, since that makes the law gentler. A lower one must explain nearly
    everything."""
    model, fit, record, evidence = tuner.model, tuner.fit, tuner.record, tuner.evidence
    _aim_fit(tuner, i, rows, model.span[0] / 3, 0.02)
    if spread_of(record.outputs, i, fit.first[0], record.length[0]) < 9.0 * model.noise[i]:
        return
    fit.numbers[DRIFT] = min(fit.numbers[DRIFT], math.log(0.25 * model.pace[0]))
    for a in range(fit.scales.size):
        fit.scales[a] = 0.0
    before = descend(fit, record, 0)
    was, allowed = fit.variance[0], 2.0 * max(evidence.usual[i], evidence.tolerated[i]) + 1.5 * fit.floor[0]
    free_gains(fit, record, 1.0)
    after = descend(fit, record, 2)
    if fit.variance[0] > allowed and rows > 24 and place_jump(fit, record):
        copy(fit.numbers, fit.best)
        for k in range(record.inputs.shape[1]):
            fit.numbers[GAIN + PATH * k] = model.numbers[i, GAIN + PATH * k]
        before = descend(fit, record, 0)
        was = fit.variance[0]
        after = descend(fit, record, 2)
    evidence.refuted[0] |= fit.variance[0] > allowed
    factor = fit.numbers[GAIN] / model.numbers[i, GAIN]
    if (
        len(model.numbers) * model.ranges.size > 1
        or not before - after > DECISIVE
        or uncertainty(fit, model.pace[0], model.ranges) > 1.5 * CERTAIN
    ):
        return
    explained = (
        fit.variance[0] < 2.0 * evidence.usual[i] + 1.5 * fit.floor[0] and rows * record.stride[0] > model.span[0] / 2
    )
    if fit.variance[0] < 0.5 * was and (factor > 1.2 or (explained and 0.1 < factor < 0.85)):
        factor = min(max(factor, 0.3), 4.0)
        model.numbers[i, GAIN] *= factor
        rescale(tuner.law, model, record.stride[0], factor)
        replay(model, record, fit.first[0])
        calm(tuner.watch)
        if factor < 0.7:
            evidence.redesign[0] = 1


@inlined
def _is_plausible(model: Model, i: int, numbers: Floats) -> bool:
    """Under feedback a fit may take the controller for the plant, which then seems quick and of the other sign. So only
    a new test may find those."""
    known, ranges = model.numbers[i], model.ranges
    alike = 0.35 < pace_of(numbers, ranges, model.noise[i]) / pace_of(known, ranges, model.noise[i]) < 1.4
    for k in range(ranges.size):
        weak = magnitude(known, k, model.pace[0]) * ranges[k] < 0.2 * reach(known, ranges, model.pace[0])
        alike &= weak or numbers[GAIN + PATH * k] * known[GAIN + PATH * k] > 0.0
    return alike and numbers[LEAK] > min(2.0 * known[LEAK], -0.1 * model.pace[0])


@outlined
def _review_all(tuner: Tuner, rows: int, urgent: bool) -> bool:
    """Fit everything again. Returns whether a clearly better model was found. One that is unlike the
    known one must be found twice, unless the matter is `urgent`."""
    model, fit, record, changed = tuner.model, tuner.fit, tuner.record, False
    for k in range(model.ranges.size, record.inputs.shape[1]):  # a disturbance moved before its effect was seen
        if spread_of(record.inputs, k, record.length[0] - rows - LONGEST // 2, record.length[0] - rows + 1) > 0.0:
            rows += LONGEST // 2
            break
    for i in range(len(model.numbers)):
        _aim_fit(tuner, i, rows, model.span[0] / 2, 0.005)
        after = search(fit, record, model.numbers[i])
        variance, doubt = fit.variance[0], uncertainty(fit, model.pace[0], model.ranges)
        slow_doubt = uncertainty(fit, 1.5 / model.span[0], model.ranges)
        copy(fit.numbers, fit.best)
        copy(model.numbers[i], fit.numbers)
        for a in range(fit.scales.size):
            fit.scales[a] = 1.0 * (DRIFT <= a <= JITTER)
        fit.numbers[DRIFT], fit.numbers[JITTER] = fit.best[DRIFT], fit.best[JITTER]
        better = descend(fit, record, 4) - after > 2.0 * DECISIVE and variance < 0.6 * fit.variance[0]
        tuner.evidence.tolerated[i] = min(variance, 30.0 * tuner.evidence.usual[i])
        if better and doubt < CERTAIN and slow_doubt < 3.0 * CERTAIN and _is_plausible(model, i, fit.best):
            rival, pace = tuner.evidence.rivals[i], model.pace[0]
            if (
                urgent
                or min(
                    _differ(fit.best, rival, model.ranges, pace),
                    _differ(fit.best, model.numbers[i], model.ranges, pace),
                )
                < 3.0 * CERTAIN
            ):
                copy(fit.best, model.numbers[i])
                changed = True
            copy(fit.best, rival)
    return changed


@inlined
def _observe(tuner: Tuner) -> None:
    """Filter the new row, and keep track of surprises."""
    model, record, evidence, surprised = tuner.model, tuner.record, tuner.evidence, False
    row = record.length[0] - 1
    for i in range(len(model.numbers)):
        filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, record.inputs, row - 1, model.estimates[i])
        if not np.isnan(record.outputs[row, i]):
            error, variance = correct(model.estimates[i], record.outputs[row, i])
            ratio = error * error / (variance * evidence.usual[i])
            evidence.recent[i] += (min(ratio, 100.0) - evidence.recent[i]) / 5
            usual = evidence.usual[i] * (1.0 + (min(ratio, 3.0) - 0.85) / 400)
            evidence.usual[i] = max(usual, model.noise[i] ** 2 / record.stride[0] / 2)
            surprised |= evidence.recent[i] > 5.0
    evidence.quiet[0] = 0 if surprised else evidence.quiet[0] + 1
    evidence.age[0] += surprised or evidence.age[0] >= 0


@outlined
def _review(tuner: Tuner, now: int) -> None:
    """Only surprises lead to a fit, so a loop at rest forgets nothing."""
    model, evidence, age = tuner.model, tuner.evidence, tuner.evidence.age[0]
    horizon = max(int(model.span[0] / tuner.record.stride[0]), 20)
    ended = (evidence.quiet[0] > horizon // 2 and age >= horizon) or age >= 2 * horizon
    if not ended and (age < 10 or age % (horizon // 8)):
        return
    evidence.refuted[0] = 0
    for i in range(len(model.numbers)):
        _review_gain(tuner, i, min(age + 1, 3 * horizon // 2))
    if ended:
        changed = evidence.refuted[0] != 0 and _review_all(tuner, age + 1, False)
        if changed or evidence.redesign[0] or (tuner.strikes[0] > 0.0 and not evidence.refuted[0]):
            tuner.strikes[0] = 0.0 if changed else max(tuner.strikes[0] - 0.5, 0.0)
            _redesign(tuner, age + 1, 2.0 ** tuner.strikes[0])
            enter(tuner.journal, now, FALLEN_BACK if tuner.strikes[0] else IN_CHARGE)
        evidence.age[0], evidence.redesign[0] = -1, 0


@outlined
def _begin_test(tuner: Tuner, now: int, base: Floats, pause: float) -> None:
    clear(tuner.record)
    tuner.due[0], tuner.alarm[0], tuner.strikes[0] = 0, 50.0, 0.0
    tuner.pause[0], tuner.pause[1], tuner.pause[2] = pause, pause, np.nan
    restart(tuner.probe, base)
    for i in range(tuner.fallback.reading.size):
        tuner.fallback.reading[i] = np.nan
    enter(tuner.journal, now, PROBING)


@outlined
def _fall_back(tuner: Tuner, now: int) -> None:
    """An oscillation is a good test. If it teaches nothing, the law is slowed, and at last the plant is tested
    again."""
    model, watch, stable = tuner.model, tuner.watch, True
    rows = 2 * max(int(model.span[0] / tuner.record.stride[0]), 20)
    enter(tuner.journal, now, FALLEN_BACK)
    learned = _review_all(tuner, rows, True)
    stuck = watch.stuck[0] > model.span[0] and not learned
    tuner.strikes[0] = min(tuner.strikes[0] + (0.5 if learned else 1.0), STRIKES)
    for i in range(len(model.numbers)):
        stable &= model.numbers[i, LEAK] * model.span[0] > 0.1
    if stuck or (tuner.strikes[0] >= STRIKES and (stable or tuner.fallback.gain.size > 0)):
        tuner.patience[0] *= 4.0 if stuck else 1.0  # the load may simply be too much
        for i in range(len(model.numbers)):
            watch.borne[i] = 1.5 * watch.last_peak[i]
        _begin_test(tuner, now, watch.good, 2.0 * model.span[0] + 20.0)
    else:
        _redesign(tuner, rows // 2, 1.0 if learned or not stable else 2.0 ** tuner.strikes[0])
    calm(watch)


@implements(act, Tuner)
def _act(tuner: Tuner, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    model, outputs, moved = tuner.model, len(tuner.model.numbers), inputs.size
    take_readings(tuner.sensors, history, now)
    for k in range(tuner.present.size):
        if k < moved and not (tuner.delayed and tuner.started[0]):
            tuner.before[k] = inputs[k]
        value = tuner.before[k] if k < moved else read(history, now, outputs + k)
        tuner.present[k] = tuner.before[k] if np.isnan(value) else value
    if not tuner.started[0]:
        copy(tuner.present, tuner.before)
        copy(inputs, tuner.watch.good)
        _begin_test(tuner, now, inputs, min(0.5 * now, 300.0))
        tuner.started[0] = 1
    complete = add_tick(tuner.record, tuner.sensors.fresh, tuner.before, tuner.present)
    if tuner.journal.phase[0] != PROBING:
        patience = int(min(tuner.patience[0] * model.span[0], 1e15))
        tuner.due[0] |= is_worse(tuner.watch, tuner.sensors, now, setpoints[0], inputs, model.limits, patience)
        if complete:
            _observe(tuner)
            if tuner.due[0]:
                tuner.due[0] = 0
                _fall_back(tuner, now)
            elif tuner.evidence.age[0] >= 0:
                _review(tuner, now)
    if tuner.journal.phase[0] == PROBING:
        _test(tuner, history, now, setpoints[0], tuner.wanted)
    if tuner.journal.phase[0] != PROBING:
        steer(tuner.law, model, tuner.record, history, now, setpoints, tuner.wanted)
    copy(tuner.present, tuner.before)
    for k in range(moved):
        inputs[k] = tuner.before[k] = limited(model.limits, k, tuner.wanted[k], tuner.present[k])


@implements(diagnose, Tuner)
def _diagnose(tuner: Tuner, diagnostics: Floats) -> None:
    numbers, known = tuner.model.numbers[0], tuner.model.numbers[0, GAIN] != 0.0
    diagnostics[0] = tuner.journal.phase[0]
    diagnostics[1] = numbers[GAIN] if known else np.nan
    diagnostics[2], diagnostics[3] = numbers[LEAK] if known else np.nan, numbers[DELAY] if known else np.nan


def new_tuner(settings: GuardedSettings, context: Context) -> tuple[Block, list[str]]:
    p, m, inputs = len(context.targets), len(context.moved), len(context.inputs)
    limits, zeros = context.actuators or unlimited(m), np.zeros(p)
    tuner = Tuner(
        settings.self_tuning_law(context),
        new_model(p, inputs, settings.ranges(context), limits),
        new_record(p, inputs),
        new_fit(inputs),
        new_sensors(p),
        new_probe(settings.largest_probe(context), p),
        settings.fallback_loops(context),
        new_watch(p, limits),
        new_journal(),
        Evidence(
            zeros, zeros, zeros, np.zeros((p, GAIN + PATH * inputs)), counter(-1), counter(), counter(), counter()
        ),
        context.link_delay > 0,
        counter(),
        counter(),
        cell(),
        cell(),
        np.zeros(3),
        cell(1.5),
        np.zeros(m),
        np.zeros(inputs),
        np.zeros(inputs),
    )
    return Block(tuner), ["phase/", "parameter/gain_per_tick", "parameter/decay_per_tick", "parameter/dead_ticks"]

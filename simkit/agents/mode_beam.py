"""An online mixture of regressions with sticky modes.

The likeliest few histories of the mode are followed, each with its own library of regressions. At each row a history
may stay, recall another mode, open a new one, or call the row an outlier.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.lags import uncertainty
from simkit.agents.posterior import Repeats, new_repeats, stuck
from simkit.agents.regressor import noise, update
from simkit.core.steps import annotate
from simkit.jit import Floats, Ints, cell, counter, implements, step
from simkit.methods.forgetting import forget
from simkit.methods.regression import Regression, assign, condition, diffuse, member, project, solve

HISTORIES = 8
TAIL = 12.0  # the degrees of freedom of a mode's errors; it makes a mode forgiving, and leaves wild rows to outliers
RECENT = 16**3  # histories whose last three choices agree are merged
BORROWED_ROWS = 10.0  # a young mode takes its noise from the others
NOVELTY = 0.2  # the share of changes that lead to a mode not seen before


class Beam(NamedTuple):
    theta: Floats  # of the likeliest history's mode
    laws: Regression  # (histories × modes)
    pooled: Regression  # of all rows; a new mode starts from it
    weight: Floats  # (histories,)
    mode: Ints  # (histories,)
    choices: Ints  # (histories,): the last few, a hexadecimal digit each
    used: Floats  # (histories, modes): the row at which each mode last learned, or 0 if it has none
    noise: Floats  # (histories, 2): the weight and the sum of squared errors, over all modes
    target: Floats  # the count, mean and variance of the target
    outliers: Floats  # (1,): their share
    leader: Ints
    leaving: float  # the chance of a change of mode at a row
    factors: Floats
    odds: Floats  # (histories, modes + 2): of each choice; the last two are a new mode and an outlier
    picks: Ints  # (histories, 3): the parent, choice and place of each survivor
    gained: Floats  # (histories,)
    repeats: Repeats


def new_beam(n: int, modes: int, dwell: float, forgetting: float) -> Beam:
    return Beam(
        np.zeros(n),
        diffuse(n, (HISTORIES * modes,)),
        diffuse(n),
        np.eye(HISTORIES)[0],
        np.zeros(HISTORIES, np.int64),
        np.zeros(HISTORIES, np.int64),
        np.zeros((HISTORIES, modes)),
        np.zeros((HISTORIES, 2)),
        np.zeros(3),
        cell(0.01),
        counter(),
        1 / dwell,
        np.full(n, forgetting),
        np.zeros((HISTORIES, modes + 2)),
        np.zeros((HISTORIES, 3), np.int64),
        np.zeros(HISTORIES),
        new_repeats(n, min(forgetting, 0.99)),
    )


@step
def mode_of(beam: Beam, history: int) -> int:
    return beam.mode[history] % beam.used.shape[1]


@step
def law_of(beam: Beam, history: int, mode: int) -> Regression:
    return member(beam.laws, history * beam.used.shape[1] + mode)


@step
def mode_variance(beam: Beam, history: int, mode: int) -> float:
    law, shared = law_of(beam, history, mode), beam.noise[history, 1] / max(beam.noise[history, 0], 1.0)
    return max((law.squares[0] + BORROWED_ROWS * shared) / (law.dof[0] + BORROWED_ROWS), 1e-16 * beam.target[2], 1e-200)


@step
def broad_variance(beam: Beam, variance: float) -> float:
    """Of a row that no known mode explains."""
    return beam.target[2] + 25.0 * variance


@step
def mode_chance(beam: Beam, history: int, mode: int, changed: float) -> float:
    """The chance of being in a known mode, given the chance of having changed."""
    if mode == mode_of(beam, history):
        return 1.0 - changed
    others = -1.0
    for k in range(beam.used.shape[1]):
        others += beam.used[history, k] > 0.0
    return changed * (1.0 - NOVELTY) / others if beam.used[history, mode] > 0.0 else 0.0


@step
def _density(error: float, variance: float, dof: float) -> float:
    """A Student t's, but for a factor that is nearly the same for any `dof`."""
    return math.pow(1.0 + min(error * error / (dof * variance), 1e40), -0.5 * (dof + 1.0)) / math.sqrt(variance)


@step
def _weigh_choices(beam: Beam, row: Floats, target: float) -> None:
    modes, novel = beam.used.shape[1], target - project(beam.pooled, row)[0]
    for history in range(HISTORIES):
        weight, odds = beam.weight[history], beam.odds[history]
        for choice in range(modes + 2):
            odds[choice] = 0.0
        for mode in range(modes if weight > 0.0 else 0):
            chance = mode_chance(beam, history, mode, beam.leaving)
            if chance > 0.0:
                mean, leverage = project(law_of(beam, history, mode), row)
                variance, leverage = mode_variance(beam, history, mode), min(leverage, 1e6)
                odds[mode] = weight * chance * _density(target - mean, variance * (1.0 + leverage), TAIL)
                if mode == mode_of(beam, history):
                    broad = broad_variance(beam, variance)
                    odds[modes] = weight * beam.leaving * NOVELTY * _density(novel, broad, 3.0)
                    odds[modes + 1] = (
                        weight * beam.outliers[0] * _density(target - mean, broad + variance * leverage, 3.0)
                    )


@step
def _pick_survivors(beam: Beam) -> int:
    """Take choices from the likeliest down. One that repeats a survivor's recent past adds its weight to it."""
    count, total = 0, 0.0
    while True:
        parent, choice = divmod(beam.odds.argmax(), beam.odds.shape[1])
        odds = beam.odds[parent, choice]
        if not odds > 1e-7 * total or count == HISTORIES:
            break
        beam.odds[parent, choice], total, twin = 0.0, total + odds, count
        for other in range(count):
            elder = beam.picks[other, 0]
            same_past = (beam.choices[elder] - beam.choices[parent]) % (RECENT // 16) == 0
            if same_past and beam.picks[other, 1] == choice and beam.mode[elder] == beam.mode[parent]:
                twin = other
        if twin == count:
            beam.picks[count, 0], beam.picks[count, 1], beam.gained[count] = parent, choice, 0.0
            count += 1
        beam.gained[twin] += odds
    for survivor in range(count):
        beam.gained[survivor] /= total
    return count


@step
def _place_survivors(beam: Beam, count: int) -> None:
    """A parent's first child takes its place, and any other is copied over a history that has ended."""
    for history in range(HISTORIES):
        beam.weight[history] = 0.0
    for copying in range(2):
        for survivor in range(count):
            parent = place = beam.picks[survivor, 0]
            if not copying:
                beam.picks[survivor, 2] = -1
            if beam.picks[survivor, 2] >= 0 or (not copying and beam.weight[parent] > 0.0):
                continue
            if copying:
                place = int(beam.weight.argmin())
                for mode in range(beam.used.shape[1]):
                    beam.used[place, mode] = beam.used[parent, mode]
                    if beam.used[parent, mode] > 0.0:
                        assign(beam.pooled.work, law_of(beam, place, mode), law_of(beam, parent, mode))
                beam.mode[place], beam.choices[place] = beam.mode[parent], beam.choices[parent]
                beam.noise[place, 0], beam.noise[place, 1] = beam.noise[parent, 0], beam.noise[parent, 1]
            beam.picks[survivor, 2], beam.weight[place] = place, beam.gained[survivor]


@step
def _open_mode(beam: Beam, history: int) -> int:
    """In place of the mode longest unused: the pooled weights, held so loosely that they predict broadly."""
    variance, mode = mode_variance(beam, history, mode_of(beam, history)), int(beam.used[history].argmin())
    law = law_of(beam, history, mode)
    assign(law.work, law, beam.pooled)
    loosened = law.work.size * variance / (broad_variance(beam, variance) * (beam.pooled.dof[0] + law.work.size))
    for k in range(law.work.size):
        law.precision[k] = law.peak[k] = law.precision[k] * loosened
    law.dof[0] = law.squares[0] = 0.0
    return mode


@step
def _learn_row(beam: Beam, history: int, mode: int, row: Floats, target: float) -> None:
    law = law_of(beam, history, mode)
    forget(law, beam.factors, beam.factors[0])
    rows, squares = law.dof[0], law.squares[0]
    condition(law, row, target, 1.0)
    beam.noise[history, 0] = beam.factors[0] * beam.noise[history, 0] + law.dof[0] - rows
    beam.noise[history, 1] = beam.factors[0] * beam.noise[history, 1] + law.squares[0] - squares
    beam.mode[history], beam.used[history, mode] = mode, beam.target[0]


@implements(update, Beam)
def _update(beam: Beam, row: Floats, target: float) -> None:
    if stuck(beam.repeats, row, target):
        return
    modes, moments = beam.used.shape[1], beam.target
    moments[0] += 1.0
    count = 0
    if beam.pooled.dof[0] >= BORROWED_ROWS / 2 and beam.pooled.squares[0] > 0.0:
        _weigh_choices(beam, row, target)
        count = _pick_survivors(beam)
    if count == 0:  # nothing is known yet of the noise, so the row cannot be judged
        leader = beam.leader[0] % HISTORIES
        beam.picks[0, 0], beam.picks[0, 1], beam.gained[0], count = leader, mode_of(beam, leader), 1.0, 1
    _place_survivors(beam, count)
    outlying = 0.0
    for survivor in range(count):
        choice, history = beam.picks[survivor, 1], beam.picks[survivor, 2]
        beam.choices[history] = (16 * beam.choices[history] + choice) % RECENT
        if choice > modes:
            outlying += beam.weight[history]
        else:
            _learn_row(beam, history, choice if choice < modes else _open_mode(beam, history), row, target)
    beam.outliers[0] = min(max(beam.outliers[0] + 0.002 * (outlying - beam.outliers[0]), 0.001), 0.1)
    forget(beam.pooled, beam.factors, beam.factors[0])
    condition(beam.pooled, row, target, 1.0)
    rate, apart = 1.0 / min(moments[0], 1000.0), target - moments[1]
    moments[1], moments[2] = moments[1] + rate * apart, (1.0 - rate) * (moments[2] + rate * apart * apart)
    beam.leader[0] = leader = int(beam.weight.argmax())
    solve(law_of(beam, leader, mode_of(beam, leader)), beam.theta)


@implements(noise, Beam)
def _noise(beam: Beam) -> tuple[float, float]:
    leader = beam.leader[0] % HISTORIES
    return mode_variance(beam, leader, mode_of(beam, leader)), beam.noise[leader, 0]


@implements(uncertainty, Beam)
def _uncertainty(beam: Beam, gradient: Floats) -> tuple[float, float]:
    leader = beam.leader[0] % HISTORIES
    return project(law_of(beam, leader, mode_of(beam, leader)), gradient)[1], 0.0


@implements(annotate, Beam)
def _annotate(beam: Beam, notes: Floats) -> None:
    for mode in range(notes.size):
        notes[mode] = 0.0
    for history in range(HISTORIES):
        notes[mode_of(beam, history)] += beam.weight[history]

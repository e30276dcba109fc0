"""An online mixture of regressions with sticky modes.

The likeliest few paths of the mode are followed, each with its own library of regressions. At each row a path
may stay, recall another mode, open a new one, or call the row an outlier.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.estimator import impose, noise, update
from simkit.agents.forecasters.arx.lags import uncertainty
from simkit.agents.forecasters.rls.posterior import Repeats, new_repeats, stuck
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, cell, counter
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.ports import diagnose
from simkit.methods.forgetting import forget
from simkit.methods.regression import (
    Regression,
    assign,
    diffuse,
    measurement_update,
    member,
    project,
    solve,
    solve_given,
)

PATHS = 8
TAIL = 12.0  # the degrees of freedom of a mode's errors; it makes a mode forgiving, and leaves wild rows to outliers
RECENT = 16**3  # paths whose last three choices agree are merged
BORROWED_ROWS = 10.0  # a young mode takes its noise from the others
NOVELTY = 0.2  # the share of changes that lead to a mode not seen before


class Beam(NamedTuple):
    theta: Floats  # of the likeliest path's mode
    posteriors: Regression  # (paths × modes)
    pooled: Regression  # of all rows; a new mode starts from it
    weight: Floats  # (paths,)
    mode: Ints  # (paths,)
    choices: Ints  # (paths,): the last few, a hexadecimal digit each
    used: Floats  # (paths, modes): the row at which each mode last learned, or 0 if it has none
    noise: Floats  # (paths, 2): the weight and the sum of squared errors, over all modes
    target: Floats  # the count, mean and variance of the target
    outliers: Floats  # (1,): their share
    leader: Ints
    leaving: float  # the chance of a change of mode at a row
    factors: Setting[Floats]
    odds: Scratch[Floats]  # (paths, modes + 2): of each choice; the last two are a new mode and an outlier
    picks: Scratch[Ints]  # (paths, 3): the parent, choice and place of each survivor
    gained: Scratch[Floats]  # (paths,)
    repeats: Repeats


def new_beam(n: int, modes: int, dwell: float, forgetting: float) -> Beam:
    return Beam(
        np.zeros(n),
        diffuse(n, (PATHS * modes,)),
        diffuse(n),
        np.eye(PATHS)[0],
        np.zeros(PATHS, np.int64),
        np.zeros(PATHS, np.int64),
        np.zeros((PATHS, modes)),
        np.zeros((PATHS, 2)),
        np.zeros(3),
        cell(0.01),
        counter(),
        1 / dwell,
        np.full(n, forgetting),
        np.zeros((PATHS, modes + 2)),
        np.zeros((PATHS, 3), np.int64),
        np.zeros(PATHS),
        new_repeats(n, min(forgetting, 0.99)),
    )


@inlined
def mode_of(beam: Beam, path: int) -> int:
    return beam.mode[path] % beam.used.shape[1]


@inlined
def posterior_of(beam: Beam, path: int, mode: int) -> Regression:
    return member(beam.posteriors, path * beam.used.shape[1] + mode)


@inlined
def mode_variance(beam: Beam, path: int, mode: int) -> float:
    posterior, shared = posterior_of(beam, path, mode), beam.noise[path, 1] / max(beam.noise[path, 0], 1.0)
    return max(
        (posterior.squares[0] + BORROWED_ROWS * shared) / (posterior.dof[0] + BORROWED_ROWS),
        1e-16 * beam.target[2],
        1e-200,
    )


@inlined
def broad_variance(beam: Beam, variance: float) -> float:
    """Of a row that no known mode explains."""
    return beam.target[2] + 25.0 * variance


@inlined
def mode_chance(beam: Beam, path: int, mode: int, changed: float) -> float:
    """The chance of being in a known mode, given the chance of having changed."""
    if mode == mode_of(beam, path):
        return 1.0 - changed
    others = -1.0
    for k in range(beam.used.shape[1]):
        others += beam.used[path, k] > 0.0
    return changed * (1.0 - NOVELTY) / others if beam.used[path, mode] > 0.0 else 0.0


@inlined
def _density(error: float, variance: float, dof: float) -> float:
    """A Student t's, but for a factor that is nearly the same for any `dof`."""
    return math.pow(1.0 + min(error * error / (dof * variance), 1e40), -0.5 * (dof + 1.0)) / math.sqrt(variance)


@inlined
def _weigh_choices(beam: Beam, row: Floats, target: float) -> None:
    modes, novel = beam.used.shape[1], target - project(beam.pooled, row)[0]
    for path in range(PATHS):
        weight, odds = beam.weight[path], beam.odds[path]
        for choice in range(modes + 2):
            odds[choice] = 0.0
        for mode in range(modes if weight > 0.0 else 0):
            chance = mode_chance(beam, path, mode, beam.leaving)
            if chance > 0.0:
                mean, leverage = project(posterior_of(beam, path, mode), row)
                variance, leverage = mode_variance(beam, path, mode), min(leverage, 1e6)
                odds[mode] = weight * chance * _density(target - mean, variance * (1.0 + leverage), TAIL)
                if mode == mode_of(beam, path):
                    broad = broad_variance(beam, variance)
                    odds[modes] = weight * beam.leaving * NOVELTY * _density(novel, broad, 3.0)
                    odds[modes + 1] = (
                        weight * beam.outliers[0] * _density(target - mean, broad + variance * leverage, 3.0)
                    )


@inlined
def _pick_survivors(beam: Beam) -> int:
    """Take choices from the likeliest down. One that repeats a survivor's recent past adds its weight to it."""
    count, total = 0, 0.0
    while True:
        parent, choice = divmod(beam.odds.argmax(), beam.odds.shape[1])
        odds = beam.odds[parent, choice]
        if not odds > 1e-7 * total or count == PATHS:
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


@inlined
def _place_survivors(beam: Beam, count: int) -> None:
    """A parent's first child takes its place, and any other is copied over a path that has ended."""
    for path in range(PATHS):
        beam.weight[path] = 0.0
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
                        assign(posterior_of(beam, place, mode), posterior_of(beam, parent, mode))
                beam.mode[place], beam.choices[place] = beam.mode[parent], beam.choices[parent]
                beam.noise[place, 0], beam.noise[place, 1] = beam.noise[parent, 0], beam.noise[parent, 1]
            beam.picks[survivor, 2], beam.weight[place] = place, beam.gained[survivor]


@inlined
def _open_mode(beam: Beam, path: int) -> int:
    """In place of the mode longest unused: the pooled weights, held so loosely that they predict broadly."""
    variance, mode = mode_variance(beam, path, mode_of(beam, path)), int(beam.used[path].argmin())
    posterior = posterior_of(beam, path, mode)
    assign(posterior, beam.pooled)
    loosened = (
        posterior.work.size * variance / (broad_variance(beam, variance) * (beam.pooled.dof[0] + posterior.work.size))
    )
    for k in range(posterior.work.size):
        posterior.precision[k] = posterior.peak[k] = posterior.precision[k] * loosened
    posterior.dof[0] = posterior.squares[0] = 0.0
    return mode


@inlined
def _learn_row(beam: Beam, path: int, mode: int, row: Floats, target: float) -> None:
    posterior = posterior_of(beam, path, mode)
    forget(posterior, beam.factors, beam.factors[0])
    rows, squares = posterior.dof[0], posterior.squares[0]
    measurement_update(posterior, row, target, 1.0)
    beam.noise[path, 0] = beam.factors[0] * beam.noise[path, 0] + posterior.dof[0] - rows
    beam.noise[path, 1] = beam.factors[0] * beam.noise[path, 1] + posterior.squares[0] - squares
    beam.mode[path], beam.used[path, mode] = mode, beam.target[0]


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
        leader = beam.leader[0] % PATHS
        beam.picks[0, 0], beam.picks[0, 1], beam.gained[0], count = leader, mode_of(beam, leader), 1.0, 1
    _place_survivors(beam, count)
    outlying = 0.0
    for survivor in range(count):
        choice, path = beam.picks[survivor, 1], beam.picks[survivor, 2]
        beam.choices[path] = (16 * beam.choices[path] + choice) % RECENT
        if choice > modes:
            outlying += beam.weight[path]
        else:
            _learn_row(beam, path, choice if choice < modes else _open_mode(beam, path), row, target)
    beam.outliers[0] = min(max(beam.outliers[0] + 0.002 * (outlying - beam.outliers[0]), 0.001), 0.1)
    forget(beam.pooled, beam.factors, beam.factors[0])
    measurement_update(beam.pooled, row, target, 1.0)
    rate, apart = 1.0 / min(moments[0], 1000.0), target - moments[1]
    moments[1], moments[2] = moments[1] + rate * apart, (1.0 - rate) * (moments[2] + rate * apart * apart)
    beam.leader[0] = leader = int(beam.weight.argmax())
    solve(posterior_of(beam, leader, mode_of(beam, leader)), beam.theta)


@implements(impose, Beam)
def _impose(beam: Beam, places: Ints) -> None:
    leader = beam.leader[0] % PATHS
    solve_given(posterior_of(beam, leader, mode_of(beam, leader)), beam.theta, places)


@implements(noise, Beam)
def _noise(beam: Beam) -> tuple[float, float]:
    leader = beam.leader[0] % PATHS
    return mode_variance(beam, leader, mode_of(beam, leader)), beam.noise[leader, 0]


@implements(uncertainty, Beam)
def _uncertainty(beam: Beam, gradient: Floats) -> tuple[float, float]:
    leader = beam.leader[0] % PATHS
    return project(posterior_of(beam, leader, mode_of(beam, leader)), gradient)[1], 0.0


@implements(diagnose, Beam)
def _diagnose(beam: Beam, diagnostics: Floats) -> None:
    for mode in range(diagnostics.size):
        diagnostics[mode] = 0.0
    for path in range(PATHS):
        diagnostics[mode_of(beam, path)] += beam.weight[path]

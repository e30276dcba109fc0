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
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, cell, counter, unsigned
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
NEGLIGIBLE_ODDS = 1e-7  # as a share of those of the choices already taken
CHOICE_BASE = 16  # a path's last choices are the digits of one number, in this base
RECENT = CHOICE_BASE**3  # paths whose last three choices agree are merged
BORROWED_ROWS = 10.0  # a young mode takes its noise from the others
NOVELTY = 0.2  # the share of changes that lead to a mode not seen before
TARGET_MEMORY = 1000.0  # rows
BROAD = 25.0  # times the noise's variance, that a row of no known mode has beyond the target's own variance
MOST_LEVERAGE = 1e6  # so that a mode that has learned nothing still has a density
FIRST_OUTLIER_RATE = 0.01
OUTLIER_RATE_GAIN = 0.002  # a memory of 500 rows
LEAST_OUTLIER_RATE = 0.001
MOST_OUTLIER_RATE = 0.1  # any more, and a new mode would pass for outliers

COUNT, MEAN, VARIANCE = range(3)  # of `Beam.target`
ROWS, SQUARES = range(2)  # the columns of `Beam.noise`
PARENT, CHOICE, PLACE = range(3)  # the columns of `Beam.picks`
UNPLACED = -1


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
    best_choice: Scratch[Ints]  # (paths,): the likeliest that has not yet been taken
    best_odds: Scratch[Floats]  # (paths,): its odds
    picks: Scratch[Ints]  # (paths, 3): the parent, choice and place of each survivor
    gained: Scratch[Floats]  # (paths,)
    repeats: Repeats


def new_beam(n: int, modes: int, dwell: float, forgetting: float) -> Beam:
    return Beam(
        theta=np.zeros(n),
        posteriors=diffuse(n, (PATHS * modes,)),
        pooled=diffuse(n),
        weight=np.eye(PATHS)[0],
        mode=np.zeros(PATHS, np.int64),
        choices=np.zeros(PATHS, np.int64),
        used=np.zeros((PATHS, modes)),
        noise=np.zeros((PATHS, 2)),
        target=np.zeros(3),
        outliers=cell(FIRST_OUTLIER_RATE),
        leader=counter(),
        leaving=1 / dwell,
        factors=np.full(n, forgetting),
        odds=np.zeros((PATHS, modes + 2)),
        best_choice=np.zeros(PATHS, np.int64),
        best_odds=np.zeros(PATHS),
        picks=np.zeros((PATHS, 3), np.int64),
        gained=np.zeros(PATHS),
        repeats=new_repeats(n, min(forgetting, 0.99)),
    )


@inlined
def mode_of(beam: Beam, path: int) -> int:
    """A path's present mode, kept in range in case it comes from a damaged file."""
    return min(max(beam.mode[path], 0), beam.used.shape[1] - 1)


@inlined
def posterior_of(beam: Beam, path: int, mode: int) -> Regression:
    return member(beam.posteriors, unsigned(path * beam.used.shape[1] + mode))


@inlined
def mode_variance(beam: Beam, path: int, mode: int) -> float:
    """The noise variance of a mode, drawn towards that of all the path's modes."""
    posterior = posterior_of(beam, path, mode)
    shared = beam.noise[path, SQUARES] / max(beam.noise[path, ROWS], 1.0)
    variance = (posterior.squares[0] + BORROWED_ROWS * shared) / (posterior.dof[0] + BORROWED_ROWS)
    return max(variance, 1e-16 * beam.target[VARIANCE], 1e-200)


@inlined
def broad_variance(beam: Beam, variance: float) -> float:
    """Of a row that no known mode explains."""
    return beam.target[VARIANCE] + BROAD * variance


@inlined
def recall_chance(beam: Beam, path: int) -> float:
    """The chance that a change leads to any one of the other modes that a path knows."""
    others = -1.0
    for mode in range(beam.used.shape[1]):
        if beam.used[path, mode] > 0.0:
            others += 1.0
    return (1.0 - NOVELTY) / max(others, 1.0)


@inlined
def _mode_density(error: float, variance: float) -> float:
    """That of a Student t with 12 degrees of freedom, but for a constant.

    It makes a mode forgiving, and leaves wild rows to the outliers.
    """
    base = 1.0 + min(error * error / (12.0 * variance), 1e40)
    cube = base * base * base
    return 1.0 / (cube * cube * math.sqrt(base * variance))


@inlined
def _broad_density(error: float, variance: float) -> float:
    """That of a Student t with 3 degrees of freedom, but for nearly the same constant."""
    base = 1.0 + min(error * error / (3.0 * variance), 1e40)
    return 1.0 / (base * base * math.sqrt(variance))


@inlined
def _weigh_choices(beam: Beam, row: Floats, target: float) -> None:
    """Write the odds of each path's choices at this row."""
    modes = beam.used.shape[1]
    pooled_error = target - project(beam.pooled, row)[0]
    for path in range(PATHS):
        weight = beam.weight[path]
        odds = beam.odds[path]
        for choice in range(modes + 2):
            odds[choice] = 0.0
        if not weight > 0.0:
            continue
        present = mode_of(beam, path)
        recalling = beam.leaving * recall_chance(beam, path)
        for mode in range(modes):
            if mode != present and beam.used[path, mode] == 0.0:
                continue
            mean, leverage = project(posterior_of(beam, path, mode), row)
            leverage = min(leverage, MOST_LEVERAGE)
            variance = mode_variance(beam, path, mode)
            chance = 1.0 - beam.leaving if mode == present else recalling
            odds[mode] = weight * chance * _mode_density(target - mean, variance * (1.0 + leverage))
            if mode == present:
                broad = broad_variance(beam, variance)
                odds[modes] = weight * beam.leaving * NOVELTY * _broad_density(pooled_error, broad)
                odds[modes + 1] = weight * beam.outliers[0] * _broad_density(target - mean, broad + variance * leverage)


@inlined
def _position_of_largest(values: Floats) -> int:
    """The first, in a tie."""
    position = 0
    largest = values[0]
    for i in range(1, values.size):
        position = i if values[i] > largest else position
        largest = max(largest, values[i])
    return position


@inlined
def _note_best_choice(beam: Beam, path: int) -> None:
    beam.best_choice[path] = _position_of_largest(beam.odds[path])
    beam.best_odds[path] = beam.odds[path, beam.best_choice[path]]


@inlined
def _survivor_like(beam: Beam, count: int, parent: int, choice: int) -> int:
    """The survivor whose recent past this choice would repeat, or `count` if there is none."""
    twin = count
    for survivor in range(count):
        elder = beam.picks[survivor, PARENT]
        if beam.picks[survivor, CHOICE] == choice and beam.mode[elder] == beam.mode[parent]:
            has_same_past = (beam.choices[elder] - beam.choices[parent]) % (RECENT // CHOICE_BASE) == 0
            twin = survivor if has_same_past else twin
    return twin


@inlined
def _pick_survivors(beam: Beam) -> int:
    """Take choices from the likeliest down, and return how many paths they make. Twins pool their weight."""
    for path in range(PATHS):
        _note_best_choice(beam, path)
    count = 0
    total = 0.0
    while count < PATHS:
        parent = _position_of_largest(beam.best_odds)
        choice = beam.best_choice[parent]
        odds = beam.best_odds[parent]
        if not odds > NEGLIGIBLE_ODDS * total:
            break
        total += odds
        beam.odds[parent, choice] = 0.0
        _note_best_choice(beam, parent)
        survivor = _survivor_like(beam, count, parent, choice)
        if survivor == count:
            beam.picks[count, PARENT] = parent
            beam.picks[count, CHOICE] = choice
            beam.gained[count] = 0.0
            count += 1
        beam.gained[survivor] += odds
    for survivor in range(count):
        beam.gained[survivor] /= total
    return count


@inlined
def _copy_path(beam: Beam, source: int, place: int) -> None:
    for mode in range(beam.used.shape[1]):
        beam.used[place, mode] = beam.used[source, mode]
        if beam.used[source, mode] > 0.0:
            assign(posterior_of(beam, place, mode), posterior_of(beam, source, mode))
    beam.mode[place] = beam.mode[source]
    beam.choices[place] = beam.choices[source]
    beam.noise[place, ROWS] = beam.noise[source, ROWS]
    beam.noise[place, SQUARES] = beam.noise[source, SQUARES]


@inlined
def _place_survivors(beam: Beam, count: int) -> None:
    """A parent's first child takes its place, and any other is copied over a path that has ended."""
    for path in range(PATHS):
        beam.weight[path] = 0.0
    for survivor in range(count):
        parent = beam.picks[survivor, PARENT]
        if beam.weight[parent] > 0.0:
            beam.picks[survivor, PLACE] = UNPLACED
        else:
            beam.picks[survivor, PLACE] = parent
            beam.weight[parent] = beam.gained[survivor]
    for survivor in range(count):
        if beam.picks[survivor, PLACE] == UNPLACED:
            place = int(beam.weight.argmin())
            _copy_path(beam, beam.picks[survivor, PARENT], place)
            beam.picks[survivor, PLACE] = place
            beam.weight[place] = beam.gained[survivor]


@inlined
def _open_mode(beam: Beam, path: int) -> int:
    """In place of the mode longest unused: the pooled weights, held so loosely that they predict broadly."""
    variance = mode_variance(beam, path, mode_of(beam, path))
    mode = int(beam.used[path].argmin())
    posterior = posterior_of(beam, path, mode)
    assign(posterior, beam.pooled)
    n = posterior.work.size
    loosened = n * variance / (broad_variance(beam, variance) * (beam.pooled.dof[0] + n))
    for k in range(n):
        posterior.precision[k] *= loosened
        posterior.peak[k] = posterior.precision[k]
    posterior.dof[0] = 0.0
    posterior.squares[0] = 0.0
    return mode


@inlined
def _learn_row(beam: Beam, path: int, mode: int, row: Floats, target: float) -> None:
    posterior = posterior_of(beam, path, mode)
    factor = beam.factors[0]
    forget(posterior, beam.factors, factor)
    rows_before = posterior.dof[0]
    squares_before = posterior.squares[0]
    measurement_update(posterior, row, target, 1.0)
    beam.noise[path, ROWS] = factor * beam.noise[path, ROWS] + posterior.dof[0] - rows_before
    beam.noise[path, SQUARES] = factor * beam.noise[path, SQUARES] + posterior.squares[0] - squares_before
    beam.mode[path] = mode
    beam.used[path, mode] = beam.target[COUNT]


@inlined
def _follow_target(moments: Floats, target: float) -> None:
    rate = 1.0 / min(moments[COUNT], TARGET_MEMORY)
    departure = target - moments[MEAN]
    moments[MEAN] += rate * departure
    moments[VARIANCE] = (1.0 - rate) * (moments[VARIANCE] + rate * departure * departure)


@implements(update, Beam)
def _update(beam: Beam, row: Floats, target: float) -> None:
    if stuck(beam.repeats, row, target):
        return
    modes = beam.used.shape[1]
    beam.target[COUNT] += 1.0
    count = 0
    if beam.pooled.dof[0] >= BORROWED_ROWS / 2 and beam.pooled.squares[0] > 0.0:
        _weigh_choices(beam, row, target)
        count = _pick_survivors(beam)
    if count == 0:  # nothing is known yet of the noise, so the row cannot be judged
        leader = beam.leader[0] % PATHS
        beam.picks[0, PARENT] = leader
        beam.picks[0, CHOICE] = mode_of(beam, leader)
        beam.gained[0] = 1.0
        count = 1
    _place_survivors(beam, count)

    outlying = 0.0
    for survivor in range(count):
        choice = beam.picks[survivor, CHOICE]
        path = beam.picks[survivor, PLACE]
        beam.choices[path] = (CHOICE_BASE * beam.choices[path] + choice) % RECENT
        if choice > modes:
            outlying += beam.weight[path]
        else:
            _learn_row(beam, path, choice if choice < modes else _open_mode(beam, path), row, target)
    outlier_rate = beam.outliers[0] + OUTLIER_RATE_GAIN * (outlying - beam.outliers[0])
    beam.outliers[0] = min(max(outlier_rate, LEAST_OUTLIER_RATE), MOST_OUTLIER_RATE)

    forget(beam.pooled, beam.factors, beam.factors[0])
    measurement_update(beam.pooled, row, target, 1.0)
    _follow_target(beam.target, target)
    leader = int(beam.weight.argmax())
    beam.leader[0] = leader
    solve(posterior_of(beam, leader, mode_of(beam, leader)), beam.theta)


@implements(impose, Beam)
def _impose(beam: Beam, places: Ints) -> None:
    leader = beam.leader[0] % PATHS
    solve_given(posterior_of(beam, leader, mode_of(beam, leader)), beam.theta, places)


@implements(noise, Beam)
def _noise(beam: Beam) -> tuple[float, float]:
    leader = beam.leader[0] % PATHS
    return mode_variance(beam, leader, mode_of(beam, leader)), beam.noise[leader, ROWS]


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

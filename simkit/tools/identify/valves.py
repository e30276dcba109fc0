"""Estimating the stiction and the backlash between an input and its plant, as parameters of the fitted model.

Whether a valve in service sticks is decided by the scan in `loops/valve_fit.py`, for `audit` and `identify` alike.
"""

import dataclasses
import itertools
import math

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.methods.kalman import dot
from simkit.methods.noise import fit_noise, innovate
from simkit.methods.process import count_turns, move_stem, respond
from simkit.tools.identify.fitting import Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import INTEGRATOR, LAG, STRAIGHT
from simkit.tools.identify.records import Record, stitched

BANDS = np.geomspace(0.01, 1.0, 40)  # shares of the input's range
SLIP_SHARES = (0.0, 0.3, 0.6, 1.0)  # of the band that is stiction, and not backlash
OFFSETS = (-1.0, 0.0, 1.0)  # where in its band the stem begins
NEARBY = np.linspace(0.8, 1.25, 19)  # factors on a band, in a second and finer scan
NEARBY_SHARE = 0.15  # likewise, a step in the share that is stiction
FEWEST_TURNS = 2  # of an input: with fewer, friction is the same as a lower gain
PROMISING = 3.0  # in the log likelihood: a scan that gains less over no valve is not followed up
TRUE_SHARE_OF_LAG = 0.1  # a start for a plant whose valve made up nearly all the lag of the linear fit
PLAIN_PATHS = Path(LAG, 0.5, (0.0,)), Path(LAG, 2.0, (2.0,)), Path(INTEGRATOR, 1.0, ())


@kernel
def scan_valves(
    valves: Floats,
    section: Floats,
    dead_time: float,
    commands: Floats,
    starts: Ints,
    whitening: tuple[float, Ints, Floats, Ints],
    known: Floats,
    room: Floats,
    out: Floats,
) -> None:
    """For each row of stiction, backlash and offset: how much of the output a section after that valve explains.

    `known` has the columns that are in the model anyway, orthonormal within each segment, and last what they leave of
    the output, with a norm of 1.
    """
    pole, elapsed, gains, rows = whitening
    stem = room[0]
    response = room[1]
    whitened = room[2, : known.shape[1]]
    for i in range(len(valves)):
        move_stem(commands, starts, valves[i, 0], valves[i, 1], valves[i, 2], stem)
        respond(section, dead_time, 0.0, stem, starts, response)
        innovate(pole, elapsed, gains, rows, response, whitened)
        square = dot(whitened, whitened) * (1.0 + 1e-9) + 1e-100
        start = 0
        for stop in range(1, whitened.size + 1):
            if stop == whitened.size or elapsed[stop] == 0:
                for j in range(len(known) - 1):
                    square -= dot(whitened[start:stop], known[j, start:stop]) ** 2
                start = stop
        out[i] = dot(whitened, known[len(known) - 1]) / np.sqrt(square)


def _costs(fitter: Fitter, candidate: Candidate, valves: Floats) -> Floats:
    """Return the cost with each valve before the candidate's one path, which is taken without its curve or zero."""
    path = candidate.paths[0]
    record = fitter.record
    solution = fitter.solve(candidate)
    target = solution.errors + solution.weights @ solution.columns
    total = float(target @ target) + 1e-100
    known = []
    for state in solution.states:
        norms = np.sqrt(np.bincount(fitter.segment_of_sample, state**2)) + 1e-150
        known.append(state / norms[fitter.segment_of_sample])
    known.append(target / np.sqrt(total))

    whitening = float(candidate.noise.pole), fitter.elapsed, fitter.whitening(candidate.noise).gains, fitter.rows
    correlations = np.empty(len(valves))
    scan_valves(
        valves,
        np.array(path.sections[0]),
        float(path.dead_time),
        record.inputs[0],
        record.starts,
        whitening,
        np.array(known),
        np.empty((3, record.output.size)),
        correlations,
    )
    correlations[correlations * record.signs[0] < 0] = 0.0
    return np.asarray(fitter.samples / 2 * np.log(total * np.maximum(1 - correlations**2, 1e-12)))


def _with_valve(candidate: Candidate, valve: Floats) -> Candidate:
    stiction, backlash, offset = valve.tolist()
    return candidate.with_changed_path(0, stiction=stiction, play=(backlash, offset))


def valve_grid(bands: Floats, shares: tuple[float, ...], offsets: tuple[float, ...]) -> Floats:
    """Return a row of stiction, backlash and offset for each band, each share of it that slips, and each offset."""
    combinations = itertools.product(bands, shares, offsets)
    return np.array([(band * share, band * (1 - share), offset) for band, share, offset in combinations])


def refined(fitter: Fitter, solution: Solution) -> list[Solution]:
    """Return the best valves near a solution's, best first. One for each share of stiction is fitted again."""
    path = solution.candidate.paths[0]
    share = path.stiction / (path.friction.band + 1e-300)
    found = [solution]
    for nearby_share in np.unique(np.clip([share - NEARBY_SHARE, share, share + NEARBY_SHARE], 0, 1)).tolist():
        valves = valve_grid(path.friction.band * NEARBY, (nearby_share,), (*OFFSETS, path.play[1]))
        best = valves[_costs(fitter, solution.candidate, valves).argmin()]
        found.append(fitter.fit(_with_valve(solution.candidate, best), trials=8))
    return sorted(found, key=lambda fitted: fitted.cost)


def turns_back(record: Record) -> bool:
    """Return whether the record's one input turns back often enough for friction to show."""
    return count_turns(record.inputs[0]) >= FEWEST_TURNS


def _with_short_lag(path: Path) -> Path:
    """Return a quick lag behind a path's dead time. A valve that trails a slow input looks like a long lag."""
    lag = max(TRUE_SHARE_OF_LAG * path.longest_lag, 1.0)  # at least a row, since an integrator has no lag
    return Path(LAG, path.dead_time, (math.log(lag),))


def with_valves(fitter: Fitter, linear: Solution) -> list[Solution]:
    """Return solutions with a valve, best first. Friction can spoil a linear fit, so plain dynamics are tried too."""
    if not turns_back(fitter.record):
        return []
    low, high = fitter.ranges[0]
    valves = valve_grid((high - low) * BANDS, SLIP_SHARES, OFFSETS)
    starts = [linear.candidate.with_changed_path(0, curve_form=STRAIGHT, curve=())]
    if fitter.record.closed:
        unexplained = fit_noise(stitched(fitter.record.output[fitter.rows], fitter.sample_starts))[0]
        starts += [dataclasses.replace(linear.candidate, paths=(path,), noise=unexplained) for path in PLAIN_PATHS]
        quick_path = _with_short_lag(linear.candidate.paths[0])
        starts.append(dataclasses.replace(linear.candidate, paths=(quick_path,)))
    found = []
    for start in starts:
        without_valve, *costs = _costs(fitter, start, np.vstack([np.zeros(3), valves]))
        if without_valve - min(costs) > PROMISING:
            found.append(fitter.fit(_with_valve(start, valves[np.argmin(costs)]), trials=10))
    if not found:
        return []
    best = min(found, key=lambda fitted: fitted.cost)
    rescanned = valves[_costs(fitter, best.candidate, valves).argmin()]
    again = fitter.fit(_with_valve(best.candidate, rescanned), trials=10)
    return refined(fitter, min(best, again, key=lambda fitted: fitted.cost))

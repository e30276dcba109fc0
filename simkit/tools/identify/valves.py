"""Looking for stiction and backlash between an input and its plant."""

import dataclasses
import itertools

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.methods.kalman import dot
from simkit.methods.noise import fit_noise, innovate
from simkit.methods.process import move_stem, respond
from simkit.tools.identify.fitting import Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import INTEGRATOR, LAG, STRAIGHT
from simkit.tools.identify.records import Record

BANDS = np.geomspace(0.01, 1.0, 40)  # shares of the input's range
SLIP_SHARES = (0.0, 0.3, 0.6, 1.0)  # of the band that is stiction, and not backlash
OFFSETS = (-1.0, 0.0, 1.0)
NEARBY = np.linspace(0.8, 1.25, 19)  # factors on a band, in a second and finer scan
FEWEST_TURNS = 2  # of an input: with fewer, friction is the same as a lower gain
PROMISING = 3.0  # in the log likelihood: a scan that gains less over no valve is not followed up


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

    `known` is orthonormal: the columns that are in the model anyway, and last what they leave of the output.
    """
    stem, response, whitened = room[0], room[1], room[2, : known.shape[1]]
    for i in range(len(valves)):
        move_stem(commands, starts, valves[i, 0], valves[i, 1], valves[i, 2], stem)
        respond(section, dead_time, 0.0, stem, starts, response)
        innovate(whitening[0], whitening[1], whitening[2], whitening[3], response, whitened)
        square = dot(whitened, whitened) * (1.0 + 1e-9) + 1e-100
        for j in range(len(known) - 1):
            square -= dot(whitened, known[j]) ** 2
        out[i] = dot(whitened, known[len(known) - 1]) / np.sqrt(square)


def _scanned(fitter: Fitter, candidate: Candidate, valves: Floats) -> Floats:
    """The cost with each valve before the candidate's one path, which is taken without its curve or zero."""
    path, record = candidate.paths[0], fitter.record
    solution, whitening = fitter.solve(candidate), fitter.whitening(candidate.noise)
    target = solution.errors + solution.weights @ solution.columns
    basis, triangle = np.linalg.qr(np.vstack([solution.columns[solution.places(0).stop :], target]).T)
    section, shares = np.array(path.form.sections(np.array(path.poles))[0]), np.empty(len(valves))
    filtering = float(candidate.noise.pole), fitter.elapsed, whitening.gains, fitter.rows
    room, known = np.empty((3, record.output.size)), np.ascontiguousarray(basis.T * np.sign(triangle[-1, -1]))
    scan_valves(valves, section, float(path.dead_time), record.inputs[0], record.starts, filtering, known, room, shares)
    shares[shares * record.signs[0] < 0] = 0.0
    return np.asarray(fitter.samples / 2 * np.log(triangle[-1, -1] ** 2 * np.maximum(1 - shares**2, 1e-12) + 1e-100))


def _with_valve(candidate: Candidate, valve: Floats) -> Candidate:
    return candidate.with_path(0, stiction=float(valve[0]), play=(float(valve[1]), float(valve[2])))


def valve_grid(bands: Floats, shares: tuple[float, ...], offsets: tuple[float, ...]) -> Floats:
    return np.array(
        [(band * slip, band * (1 - slip), at) for band, slip, at in itertools.product(bands, shares, offsets)]
    )


def refined(fitter: Fitter, solution: Solution) -> list[Solution]:
    """The best valves near a solution's, best first. One for each share of stiction is fitted again."""
    path, found = solution.candidate.paths[0], [solution]
    share = path.stiction / (path.friction.band + 1e-300)
    for own in {*np.clip([share - 0.15, share, share + 0.15], 0, 1).tolist()}:
        valves = valve_grid(path.friction.band * NEARBY, (own,), (*OFFSETS, path.play[1]))
        best = valves[_scanned(fitter, solution.candidate, valves).argmin()]
        found.append(fitter.fit(_with_valve(solution.candidate, best), 8))
    return sorted(found, key=lambda own: own.cost)


def turns_back(record: Record) -> bool:
    """Whether its one input does so often enough for friction to show."""
    turns = np.sign(np.diff(record.inputs[0]))
    return bool(np.count_nonzero(np.diff(turns[turns != 0])) >= FEWEST_TURNS)


def with_valves(fitter: Fitter, linear: Solution) -> list[Solution]:
    """Solutions with a valve, best first. Friction can spoil a linear fit, so plain dynamics are tried beside it."""
    low, high = fitter.ranges[0]
    if not turns_back(fitter.record):
        return []
    valves = np.vstack([np.zeros(3), valve_grid((high - low) * BANDS, SLIP_SHARES, OFFSETS)])
    starts = [linear.candidate.with_path(0, curve_form=STRAIGHT, curve=())]
    if fitter.record.closed:
        unexplained = fit_noise(fitter.record.output[fitter.rows])[0]
        plain = [Path(LAG, 0.5, (0.0,)), Path(LAG, 2.0, (2.0,)), Path(INTEGRATOR, 1.0, ())]
        starts += [dataclasses.replace(linear.candidate, paths=(path,), noise=unexplained) for path in plain]
    found = []
    for start in starts:
        costs = _scanned(fitter, start, valves)
        if costs[0] - costs.min() > PROMISING:
            found.append(fitter.fit(_with_valve(start, valves[costs.argmin()]), 10))
    if not found:
        return []
    best = min(found, key=lambda own: own.cost)
    again = fitter.fit(
        _with_valve(best.candidate, valves[1 + _scanned(fitter, best.candidate, valves[1:]).argmin()]), 10
    )
    return refined(fitter, min(best, again, key=lambda own: own.cost))

"""A historian's exports of a simulated plant, with the truth about each loop. It shares no code with simkit.

Flows, pressures, temperatures and levels run under PI controllers, some of them in cascades. They meet wandering loads,
load steps, set-point steps, spells in manual and gaps in the log. Half of the faults begin midway.
Times are in seconds.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
from scipy.signal import lfilter

SCAN = 2.0  # of the controllers
SCANS_PER_ROW = 5
ROWS_PER_DAY = 8640
HOUR = 3600.0
SLIPS_FULLY = 0  # the valve of He and others (2007)
SLIDES = 1  # the valve of Choudhury and others (2005)

FINDING_OF_FAULT = {
    "none": "good",
    "stiction": "stiction",
    "tight": "oscillating",
    "upstream": "oscillating",
    "sluggish": "sluggish",
    "saturated": "saturated",
    "manual": "manual",
    "frozen": "sensor",
}
SINGLE_FAULTS = ["none"] * 13 + ["stiction"] * 3 + ["tight", "upstream", "sluggish", "saturated", "manual", "frozen"]
SINGLE_KINDS = ["flow"] * 3 + ["pressure", "temperature"] * 2 + ["level", "averaging level", "proportional level"]
CASCADES = 4  # in an export, beside the 22 single loops


@dataclass(frozen=True)
class Design:
    """A process with its tuning. A level's gain is its rate of change, and its lag is infinite."""

    kind: str
    gain: float
    lag: float
    second_lag: float
    dead_time: float
    controller_gain: float
    integral_time: float
    response_time: float  # of the closed loop
    noise: float

    def ultimate_factor(self):
        """Return the factor on the controller's gain at which the loop is on the edge of instability."""
        s = 1j * np.geomspace(1e-5, np.pi / SCAN, 4000)
        first = 1 / s if math.isinf(self.lag) else 1 / (self.lag * s + 1)
        delay = SCAN * (round(self.dead_time / SCAN) - 0.5)
        process = self.gain * first / (self.second_lag * s + 1) * np.exp(-max(delay, SCAN / 2) * s)
        loop = process * self.controller_gain * (1 + 1 / (self.integral_time * s))
        is_past_phase_crossover = (loop.imag > 0) & (loop.real < 0)
        return 1 / abs(loop[np.argmax(is_past_phase_crossover)])


def draw_design(random, kind):
    """Return a process of this kind, tuned by Skogestad's rule."""
    size = random.choice([-1, 1]) * 10 ** random.uniform(-0.3, 0.4)
    if kind == "flow":
        gain = abs(size)
        lag = random.uniform(4, 15)
        second_lag = 1.0
        dead_time = random.uniform(2, 6)
    elif kind == "pressure":
        gain = size
        lag = random.uniform(30, 150)
        second_lag = 3.0
        dead_time = random.uniform(4, 20)
    elif kind == "temperature":
        gain = size
        lag = random.uniform(200, 1200)
        second_lag = lag * random.uniform(0.02, 0.1)
        dead_time = lag * random.uniform(0.06, 0.25)
    else:
        gain = size / random.uniform(300, 1500)
        lag = math.inf
        second_lag = 5.0
        dead_time = random.uniform(10, 40)
    response_time = (dead_time + second_lag + SCAN) * random.uniform(2, 4)
    if kind in ("averaging level", "proportional level"):
        response_time = random.uniform(600, 2500)
    if math.isinf(lag):
        controller_gain = 1 / (gain * response_time)
        integral_time = math.inf if kind == "proportional level" else 4 * response_time
    else:
        controller_gain = lag / (gain * response_time)
        integral_time = min(lag, 4 * response_time)
    noise = min(0.03 * abs(size) * 10 ** random.uniform(-0.4, 0.6), 0.2 / abs(controller_gain))
    return Design(kind, gain, lag, second_lag, dead_time, controller_gain, integral_time, response_time, noise)


class Loop(NamedTuple):
    """What the compiled simulation reads and writes. The long arrays have a value for each scan."""

    process: np.ndarray  # the gain over one scan, and the poles of the two lags
    delay: int  # in scans
    integral_time: float
    valve_model: int
    slip_share: float
    curvature: float  # of the valve's characteristic
    controller_gain: np.ndarray
    setpoint: np.ndarray
    load: np.ndarray
    noise: np.ndarray
    band: np.ndarray
    by_hand: np.ndarray  # the operator's move at each scan in manual, and otherwise NaN
    frozen: np.ndarray
    reading: np.ndarray
    output: np.ndarray
    flow: np.ndarray
    state: np.ndarray


STATE = np.dtype([(name, float) for name in ("first", "second", "integral", "stem", "direction", "moving", "held_at")])


@numba.njit(cache=True)
def _control(loop, k):
    state = loop.state[0]
    loop.reading[k] = loop.reading[k - 1] if loop.frozen[k] else 50 + state.second + loop.noise[k]
    proportional = loop.controller_gain[k] * (loop.setpoint[k] - loop.reading[k])
    if np.isnan(loop.by_hand[k]):
        state.integral += proportional * SCAN / loop.integral_time
        state.integral = min(max(state.integral, 0.0), 100.0)
        loop.output[k] = min(max(state.integral + proportional, 0.0), 100.0)
    else:
        loop.output[k] = min(max(loop.output[k - 1] + loop.by_hand[k], 0.0), 100.0)
        if np.isfinite(loop.integral_time):
            state.integral = loop.output[k] - proportional


@numba.njit(cache=True)
def _move_valve(loop, k):
    """Return the flow, as a deviation from the usual one."""
    state = loop.state[0]
    command = loop.output[k]
    band = loop.band[k]
    slip = band * loop.slip_share
    if loop.valve_model == SLIPS_FULLY or band == 0:
        if abs(command - state.stem) > (band + slip) / 2:
            state.stem = command - np.sign(command - state.stem) * (band - slip) / 2
    else:
        step = np.sign(command - loop.output[k - 1])
        if state.moving and step != state.direction:
            state.moving = 0.0
            state.held_at = loop.output[k - 1]
        travel = command - state.held_at
        if not state.moving and abs(travel) > (slip if np.sign(travel) == state.direction else band):
            state.moving = 1.0
            state.direction = np.sign(travel)
        if state.moving:
            state.stem = command - state.direction * (band - slip) / 2
    return math.expm1(loop.curvature * (state.stem - 50)) / loop.curvature


@numba.njit(cache=True)
def _advance(loop, k, flow):
    state = loop.state[0]
    loop.flow[k] = flow + loop.load[k]
    state.first = loop.process[1] * state.first + loop.process[0] * loop.flow[max(k + 1 - loop.delay, 0)]
    state.first = min(max(state.first, -300.0), 300.0)
    state.second += (1 - loop.process[2]) * (state.first - state.second)


@numba.njit(cache=True)
def _run_single(loop):
    for k in range(1, loop.reading.size):
        _control(loop, k)
        _advance(loop, k, _move_valve(loop, k))


@numba.njit(cache=True)
def _run_cascade(master, slave, scale):
    for k in range(1, master.reading.size):
        _control(master, k)
        slave.setpoint[k] = 50 + scale * (master.output[k] - 50)
        _control(slave, k)
        _advance(slave, k, _move_valve(slave, k))
        _advance(master, k, slave.state[0].second / scale)


def _wandering(random, scans, deviation, correlation_time):
    pole = math.exp(-SCAN / correlation_time)
    return lfilter([deviation * math.sqrt(1 - pole**2)], [1, -pole], random.normal(size=scans))


def _levels(random, scans, size, mean_hold):
    """Return a signal that steps between random levels about 0."""
    hold = np.cumsum(random.random(scans) < SCAN / mean_hold)
    levels = random.uniform(-size, size, hold[-1] + 1)
    levels[0] = 0.0
    return levels[hold]


def _operator(random, scans, design, manual_from):
    """Return the moves by hand: in a short spell or two, and from `manual_from` on."""
    by_hand = np.full(scans, np.nan)
    longest = min(600 if math.isinf(design.lag) else 2 * HOUR, scans * SCAN / 20)
    for start in random.integers(1, scans, random.integers(3)):
        by_hand[start : start + int(random.uniform(0.1, 1) * longest / SCAN)] = 0.0
    by_hand[manual_from:] = 0.0
    is_move = random.random(scans) < SCAN / (3 * HOUR)
    moves = random.normal(0, 1.5, scans).round(1)
    return by_hand + np.where(is_move, moves, 0.0)


def build_loop(random, design, fault, onset, scans):
    """Return a loop whose fault begins at the scan `onset`."""
    faulty = np.arange(scans) >= onset
    is_level = math.isinf(design.lag)
    pole = 1.0 if is_level else math.exp(-SCAN / design.lag)
    push = design.gain * (SCAN if is_level else 1 - pole)
    load = _wandering(random, scans, random.uniform(0.4, 1.5), max(random.uniform(1, 6) * HOUR, design.response_time))
    load += _levels(random, scans, 2.0 * random.integers(2), 5 * HOUR)
    step_size = random.uniform(1, 4) * (1.0 if is_level else abs(design.gain))
    step_size = min(step_size, 10 / abs(design.controller_gain))
    setpoint = 50 + _levels(random, scans, step_size * random.integers(2), random.uniform(3, 12) * HOUR)

    factor = 1.0
    band = np.zeros(scans)
    frozen = np.zeros(scans, bool)
    if fault == "stiction":
        unevenness = _wandering(random, scans, random.choice([0.0, 0.04, 0.08]), 1000.0)
        band = np.where(faulty, random.uniform(1, 5) * (1 + unevenness), 0.0)
    elif fault == "tight":
        factor = design.ultimate_factor() * random.uniform(0.92, 1.05)
    elif fault == "sluggish":
        factor = 1 / random.uniform(10, 25)
    elif fault == "upstream":
        period = max(design.response_time * random.uniform(4, 12), 100.0)
        cycle = random.uniform(1.5, 3) * np.sin(2 * np.pi * SCAN * np.arange(scans) / period)
        load[faulty] += cycle[faulty]
    elif fault == "saturated":
        load[faulty] += 90.0
    elif fault == "frozen":
        frozen[max(onset, 100) :][: int(scans * random.uniform(0.1, 0.5))] = True

    state = np.zeros(1, STATE)
    for name in ("integral", "stem", "held_at"):
        state[name] = 50.0
    return Loop(
        process=np.array([push, pole, math.exp(-SCAN / design.second_lag)]),
        delay=max(round(design.dead_time / SCAN), 1),
        integral_time=design.integral_time,
        valve_model=int(random.integers(2)),
        slip_share=random.uniform(0.2, 1.0),
        curvature=1e-6 if fault == "tight" else random.choice([1e-6, 0.02]),
        controller_gain=design.controller_gain * np.where(faulty, factor, 1.0),
        setpoint=setpoint,
        load=load,
        noise=design.noise * random.standard_t(random.choice([5, 50]), scans),
        band=band,
        by_hand=_operator(random, scans, design, max(onset, 1) if fault == "manual" else scans),
        frozen=frozen,
        reading=np.full(scans, 50.0),
        output=np.full(scans, 50.0),
        flow=np.zeros(scans),
        state=state,
    )


def logged(random, loop, design):
    """Return the loop's columns as a historian keeps them: rounded, with a gap, and perhaps with no mode."""
    rows = slice(None, None, SCANS_PER_ROW)
    resolution = 10 ** math.floor(math.log10(design.noise) - random.integers(3))
    columns = pd.DataFrame(
        {
            "PV": np.round(loop.reading[rows] / resolution) * resolution,
            "SP": loop.setpoint[rows].round(4),
            "OP": loop.output[rows].round(random.integers(1, 4)),
        }
    )
    gap = random.integers(len(columns))
    columns.iloc[gap : gap + random.integers(len(columns) // 100) * random.integers(2)] = np.nan
    if random.random() < 0.6:
        columns["MODE"] = np.where(np.isnan(loop.by_hand[rows]), "AUTO", "MAN")
    return columns


class Truth(NamedTuple):
    kind: str
    fault: str
    onset: int  # the row
    band: float = 0.0
    slave: str = ""  # the tag of its slave, if it is a master


def _draw_onset(random, scans):
    return int(scans * random.uniform(0.3, 0.65)) * int(random.integers(2))


def single_loop(seed, kind, fault, rows, midway=None):
    """Return one loop's columns and its truth. `midway` fixes whether its fault begins after the log does."""
    random = np.random.default_rng([38, *np.atleast_1d(seed)])
    scans = rows * SCANS_PER_ROW
    design = draw_design(random, kind)
    onset = _draw_onset(random, scans)
    if midway is not None:
        onset = scans // 2 if midway else 0
    loop = build_loop(random, design, fault, onset, scans)
    _run_single(loop)
    return logged(random, loop, design), Truth(kind, fault, onset // SCANS_PER_ROW, float(loop.band[onset:].mean()))


def cascade(seed, slave_fault, rows):
    """Return the columns and the truth of a master, and then those of the flow that it sets."""
    random = np.random.default_rng([39, *np.atleast_1d(seed)])
    scans = rows * SCANS_PER_ROW
    inner = draw_design(random, "flow")
    outer = draw_design(random, str(random.choice(["level", "temperature"])))
    slower = max(6 * inner.response_time / outer.response_time, 1.0)
    outer = replace(
        outer,
        controller_gain=outer.controller_gain / slower,
        integral_time=outer.integral_time * (slower if math.isinf(outer.lag) else 1.0),
    )
    onset = _draw_onset(random, scans)
    master = build_loop(random, outer, "none", 0, scans)
    slave = build_loop(random, inner, slave_fault, onset, scans)
    _run_cascade(master, slave, inner.gain)
    slave_truth = Truth("slave", slave_fault, onset // SCANS_PER_ROW, float(slave.band[onset:].mean()))
    return logged(random, master, outer), Truth(outer.kind, "none", 0), logged(random, slave, inner), slave_truth


def _kind_for(random, fault):
    """A level cannot be left in manual, blind or short of valve for long, and a gentle one is averaging."""
    if fault == "none":
        return str(random.choice(SINGLE_KINDS))
    kinds = ["flow", "flow", "pressure", "temperature"]
    if fault in ("stiction", "tight", "upstream"):
        kinds.append("level")
    return str(random.choice(kinds))


def as_export(loops):
    """Return one table with times, from each tag's columns."""
    frame = pd.concat([columns.add_prefix(f"{tag}.") for tag, columns in loops.items()], axis=1)
    times = pd.date_range("2026-03-02", periods=len(frame), freq=f"{SCAN * SCANS_PER_ROW:g}s")
    return pd.concat([pd.DataFrame({"time": times}), frame], axis=1)


def plant_export(seed, rows=3 * ROWS_PER_DAY):
    """Return an export of thirty loops, and the truth by tag. The tags do not tell the kinds of loop."""
    random = np.random.default_rng([40, seed])
    loops = {}
    truths = {}
    for number, fault in enumerate(SINGLE_FAULTS):
        tag = f"XC{100 + number}"
        loops[tag], truths[tag] = single_loop((seed, number), _kind_for(random, fault), fault, rows)
    for number in range(CASCADES):
        master = f"XC{200 + number}"
        slave = f"XC{300 + number}"
        fault = "stiction" if number == 0 else "none"
        loops[master], master_truth, loops[slave], truths[slave] = cascade((seed, number), fault, rows)
        truths[master] = master_truth._replace(slave=slave)
    return as_export(loops), truths

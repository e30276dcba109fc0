"""The self-tuners on the family of loops, against the expert's PI.

Set-point steps of 1 alternate with load steps. Errors and inputs are in *steps' worth*, and times in ticks.
"""

import functools
from typing import NamedTuple

import family
import numpy as np

from simkit.core.config.registry import AGENTS, ENVIRONMENTS
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.links import Link, LinkRun
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams

QUIET = 15  # time scales before the first step
HOLD = 10  # and between steps
EVENTS = 16
SCORED_FROM = 8  # events
INPUT_RANGE = 10  # steps' worth
LONG_REST = 10**6
LONG_REST_LOOPS = 16
LOST_ERROR = 2.0  # times the expert's
LOST_DEPARTURE = 2.5  # steps
HELD_OUT_SEEDS = range(20_000, 20_100)  # for the table alone; a rule that is tuned on them would flatter it
CASES = (
    "steady",
    "gain × 2.5",
    "gain × 0.4",
    "dead time × 2",
    "10% lost",
    "sticky valve",
    "long rest",
    "cold start",
    "equal-percentage valve",
    "slow cooling",
    "backlash",
    "spikes",
    "quantised",
    "very noisy",
    "noiseless",
    "load during the test",
)
expert = functools.cache(family.expert_of)


class Run(NamedTuple):
    """The errors and the inputs are infinite after a runaway."""

    errors: np.ndarray
    inputs: np.ndarray
    scored_from: int
    controller: Controller

    @property
    def largest_departure(self):
        """Once the set point has been reached."""
        sizes = np.abs(self.errors)
        return sizes[np.argmax(sizes < 1) :].max()

    def integrated_errors(self):
        """Of the scored part, and of the whole run."""
        sizes = np.abs(self.errors)
        return sizes[self.scored_from :].sum(), sizes.sum()


class Trial(NamedTuple):
    error: float  # over the expert's
    departure: float
    move: float  # the RMS, as a share of the input's range
    whole_error: float  # with the test, over the expert's

    @property
    def is_lost(self):
        return not (self.error < LOST_ERROR and self.departure <= LOST_DEPARTURE)


def plant_number(seed, case):
    """Slow cooling is for the three kinds that have one lag."""
    return 8 * seed + seed % 3 if case == "slow cooling" else seed


def load_of(drawn, case, starts):
    """At every other event the load comes or goes, and each time that it comes it has the other sign."""
    half_step = 0.5 * (1 / abs(drawn.gain))
    loads = {}
    if case == "load during the test":
        loads[round(3 * drawn.scale * (0.3 + drawn.scale % 1))] = -half_step
    for number, tick in enumerate(starts[1::2]):
        loads[tick] = half_step * (1, 0, -1, 0)[number % 4]
    return {"jumps": {f"{tick} ticks": size for tick, size in loads.items()}}


def slowly_cooling_plant(drawn, load):
    return {
        "type": "equations",
        "states": {"x": 0},
        "inputs": "u",
        "parameters": {"gain": drawn.gain, "lag": drawn.denominator[0], "load": load},
        "define": {"pull": "gain * (u + load) - x"},
        "derivatives": {"x": "max(pull, pull / 4) / lag"},
        "outputs": {"y": "x"},
        "dead_time": drawn.dead_time,
    }


def equal_percentage_curve(signed_unit):
    """Its slope goes from 1/3 to 1 over the set points and the loads."""
    openings = np.linspace(-5, 5, 41)
    flows = 8 * 30 ** (openings / 10 - 0.5) - 1.5
    points = zip((signed_unit * openings).tolist(), (signed_unit * flows).tolist())
    return dict(sorted(points))


def plant_of(drawn, case, starts, change_time):
    unit = 1 / abs(drawn.gain)  # the input that is a step's worth
    sign = np.sign(drawn.gain)
    load = load_of(drawn, case, starts)
    common = {"measurement_sd": family.NOISE, "limits": {"low": -5 * unit, "high": 5 * unit}}
    if case == "slow cooling":
        return slowly_cooling_plant(drawn, load) | common
    differences = {
        "gain × 2.5": {"gain": {"start": 1, "jumps": {change_time: 2.5}}},
        "gain × 0.4": {"gain": {"start": 1, "jumps": {change_time: 0.4}}},
        "dead time × 2": {"dead_time": {"start": drawn.dead_time, "jumps": {change_time: 2 * drawn.dead_time}}},
        "sticky valve": {"valve": {"stiction": 0.1 * unit}},
        "cold start": {"initial_input": 0.0 if drawn.kind == "integrating" else -5 * unit * sign},
        "equal-percentage valve": {"valve": {"curve": equal_percentage_curve(sign * unit)}, "initial_output": 0},
        "backlash": {"valve": {"backlash": 0.2 * unit}},
        "quantised": {"measurement_sd": family.NOISE / 2},
        "very noisy": {"measurement_sd": 5 * family.NOISE},
        "noiseless": {"measurement_sd": 0},
    }
    return drawn.plant(load=load, **common) | differences.get(case, {})


def setpoints_of(drawn, case, starts):
    steps_so_far = np.searchsorted(starts[:-1:2], np.arange(starts[-1]), "right")
    offset = 5.0 if case == "cold start" and drawn.kind == "integrating" else 0.0
    return steps_so_far % 2 + offset


def link_of(case):
    """Spikes are added as a bias of the link, which must therefore not be a perfect one."""
    links = {"10% lost": Link(loss=0.1), "quantised": Link(quantum=0.1), "spikes": Link(quantum=1e-9)}
    return links.get(case, Link())


def spikes(random, shape):
    """One reading in 200, by up to 30 steps."""
    struck = random.random(shape) < 0.005
    signs = random.choice([-1, 1], shape)
    sizes = 30 ** random.uniform(-0.3, 1, shape)
    return np.where(struck, signs * sizes, 0.0)


def closed_loop(seed, case, agent, quiet=QUIET):
    """Run one loop. A change of the plant comes before the scored part, at a time that depends on the seed."""
    drawn = family.draw(plant_number(seed, case))
    hold = round(HOLD * drawn.scale)
    starts = round(quiet * drawn.scale) + hold * np.arange(EVENTS + 1)
    if case == "long rest":
        starts[4:] += LONG_REST
    change_tick = starts[4 + seed // 8 % 4] + hold // 2
    plant = plant_of(drawn, case, starts, f"{change_tick} ticks")
    setpoints = setpoints_of(drawn, case, starts)
    ticks = setpoints.size

    streams = Streams(seed, 0)
    simulator = ENVIRONMENTS.parse(plant).open(Timing(1.0, ticks, closed=True))
    simulation = simulator.start(Replication(streams))
    controller = Controller(AGENTS.parse(agent), simulator.context)
    simulation.enter(controller.loop, np.inf)
    sensor = LinkRun(link_of(case), "sensor", ("y",), 1.0, streams)
    random = np.random.default_rng(seed)

    errors = np.full(ticks, np.inf)
    inputs = np.full(ticks, np.inf)
    for start in range(0, ticks, simulator.chunk_ticks):
        stop = min(start + simulator.chunk_ticks, ticks)
        chunk = simulation.chunk(start, stop)[0]
        chunk = chunk._replace(setpoints=setpoints[start:stop, None].copy(), sensor=sensor.channel(start, stop))
        if case == "spikes":
            chunk.sensor.bias[:] = spikes(random, chunk.sensor.bias.shape)
        if controller.loop.run(chunk) < stop - start:
            break
        errors[start:stop] = chunk.true[:, 0] - setpoints[start:stop]
        inputs[start:stop] = chunk.values[:, 1] * abs(drawn.gain)
    return Run(errors=errors, inputs=inputs, scored_from=starts[SCORED_FROM], controller=controller)


@functools.cache
def experts_errors(seed, case, quiet):
    """It is spared the spikes, which any control system would filter."""
    settings = expert(plant_number(seed, case))
    run = closed_loop(seed, "steady" if case == "spikes" else case, settings, quiet)
    return run.integrated_errors()


def trial(seed, case, agent, quiet=QUIET):
    run = closed_loop(seed, case, agent, quiet)
    scored, whole = run.integrated_errors()
    experts_scored, experts_whole = experts_errors(seed, case, quiet)
    moves = np.diff(run.inputs[run.scored_from :])
    return Trial(
        error=scored / experts_scored,
        departure=run.largest_departure,
        move=np.sqrt(np.mean(moves**2)) / INPUT_RANGE,
        whole_error=whole / experts_whole,
    )


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def table(seeds=HELD_OUT_SEEDS, agents=("predictive", "adaptive_pid")):
    for agent in agents:
        for case in CASES:
            chosen = seeds[:LONG_REST_LOOPS] if case == "long rest" else seeds
            trials = [trial(seed, case, agent) for seed in chosen]
            errors, departures, moves, whole_errors = np.transpose(trials)
            lost = [outcome for outcome in trials if outcome.is_lost]
            yield (
                f"`{agent}`",
                case,
                f"{len(lost)} of {len(trials)}",
                f"{geometric_mean(errors):.2f}",
                f"{errors.max():.2f}",
                f"{geometric_mean(whole_errors):.2f}",
                f"{departures.max():.2f}",
                f"{moves.max():.1%}",
            )

"""The self-tuners on the family of loops, against the expert's PI."""

import functools

import family
import numpy as np

from simkit.core.config.registry import AGENTS, ENVIRONMENTS
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.links import Link, LinkRun
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams

QUIET, HOLD, EVENTS, SCORED_FROM = 15, 10, 16, 8  # time scales before the first step and between steps; and steps
CHANGES = ("steady", "gain × 2.5", "gain × 0.4", "dead time × 2", "10% lost", "sticky valve", "long rest")
ROUGH = (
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
CASES = (*CHANGES, *ROUGH)
expert = functools.cache(family.expert_of)


def plant_number(seed, case):
    """Slow cooling is for the three kinds that have one lag."""
    return 8 * seed + seed % 3 if case == "slow cooling" else seed


def plant_of(drawn, case, starts, change):
    unit, sign = 1 / abs(drawn.gain), np.sign(drawn.gain)
    loads = {at: 0.5 * unit * (1 - i % 2) * (-1) ** (i // 2) for i, at in enumerate(starts[1::2])}
    if case == "load during the test":
        loads = {round(3 * drawn.scale * (0.3 + drawn.scale % 1)): -0.5 * unit} | loads
    load, limits = {"jumps": {f"{at} ticks": size for at, size in loads.items()}}, {"low": -5 * unit, "high": 5 * unit}
    if case == "slow cooling":
        return {
            "type": "equations",
            "states": {"x": 0},
            "inputs": "u",
            "parameters": {"gain": drawn.gain, "lag": drawn.denominator[0], "load": load},
            "define": {"pull": "gain * (u + load) - x"},
            "derivatives": {"x": "max(pull, pull / 4) / lag"},
            "outputs": {"y": "x"},
        } | {"dead_time": drawn.dead_time, "measurement_sd": family.NOISE, "limits": limits}
    openings = np.linspace(-5, 5, 41)
    flows = 8 * 30 ** (openings / 10 - 0.5) - 1.5  # its slope goes from 1/3 to 1 over the set points and the loads
    curve = dict(sorted(zip((sign * unit * openings).tolist(), (sign * unit * flows).tolist())))
    return drawn.plant(load=load, measurement_sd=family.NOISE, limits=limits) | {
        "gain × 2.5": {"gain": {"start": 1, "jumps": {change: 2.5}}},
        "gain × 0.4": {"gain": {"start": 1, "jumps": {change: 0.4}}},
        "dead time × 2": {"dead_time": {"start": drawn.dead_time, "jumps": {change: 2 * drawn.dead_time}}},
        "sticky valve": {"valve": {"stiction": 0.1 * unit}},
        "cold start": {"initial_input": -5 * unit * sign * (drawn.kind != "integrating")},
        "equal-percentage valve": {"valve": {"curve": curve}, "initial_output": 0},
        "backlash": {"valve": {"backlash": 0.2 * unit}},
        "quantised": {"measurement_sd": family.NOISE / 2},
        "very noisy": {"measurement_sd": 5 * family.NOISE},
        "noiseless": {"measurement_sd": 0},
    }.get(case, {})


def closed_loop(seed, case, agent, quiet=QUIET):
    """The errors and the inputs, in steps' worth. Set-point and load steps alternate. A change comes before the scored
    part, at a time that depends on the seed."""
    drawn = family.draw(plant_number(seed, case))
    hold = round(HOLD * drawn.scale)
    starts = round(quiet * drawn.scale) + hold * np.arange(EVENTS + 1)
    starts[4:] += 10**6 * (case == "long rest")
    plant = plant_of(drawn, case, starts, f"{starts[4 + seed // 8 % 4] + hold // 2} ticks")
    steps, streams = int(starts[-1]), Streams(seed, 0)
    simulator = ENVIRONMENTS.parse(plant).open(Timing(1.0, steps, closed=True))
    simulation, controller = simulator.start(Replication(streams)), Controller(AGENTS.parse(agent), simulator.context)
    simulation.enter(controller.loop, np.inf)
    wanted = np.searchsorted(starts[:-1:2], np.arange(steps), "right") % 2 + 5.0 * (
        case == "cold start" and drawn.kind == "integrating"
    )
    link = Link(loss=0.1 * (case == "10% lost"), quantum=0.1 * (case == "quantised") + 1e-9 * (case == "spikes"))
    sensor, random = LinkRun(link, "sensor", ("y",), 1.0, streams), np.random.default_rng(seed)
    errors, inputs = np.full((2, steps), np.inf)
    for start in range(0, steps, simulator.chunk_ticks):
        span = slice(start, min(start + simulator.chunk_ticks, steps))
        chunk = simulation.chunk(start, span.stop)[0]
        chunk = chunk._replace(setpoints=wanted[span, None].copy(), sensor=sensor.channel(start, span.stop))
        if case == "spikes":  # one reading in 200, by up to 30 steps
            shape = chunk.sensor.bias.shape
            chunk.sensor.bias[:] = (
                (random.random(shape) < 0.005) * random.choice([-1, 1], shape) * 30 ** random.uniform(-0.3, 1, shape)
            )
        if controller.loop.run(chunk) < span.stop - start:
            break
        errors[span], inputs[span] = chunk.true[:, 0] - wanted[span], chunk.values[:, 1] * abs(drawn.gain)
    return errors, inputs, starts[SCORED_FROM], controller


@functools.cache
def experts_errors(seed, case, quiet):
    """It is spared the spikes, which any control system would filter."""
    errors, _, first, _ = closed_loop(
        seed, "steady" if case == "spikes" else case, expert(plant_number(seed, case)), quiet
    )
    return np.abs(errors[first:]).sum(), np.abs(errors).sum()


def trial(seed, case, agent, quiet=QUIET):
    """The error over the expert's, the largest departure in steps once the set point has been reached, the RMS move as
    a share of the range, and the error of the whole run over the expert's."""
    errors, inputs, first, _ = closed_loop(seed, case, agent, quiet)
    sizes, (scored, whole) = np.abs(errors), experts_errors(seed, case, quiet)
    move = np.sqrt(np.mean(np.diff(inputs[first:]) ** 2)) / 10
    return sizes[first:].sum() / scored, sizes[np.argmax(sizes < 1) :].max(), move, sizes.sum() / whole


def table(seeds=range(5000, 5100), agents=("predictive", "adaptive_pid")):
    for agent in agents:
        for case in CASES:
            ratio, peak, move, whole = np.transpose(
                [trial(seed, case, agent) for seed in seeds[: 16 if case == "long rest" else None]]
            )
            lost = ~((ratio < 2) & (peak <= 2.5))
            figures = np.exp(np.log(ratio).mean()), ratio.max(), np.exp(np.log(whole).mean()), peak.max()
            yield (
                f"`{agent}`",
                case,
                f"{lost.sum()} of {lost.size}",
                *(f"{own:.2f}" for own in figures),
                f"{move.max():.1%}",
            )

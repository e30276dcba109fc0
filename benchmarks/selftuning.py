"""The self-tuners on the family of loops, against the expert's PI."""

import functools

import family
import numpy as np

from simkit.config.registry import AGENTS, ENVIRONMENTS
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.simulation.controller import Controller
from simkit.simulation.links import Link, LinkRun

QUIET, HOLD, EVENTS, SCORED_FROM = 15, 10, 16, 8  # time scales before the first step and between steps; and steps
CASES = ("steady", "gain × 2.5", "gain × 0.4", "dead time × 2", "10% lost", "sticky valve", "long rest")
expert = functools.cache(lambda seed: family.expert(family.draw(seed)))


def closed_loop(seed, case, agent, quiet=QUIET):
    """The errors and the inputs, in steps' worth. Set-point and load steps alternate. A change comes before the scored
    part, at a time that depends on the seed."""
    drawn = family.draw(seed)
    hold, unit = round(HOLD * drawn.scale), 1 / abs(drawn.gain)
    starts = round(quiet * drawn.scale) + hold * np.arange(EVENTS + 1)
    starts[4:] += 10**6 * (case == "long rest")
    change = f"{starts[4 + seed // 8 % 4] + hold // 2} ticks"
    plant = drawn.plant(
        load={
            "jumps": {f"{at} ticks": 0.5 * unit * (1 - i % 2) * (-1) ** (i // 2) for i, at in enumerate(starts[1::2])}
        },
        measurement_sd=family.NOISE,
        limits={"low": -5 * unit, "high": 5 * unit},
    )
    plant |= {
        "gain × 2.5": {"gain": {"start": 1, "jumps": {change: 2.5}}},
        "gain × 0.4": {"gain": {"start": 1, "jumps": {change: 0.4}}},
        "dead time × 2": {"dead_time": {"start": drawn.dead_time, "jumps": {change: 2 * drawn.dead_time}}},
        "sticky valve": {"valve": {"stiction": 0.1 * unit}},
    }.get(case, {})
    steps, streams = int(starts[-1]), Streams(seed, 0)
    simulator = ENVIRONMENTS.parse(plant).open(Timing(1.0, steps, closed=True))
    simulation, controller = simulator.start(Replication(streams)), Controller(AGENTS.parse(agent), simulator.context)
    simulation.enter(controller.loop, np.inf)
    wanted = np.searchsorted(starts[:-1:2], np.arange(steps), "right") % 2 * 1.0
    sensor = LinkRun(Link(loss=0.1 * (case == "10% lost")), "sensor", ("y",), 1.0, streams)
    errors, inputs = np.full((2, steps), np.inf)
    for start in range(0, steps, simulator.chunk_ticks):
        span = slice(start, min(start + simulator.chunk_ticks, steps))
        chunk = simulation.chunk(start, span.stop)[0]
        chunk = chunk._replace(setpoints=wanted[span, None].copy(), sensor=sensor.channel(start, span.stop))
        if controller.loop.run(chunk) < span.stop - start:
            break
        errors[span], inputs[span] = chunk.true[:, 0] - wanted[span], chunk.values[:, 1] / unit
    return errors, inputs, starts[SCORED_FROM], controller


def trial(seed, case, agent, **keys):
    """The error over the expert's, the largest departure in steps, and the RMS move as a share of the range."""
    errors, inputs, first, _ = closed_loop(seed, case, agent, **keys)
    rival = closed_loop(seed, case, expert(seed), **keys)[0]
    ratio = np.abs(errors[first:]).sum() / np.abs(rival[first:]).sum()
    return ratio, np.abs(errors).max(), np.sqrt(np.mean(np.diff(inputs[first:]) ** 2)) / 10


def table(seeds=range(1000, 1200), agents=("predictive", "adaptive_pid")):
    for agent in agents:
        for case in CASES:
            ratio, peak, move = np.transpose(
                [trial(seed, case, agent) for seed in seeds[: 16 if case == "long rest" else None]]
            )
            lost = ~((ratio < 2) & (peak <= 2.5))
            figures = np.exp(np.log(ratio).mean()), ratio.max(), peak.max()
            yield (
                f"`{agent}`",
                case,
                f"{lost.sum()} of {lost.size}",
                *(f"{own:.2f}" for own in figures),
                f"{move.max():.1%}",
            )

"""The self-tuner's state, and the two things that all its parts do: aim a fit, and design the law on the model."""

from typing import Any, NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.experiment import Experiment, new_experiment
from simkit.agents.controllers.adaptive.fitting import NO_JUMP, Fit, new_fit
from simkit.agents.controllers.adaptive.model import Model, design, new_model, replay, size_up, slope_at
from simkit.agents.controllers.adaptive.record import Record, coarsen, new_record, refine, spread_of
from simkit.compiling.fields import Floats, Ints, Scratch, cell, counter
from simkit.compiling.kernels import copy, inlined, outlined
from simkit.interfaces.context import Context, unlimited

HORIZON_ROWS = 96  # at most, in the span of a response
FEWEST_ROWS = 8  # that a filter starts from
CERTAIN = 0.1  # the relative deviation of the frequency response at which a model is taken up


class Surprises(NamedTuple):
    """The model's errors. An episode is a run of rows that begins with a surprise."""

    usual: Floats  # (outputs,): the variance of an innovation
    recent: Floats  # (outputs,): their mean square of late, over that
    tolerated: Floats  # (outputs,): a variance that no model has bettered
    rivals: Floats  # (outputs, a model's): the last that fitted better
    raised: Floats  # the factor by which the gain has been raised since a review last explained an episode
    age: Ints  # rows since the episode began, or -1
    quiet: Ints  # rows since its last surprise
    probation: Ints  # episodes for which the model is reviewed in full
    refuted: Ints  # whether the last review found that no gain explains it


class SelfTuner(NamedTuple):
    law: Any
    model: Model
    record: Record
    fit: Scratch[Fit]
    test: Experiment
    surprises: Surprises
    due: Ints  # a fit is to be made when the row is complete
    outdated: Ints  # the law is to be designed anew
    strikes: Floats  # of the watchdog; the law is slowed by 2 to this power
    wanted: Floats  # (moved inputs,): the flows that the law last chose
    before: Floats  # (inputs,): the flows and the disturbances of the last tick
    present: Scratch[Floats]  # (inputs,)


def new_tuner(law: Any, context: Context, ranges: Floats, largest_probe: Floats) -> SelfTuner:
    p = len(context.targets)
    inputs = len(context.inputs)
    limits = context.loop.actuators or unlimited(len(context.moved))
    model, zeros, test = new_model(context, ranges, limits), np.zeros(p), new_experiment(largest_probe, p)
    surprises, flows = (
        Surprises(zeros, zeros, zeros, model.paths, cell(1.0), counter(-1), counter(), counter(), counter()),
        np.zeros(inputs) + np.nan,
    )
    flags = counter(), counter(), cell()
    return SelfTuner(
        law, model, new_record(p, inputs), new_fit(inputs), test, surprises, *flags, limits.initial, flows, flows
    )


@inlined
def aim_fit(tuner: SelfTuner, i: int, rows: int, time: float, slack: float, fastest: float) -> None:
    """Aim at output i's last rows. No model is expected to fit better than to `slack`, as a share of their spread."""
    fit, record = tuner.fit, tuner.record
    fit.output[0], fit.first[0], fit.jump[0] = i, max(record.length[0] - rows, 0), NO_JUMP
    fit.floor[0] = (slack * spread_of(record.outputs, i, fit.first[0], record.length[0])) ** 2 + 1e-200
    fit.time[0], fit.fastest[0] = time, fastest
    copy(tuner.model.paths[i], fit.model)


@outlined
def redesign(tuner: SelfTuner, rows: int, slowing: float, at: float) -> None:
    """For the valve's slope `at` this input, and with rows to suit the span. The filters start so many rows back."""
    model, record, surprises = tuner.model, tuner.record, tuner.surprises
    model.ranges[0] = model.input_ranges[0] * slope_at(model, at)
    size_up(model)
    while model.span[0] > HORIZON_ROWS * record.stride[0] and record.length[0] > FEWEST_ROWS:
        coarsen(record)
        rows //= 2
    while model.span[0] < 0.45 * HORIZON_ROWS * record.stride[0] and record.stride[0] > 1:
        refine(record)
        rows *= 2
    design(tuner.law, model, record.stride[0], slowing)
    replay(model, record, record.length[0] - max(rows, FEWEST_ROWS))
    for i in range(len(model.paths)):
        surprises.usual[i], surprises.recent[i] = model.noise[i] ** 2 / record.stride[0], 0.0
    surprises.age[0], surprises.refuted[0], tuner.outdated[0] = -1, 0, 0

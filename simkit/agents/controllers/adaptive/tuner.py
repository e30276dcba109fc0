"""The self-tuner's state, and the two things that all its parts do: aim a fit, and design the law on the model."""

from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.experiment import Experiment, new_experiment
from simkit.agents.controllers.adaptive.fitting import NO_JUMP, Fit, new_fit
from simkit.agents.controllers.adaptive.model import Model, design, new_model, replay, size_up, slope_at
from simkit.agents.controllers.adaptive.record import Record, coarsen, new_record, refine, spread_of
from simkit.agents.controllers.adaptive.rules import RULES, Rules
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
    law: object  # a TunedPlan or a TunedPid, which implement `design`, `rescale` and `steer_flows`
    rules: Rules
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


def new_tuner(law: object, context: Context, ranges: Floats, largest_probe: Floats) -> SelfTuner:
    """Return a self-tuner that knows nothing yet. `ranges` and `largest_probe` have a value for each moved input."""
    outputs = len(context.targets)
    inputs = len(context.inputs)
    limits = context.loop.actuators or unlimited(len(context.moved))
    model = new_model(context, ranges, limits)
    surprises = Surprises(
        usual=np.zeros(outputs),
        recent=np.zeros(outputs),
        tolerated=np.zeros(outputs),
        rivals=np.zeros_like(model.paths),
        raised=cell(1.0),
        age=counter(-1),
        quiet=counter(),
        probation=counter(),
        refuted=counter(),
    )
    return SelfTuner(
        law=law,
        rules=RULES,
        model=model,
        record=new_record(outputs, inputs),
        fit=new_fit(inputs, RULES),
        test=new_experiment(largest_probe, outputs, RULES),
        surprises=surprises,
        due=counter(),
        outdated=counter(),
        strikes=cell(),
        wanted=limits.initial,
        before=np.full(inputs, np.nan),
        present=np.full(inputs, np.nan),
    )


@inlined
def aim_fit(tuner: SelfTuner, i: int, rows: int, time: float, slack: float, fastest: float) -> None:
    """Prepare a fit of output i's last `rows`, from the known model. `Fit` explains `time` and `fastest`.

    No model is expected to fit better than to `slack`, as a share of the spread of those rows.
    """
    fit = tuner.fit
    record = tuner.record
    fit.output[0] = i
    fit.first[0] = max(record.length[0] - rows, 0)
    fit.jump[0] = NO_JUMP
    spread = spread_of(record.outputs, i, fit.first[0], record.length[0])
    fit.floor[0] = (slack * spread) ** 2 + 1e-200
    fit.time[0] = time
    fit.fastest[0] = fastest
    copy(tuner.model.paths[i], fit.model)


@outlined
def redesign(tuner: SelfTuner, rows: int, slowing: float, steady_input: float) -> None:
    """Design the law for the valve's slope at this input, and resample the record to suit the span.

    The filters start again from so many `rows` back, and any episode is over.
    """
    model = tuner.model
    record = tuner.record
    surprises = tuner.surprises
    model.ranges[0] = model.input_ranges[0] * slope_at(model, steady_input)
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
        surprises.usual[i] = model.noise[i] ** 2 / record.stride[0]
        surprises.recent[i] = 0.0
    surprises.age[0] = -1
    surprises.refuted[0] = 0
    tuner.outdated[0] = 0

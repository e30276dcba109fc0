"""The state of a ladder of adaptive covers: for each output, a rung of models at each of several orders."""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.window import InputModels, Window
from simkit.agents.forecasters.covers.bank import LANES, Layout, Models
from simkit.agents.forecasters.covers.dead_time import DelaySearch
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import inlined
from simkit.compiling.simd import vectors, where
from simkit.interfaces.context import Context
from simkit.interfaces.ports import least_scale
from simkit.methods.armax import Predictor
from simkit.signals.wild_readings import RevisedGate, new_revised_gate

NOT_STARTED = 2**62
FARTHEST = 1e6  # times the range of the readings
NOISE_MEMORY = 50.0  # readings, over which variances and losses are averaged
FEWEST_ERRORS = 2.0  # a model's own noise variance is used once it rests on more than these


class Scores(NamedTuple):
    """How well each model has done. Each array is (rungs, lanes)."""

    weight: Floats  # they sum to 1 over an output's rungs
    variance: Floats  # of the innovations
    errors: Floats  # how many that rests on
    loss: Floats  # the recent mean square of the prediction errors, over the mixture's
    likelihood: Scratch[Floats]  # of the newest reading


class Outputs(NamedTuple):
    """What is known of each output, apart from any one model."""

    start: Ints  # the tick of its first reading
    latest: Ints  # the newest tick with a reading
    rows: Ints  # how many readings have been learned
    leader: Ints  # the place of its leading model, counted lane by lane from its first rung
    origin: Floats  # the first reading
    last: Floats  # the reading that was last believed
    low: Floats
    high: Floats
    movement: Floats  # the mean square of the change from one reading to the next
    leap: Floats  # that change, if the newest reading was far from its prediction; otherwise 0
    spikes: Floats  # the share of recent leaps that the next reading took back
    surge: Floats  # the mean square of the last few errors, over the usual one
    rows_to_relearn: Ints  # that are left, since the errors last contradicted the models
    rows_relearned: Ints  # in the present spell of that, and otherwise 0
    restrained: Ints  # 1 once the errors of that spell have outlasted what a load would explain
    covariance: Floats  # (outputs, outputs): of the mixtures' recent errors
    bias: Floats  # the recent mean of the innovations, which only a controller's model keeps
    gate: RevisedGate
    turns: Setting[Floats]  # of an output that is an angle, and otherwise 0
    reading: Scratch[Floats]  # of the tick in hand, less the origin; NaN if it is missing or was refused
    fresh: Scratch[Ints]  # 1 if that reading is still to be learned


class Outlook(NamedTuple):
    """Room for a forecast. Each array but the predictors' is (orders, lanes), and is for the target."""

    predictors: Predictor  # copies that run ahead
    weight: Floats
    mean: Floats
    noise: Floats  # the variance that noise adds
    estimate: Floats  # the variance that the errors of the parameters add


class Ladder(NamedTuple):
    """It follows every output, since the others' innovations help to predict its own target."""

    models: Models
    predictors: Predictor
    scores: Scores
    outputs: Outputs
    layout: Layout
    search: DelaySearch
    window: Window  # the target, the inputs, and then each output's innovation
    inputs: InputModels
    origins: Floats  # of the window's columns: the value about which each input was at first, and otherwise 0
    prior_variances: Setting[Floats]  # of the window's columns about those origins, before the first tick
    outlook: Scratch[Outlook]
    scheme: Setting[Ints]  # (lanes,): the place of each lane's way of forgetting among the diagnostics
    steadiness: Setting[Floats]  # (lanes,): from 1 for a model that never forgets, down towards 0
    target: int
    orders: int  # how many rungs each output has
    rate: float  # of online EM
    smoothing: float
    mixes: bool  # it forecasts with the mixture, and not with the leading model alone
    controls: bool  # it is a controller's model
    may_wait: bool  # the plant is not known to run away while a controller holds back


def new_scores(rungs: int, orders: int) -> Scores:
    """Equal weights, and no errors yet."""
    shape = (rungs, LANES)
    return Scores(
        weight=np.full(shape, 1 / (orders * LANES)),
        variance=np.zeros(shape),
        errors=np.zeros(shape),
        loss=np.ones(shape),
        likelihood=np.zeros(shape),
    )


def new_outputs(context: Context, slots: int) -> Outputs:
    """Outputs that have not yet been read. A reading may come almost `slots` ticks late."""
    count = len(context.targets)
    return Outputs(
        start=np.full(count, NOT_STARTED),
        latest=np.full(count, -1),
        rows=np.zeros(count, np.int64),
        leader=np.zeros(count, np.int64),
        origin=np.zeros(count),
        last=np.zeros(count),
        low=np.full(count, np.inf),
        high=np.full(count, -np.inf),
        movement=np.zeros(count),
        leap=np.zeros(count),
        spikes=np.full(count, 0.4),  # a single spike tips it
        surge=np.zeros(count),
        rows_to_relearn=np.zeros(count, np.int64),
        rows_relearned=np.zeros(count, np.int64),
        restrained=np.zeros(count, np.int64),
        covariance=np.zeros((count, count)),
        bias=np.zeros(count),
        gate=new_revised_gate(count, slots, context.loop.controlling),
        turns=context.turns,
        reading=np.zeros(count),
        fresh=np.zeros(count, np.int64),
    )


@inlined
def innovation_column(ladder: Ladder, output: int) -> int:
    """Where an output's innovations are in the window."""
    return int(ladder.window.source.size + output)


@inlined
def extent_of(outputs: Outputs, output: int) -> float:
    """The range of the readings so far."""
    return float(max(outputs.high[output] - outputs.low[output], 0.0))


@inlined
def farthest_guess(outputs: Outputs, output: int) -> float:
    """How far from the first reading a guess may go, so that an unstable model cannot overflow."""
    extent = extent_of(outputs, output)
    return FARTHEST * extent if extent > 0.0 else 1e100


@inlined
def least_variance(outputs: Outputs, output: int) -> float:
    """Below this, errors are rounding."""
    return least_scale(outputs.low[output], outputs.high[output]) ** 2


@inlined
def usual_variance(outputs: Outputs, output: int) -> float:
    """The recent mean square of the mixture's errors."""
    return float(max(outputs.covariance[output, output], least_variance(outputs, output)))


@inlined
def noise_variance(ladder: Ladder, output: int, rung: int, packet: int) -> float:
    """The variances of the innovations, for a SIMD vector of models. A young model takes the mixture's."""
    learned = vectors(ladder.scores.variance)[rung, packet]
    is_settled = vectors(ladder.scores.errors)[rung, packet] > FEWEST_ERRORS
    variance = where(is_settled, learned, usual_variance(ladder.outputs, output))
    return max(variance, least_variance(ladder.outputs, output))


@inlined
def leader(ladder: Ladder, output: int) -> tuple[int, int]:
    """The rung and the lane of the model that stands for an output wherever a single one is needed."""
    place = ladder.outputs.leader[output] % (ladder.orders * LANES)
    return int(output * ladder.orders + place // LANES), int(place % LANES)

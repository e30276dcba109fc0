"""Building a ladder of adaptive covers, which start from the nominal plant's covers if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simkit.agents.forecasters.arx.window import TINY, new_input_models, new_window
from simkit.agents.forecasters.covers.bank import LANES, Layout, new_models, new_predictors
from simkit.agents.forecasters.covers.dead_time import LONGEST_DELAY, new_delay_search
from simkit.agents.forecasters.covers.ladder import Ladder, Outlook, new_outputs, new_scores
from simkit.agents.forecasters.covers.schemes import Scheme
from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context
from simkit.interfaces.history import ring_size
from simkit.methods.innovations import Armax, OutputResponses, gradient_rows
from simkit.methods.linear import triangle
from simkit.methods.scaling import spectral_radius

# A nominal cover is worth so many rows of data, in which each input moves the output twice as far as the noise does.
NOMINAL_ROWS = 100.0
SIGNAL_TO_NOISE = 4.0
# What such rows cannot tell has this precision: a deviation of 0.1, or for a tap a tenth of its input's gain.
NOMINAL_PRECISION = 100.0
TRUST = 1e4  # times that, in a model that trusts the nominal plant; it is restarted if the data disagree
TRUSTED_ERROR = 1e-3  # of a cover's impulse responses, within which it is as good as the nominal plant
NOMINAL_ERRORS = 5.0  # how many errors the nominal noise variance is worth
LEAST_NOISE = 1e-12  # of a nominal plant that has none, relative to the variance that its inputs cause
INTEGRATING = 1 - 1e-6  # the radius from which a pole is taken to be on the unit circle


@dataclass(frozen=True)
class Design:
    """The choices that make a ladder `q_cover` or `mean_learner`."""

    q: int
    mixes: bool  # it has rungs of rising order up to q and forecasts with their mixture, or else only the top one
    schemes: Sequence[Scheme]
    rate: float
    smoothing: float


def _orders(design: Design, responses: Sequence[OutputResponses]) -> list[int]:
    """The states of each rung. A cover has q, or one more if it is reduced from a larger plant, as `Covers` has it."""
    is_reduced = any(not output.smallest_cover(design.q).is_exact for output in responses)
    top = design.q + 1 if is_reduced else design.q
    lower = [order for order in (1, 2, 4, 8, 16) if order < design.q]
    return [*lower, top] if design.mixes else [top]


def _others(context: Context, output: int) -> list[int]:
    return [other for other in range(len(context.targets)) if other != output]


def _layout(context: Context, orders: Sequence[int], responses: Sequence[OutputResponses]) -> Layout:
    """Without a nominal plant, an input acts from the next tick on, or at once if it is known ahead."""
    inputs = len(context.inputs)
    outputs = len(context.targets)
    usual_delays = [0 if name in (context.known_ahead or ()) else 1 for name in context.inputs]
    columns = []
    delays = []
    firsts = []
    for output in range(outputs):
        others = _others(context, output)
        input_delays = responses[output].delays[:inputs] if responses else usual_delays
        for order in orders:
            taps = [order + 1 if delay == 0 else order for delay in input_delays]
            taps += [max(order // len(others), 1) for _ in others]  # together they cost as much as one input
            columns.append([*range(1, inputs + 1), *(inputs + 1 + other for other in others)])
            delays.append([*input_delays, *[1] * len(others)])
            firsts.append(2 * order + np.cumsum([0, *taps]))
    first = np.array(firsts, np.int64)
    if first.max() >= limits.REGRESSORS:
        raise InputError(
            f"gives a model {first.max() + 1} parameters; lower it, to have at most {limits.REGRESSORS}.", "q"
        )
    return Layout(
        order=np.tile(np.array(orders, np.int64), outputs),
        size=first[:, -1] + 1,
        column=np.array(columns, np.int64),
        delay=np.array(delays, np.int64),
        first=first,
    )


def _set_forgetting(ladder: Ladder, rung: int, schemes: Sequence[Scheme]) -> None:
    models = ladder.models
    first = ladder.layout.first[rung]
    inputs = ladder.window.source.size - 1
    for lane, scheme in enumerate(schemes):
        factors = models.forgetting[rung, :, lane]
        factors[:] = scheme.dynamics
        factors[first[0] : first[inputs]] = scheme.gains
        factors[first[-1]] = scheme.offset
        models.momentum[rung, factors < 1, lane] = scheme.momentum
        models.alertness[rung, factors < 1, lane] = scheme.alertness


def _nominal_law(cover: Armax, order: int, first: Ints, variance: float) -> tuple[Floats, Floats, Floats]:
    """The parameters, factor and precisions of a model that starts from this cover, whose noise has this variance.

    The offset is left unknown, so that the operating point need not be the nominal one. So are the taps of an input
    that has no effect in the nominal plant.
    """
    size = first[-1] + 1
    theta = np.zeros(size)
    theta[: cover.c.size] = cover.c
    theta[order : order + cover.a.size] = cover.a
    ridge = np.zeros(size - 1)
    ridge[: 2 * order] = NOMINAL_PRECISION
    for taps, start, stop in zip(cover.b, first, first[1:]):
        kept = taps[: stop - start]
        theta[start : start + kept.size] = kept
        if kept.any():
            ridge[start:stop] = NOMINAL_PRECISION / (kept @ kept)
    data = np.sqrt(NOMINAL_ROWS) * gradient_rows(cover, order, np.diff(first).tolist(), SIGNAL_TO_NOISE)
    rows = np.vstack([data, np.diag(np.sqrt(ridge))])
    known = np.flatnonzero(ridge)
    root = triangle(rows[:, known[::-1]])[::-1, ::-1]  # lower triangular, as the chain rule of the factors has it
    factor = np.zeros((size, size))
    factor[np.ix_(known, known)] = np.tril(root / np.diag(root)[:, None], -1)
    precision = np.zeros(size)
    precision[known] = variance * np.diag(root) ** 2
    return theta, factor, precision


def _nominal_variance(cover: Armax, context: Context) -> float:
    """The variance of the cover's noise. A plant without any is given a trace, in proportion to its inputs' effects."""
    if cover.variance > 0.0:
        return cover.variance
    input_sizes = context.plant.input_sizes or (1.0,) * len(context.inputs)
    effects = [size * np.linalg.norm(taps) for size, taps in zip(input_sizes, cover.b)]
    return LEAST_NOISE * float(np.sum(np.square(effects)))


def _start_from_cover(ladder: Ladder, rung: int, schemes: Sequence[Scheme], cover: Armax, variance: float) -> None:
    models = ladder.models
    theta, factor, precision = _nominal_law(cover, ladder.layout.order[rung], ladder.layout.first[rung], variance)
    size = theta.size
    models.theta[rung, :size] = theta[:, None]
    models.factor[rung, :size, :size] = factor[:, :, None]
    models.precision[rung, :size] = precision[:, None]
    for lane, scheme in enumerate(schemes):
        if scheme.trusts_nominal and cover.error < TRUSTED_ERROR:
            models.precision[rung, models.forgetting[rung, :, lane] == 1, lane] *= TRUST
    ladder.scores.variance[rung] = variance
    ladder.scores.errors[rung] = NOMINAL_ERRORS
    output = rung // ladder.orders
    ladder.outputs.covariance[output, output] = variance


def new_ladder(context: Context, target: str, design: Design) -> Ladder:
    """A ladder that has seen no data. Without a nominal plant, each model starts by holding the last reading."""
    outputs = range(len(context.targets))
    nominal = context.plant.nominal
    responses = [OutputResponses(nominal, output, _others(context, output)) for output in outputs] if nominal else []
    orders = _orders(design, responses)
    layout = _layout(context, orders, responses)
    signals = [target, *context.inputs]
    searches = not responses and len(orders) > 1 and not context.loop.controlling  # a controller's horizon is fixed
    longest_delay = LONGEST_DELAY + 1 if searches else int(layout.delay.max(initial=0))
    window = new_window(context, signals, len(outputs), longest_delay + max(orders))
    slots = ring_size(context.links.max_delay + max(orders) + 2)
    scheme_places = np.arange(LANES) % len(design.schemes)
    schemes = [design.schemes[place] for place in scheme_places.tolist()]
    ladder = Ladder(
        models=new_models(layout),
        predictors=new_predictors(layout, slots),
        scores=new_scores(layout.order.size, len(orders)),
        outputs=new_outputs(context, slots),
        layout=layout,
        search=new_delay_search(len(outputs), len(context.inputs), searches),
        window=window,
        inputs=new_input_models(context, signals),
        origins=np.zeros(window.value.shape[1]),
        prior_variances=np.full(window.value.shape[1], TINY),
        outlook=Outlook(
            predictors=new_predictors(layout, ring_size(max(orders) + 2)),  # as long as the rings on a device
            weight=np.zeros((len(orders), LANES)),
            mean=np.zeros((len(orders), LANES)),
            noise=np.zeros((len(orders), LANES)),
            estimate=np.zeros((len(orders), LANES)),
        ),
        scheme=scheme_places,
        steadiness=np.array([scheme.steadiness for scheme in schemes]),
        target=context.targets.index(target),
        orders=len(orders),
        rate=float(design.rate),
        smoothing=float(design.smoothing),
        mixes=design.mixes,
        controls=bool(context.loop.controlling),
        may_wait=nominal is None or bool(spectral_radius(nominal.A) < INTEGRATING),
    )
    for rung, order in enumerate(layout.order.tolist()):
        _set_forgetting(ladder, rung, schemes)
        if responses:
            cover = responses[rung // len(orders)].smallest_cover(order)
            _start_from_cover(ladder, rung, schemes, cover, _nominal_variance(cover, context))
        else:
            ladder.models.theta[rung, order] = 1.0
    if responses:
        _favour_exact_covers(ladder, responses)
    if context.plant.input_sizes and not context.loop.controlling:
        _expect_test_inputs(ladder, context)
    return ladder


def _expect_test_inputs(ladder: Ladder, context: Context) -> None:
    """Before the first tick, a plant in open loop was moved by inputs like those to come."""
    inputs = slice(1, 1 + len(context.inputs))
    ladder.origins[inputs] = context.loop.resting or 0.0
    ladder.window.value[:, inputs] = ladder.origins[inputs]
    ladder.prior_variances[inputs] += np.square(context.plant.input_sizes or 0.0)
    ladder.window.shock[:, inputs] = ladder.prior_variances[inputs]


def _favour_exact_covers(ladder: Ladder, responses: Sequence[OutputResponses]) -> None:
    """Start with the weight on the lowest order that holds the whole nominal plant, or else on the highest."""
    for output, response in enumerate(responses):
        rungs = range(output * ladder.orders, (output + 1) * ladder.orders)
        needed = response.smallest_cover(int(ladder.layout.order.max())).a.size
        chosen = next(rung for rung in rungs if ladder.layout.order[rung] >= needed)
        weight = ladder.scores.weight
        weight[rungs] = ladder.smoothing
        weight[chosen] = 1.0
        ladder.outputs.leader[output] = (chosen - rungs[0]) * LANES
        weight[rungs] /= weight[rungs].sum()

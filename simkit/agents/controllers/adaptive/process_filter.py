"""The process model of one output as the self-tuner holds it, and its Kalman filter. Time is in ticks.

    (inertia s² + s + decay) y = Σ rate (1 + zero s) e^(-dead_time s) u + load

This is a section of `methods/process.py` for each input, with shared poles. The load is a random walk plus white noise.
A model, its sampled form and its filter are each one vector, so that a fit can work on them, and the places are named.
"""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.methods.process import held_effect, transition

# A model. LOG_DRIFT is of the frequency at which the load's walk outweighs the sensor's noise, and LOG_JITTER is of the
# deviation of its white part. ASYMMETRY is the logarithm of how many times faster the output rises than it falls; the
# equation holds in the faster direction. The last three are repeated for each input.
LOG_INERTIA, DECAY, LOG_DRIFT, LOG_JITTER, ASYMMETRY, RATE, ZERO, DEAD_TIME = range(8)
PATH = 3
# Sampled over a row: how the states y and x carry over, the load's effect on each, the variance of its walk, and the
# speeds of rising and of falling. Then,
# for each input, the effects of the two rows that its dead time straddles, and that dead time in whole rows.
YY, YX, XY, XX, LOAD_Y, LOAD_X, WALK, RISE, FALL, RECENT_Y, RECENT_X, OLDER_Y, OLDER_X, WHOLE_ROWS = range(14)
SAMPLED_PATH = 5
# A filter: the three states, and their covariances in units of the noise's variance.
Y, X, LOAD, P_YY, P_YX, P_YL, P_XX, P_XL, P_LL = range(9)
FILTER_SIZE = 9
DIFFUSE = 1e6  # the variance of a state that is not known; more would drown a fit's derivatives in rounding


@inlined
def denominator(model: Floats, frequency: float) -> float:
    """The size of the model's denominator at a frequency."""
    return math.hypot(model[DECAY] - math.exp(model[LOG_INERTIA]) * frequency * frequency, frequency)


@inlined
def magnitude(model: Floats, k: int, frequency: float) -> float:
    zero = math.hypot(1.0, model[ZERO + PATH * k] * frequency)
    return abs(model[RATE + PATH * k]) * zero / denominator(model, frequency)


@inlined
def phase_lag(model: Floats, k: int, frequency: float) -> float:
    """It includes the half tick that holding the input adds."""
    poles = math.atan2(frequency, model[DECAY] - math.exp(model[LOG_INERTIA]) * frequency * frequency)
    return poles - math.atan(model[ZERO + PATH * k] * frequency) + frequency * (model[DEAD_TIME + PATH * k] + 0.5)


@outlined
def sample(model: Floats, stride: int, drift: float, out: Floats) -> None:
    """Discretise exactly, for held inputs. Averaging the output delays it by half a row. `drift` is a frequency."""
    inertia = math.exp(model[LOG_INERTIA])
    decay = model[DECAY]
    row = float(stride)
    out[YY], out[YX], out[XY], out[XX] = transition(inertia, decay, row)
    out[LOAD_Y], out[LOAD_X] = held_effect(1.0, 0.0, inertia, decay, row)
    out[WALK] = (denominator(model, drift) * drift * stride) ** 2
    out[RISE] = math.exp(min(model[ASYMMETRY], 0.0))
    out[FALL] = math.exp(-max(model[ASYMMETRY], 0.0))
    for k in range((model.size - RATE) // PATH):
        rate = model[RATE + PATH * k]
        lead = rate * model[ZERO + PATH * k]
        dead_rows = max(model[DEAD_TIME + PATH * k] + (stride - 1) / 2, 0.0) / stride
        whole_rows = np.floor(dead_rows)
        recent_y, recent_x = held_effect(rate, lead, inertia, decay, row * (1.0 + whole_rows - dead_rows))
        total_y, total_x = held_effect(rate, lead, inertia, decay, row)
        offset = SAMPLED_PATH * k
        out[RECENT_Y + offset] = recent_y
        out[RECENT_X + offset] = recent_x
        out[OLDER_Y + offset] = total_y - recent_y
        out[OLDER_X + offset] = total_x - recent_x
        out[WHOLE_ROWS + offset] = whole_rows


@inlined
def advanced(
    sampled: Floats, y: float, x: float, load: float, inputs: Floats, row: int, last: int
) -> tuple[float, float]:
    """Return the first two states at the next row. Beyond the `last` row of `inputs`, those stay as they are."""
    next_y = sampled[LOAD_Y] * load
    next_x = sampled[LOAD_X] * load
    for k in range(inputs.shape[1]):
        offset = SAMPLED_PATH * k
        source = row - int(sampled[WHOLE_ROWS + offset])
        recent = inputs[min(max(source, 0), last), k]
        older = inputs[min(max(source - 1, 0), last), k]
        next_y += sampled[RECENT_Y + offset] * recent + sampled[OLDER_Y + offset] * older
        next_x += sampled[RECENT_X + offset] * recent + sampled[OLDER_X + offset] * older
    next_y = next_y + sampled[YX] * x + sampled[YY] * y
    next_x = next_x + sampled[XY] * y + sampled[XX] * x
    if sampled[RISE] == sampled[FALL]:
        return next_y, next_x
    speed = sampled[RISE] if next_y > y else sampled[FALL]
    return y + speed * (next_y - y), x + speed * (next_x - x)


@inlined
def start_filter(model: Floats, stride: int, y: float, inputs: Floats, state: Floats) -> None:
    """Start at rest at this output and these inputs, with a diffuse covariance."""
    state[Y] = y
    state[X] = y
    state[LOAD] = model[DECAY] * y
    for k in range(inputs.size):
        state[X] -= model[RATE + PATH * k] * model[ZERO + PATH * k] * inputs[k]
        state[LOAD] -= model[RATE + PATH * k] * inputs[k]
    state[P_YX] = state[P_YL] = state[P_XL] = 0.0
    state[P_YY] = state[P_XX] = DIFFUSE
    state[P_LL] = DIFFUSE / stride**2


@inlined
def filter_ahead(sampled: Floats, walk: float, jitter: float, inputs: Floats, row: int, state: Floats) -> None:
    """The Kalman time update, from this row to the next. `walk` and `jitter` are the load's variances.

    P becomes A P Aᵀ, written out for A = [[a, b, e], [c, d, f], [0, 0, 1]].
    """
    state[Y], state[X] = advanced(sampled, state[Y], state[X], state[LOAD], inputs, row, row)
    a = sampled[YY]
    b = sampled[YX]
    c = sampled[XY]
    d = sampled[XX]
    e = sampled[LOAD_Y]
    f = sampled[LOAD_X]
    state[P_LL] += walk
    # The first two rows of A P.
    yy = a * state[P_YY] + b * state[P_YX] + e * state[P_YL]
    yx = a * state[P_YX] + b * state[P_XX] + e * state[P_XL]
    yl = a * state[P_YL] + b * state[P_XL] + e * state[P_LL]
    xy = c * state[P_YY] + d * state[P_YX] + f * state[P_YL]
    xx = c * state[P_YX] + d * state[P_XX] + f * state[P_XL]
    xl = c * state[P_YL] + d * state[P_XL] + f * state[P_LL]
    state[P_YY] = a * yy + b * yx + e * (yl + e * jitter)
    state[P_YX] = c * yy + d * yx + f * (yl + e * jitter)
    state[P_XX] = c * xy + d * xx + f * (xl + f * jitter)
    state[P_YL] = yl
    state[P_XL] = xl


@inlined
def correct(state: Floats, y: float) -> tuple[float, float]:
    """The Kalman measurement update. Returns the innovation, and its variance over the noise's."""
    innovation = y - state[Y]
    variance = max(state[P_YY], 0.0) + 1.0
    precision = 1.0 / variance
    y_with_x = state[P_YX]
    y_with_load = state[P_YL]
    for i in range(LOAD + 1):
        gain = state[P_YY + i] * precision
        state[i] += gain * innovation
        state[P_YY + i] = gain  # y is measured with unit noise, so its new covariance with each state is the gain
    state[P_XX] -= y_with_x * y_with_x * precision
    state[P_XL] -= y_with_x * y_with_load * precision
    state[P_LL] -= y_with_load * y_with_load * precision
    return innovation, variance


@inlined
def coast(sampled: Floats, state: Floats, inputs: Floats, last: int, horizon: int, out: Floats) -> None:
    """Write the output from the `last` row on, if the inputs stay as they are there."""
    y = state[Y]
    x = state[X]
    for j in range(horizon + 1):
        out[j] = y
        y, x = advanced(sampled, y, x, state[LOAD], inputs, last + j, last)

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
    """Sample exactly, for held inputs. Averaging the output delays it by half a row. `drift` is a frequency."""
    inertia, decay, row = math.exp(model[LOG_INERTIA]), model[DECAY], float(stride)
    out[YY], out[YX], out[XY], out[XX] = transition(inertia, decay, row)
    out[LOAD_Y], out[LOAD_X] = held_effect(1.0, 0.0, inertia, decay, row)
    out[WALK] = (denominator(model, drift) * drift * stride) ** 2
    out[RISE], out[FALL] = math.exp(min(model[ASYMMETRY], 0.0)), math.exp(-max(model[ASYMMETRY], 0.0))
    for k in range((model.size - RATE) // PATH):
        rows, at = max(model[DEAD_TIME + PATH * k] + (stride - 1) / 2, 0.0) / stride, SAMPLED_PATH * k
        rate, lead, whole = model[RATE + PATH * k], model[RATE + PATH * k] * model[ZERO + PATH * k], np.floor(rows)
        recent_y, recent_x = held_effect(rate, lead, inertia, decay, row * (1.0 + whole - rows))
        whole_y, whole_x = held_effect(rate, lead, inertia, decay, row)
        out[RECENT_Y + at], out[RECENT_X + at], out[WHOLE_ROWS + at] = recent_y, recent_x, whole
        out[OLDER_Y + at], out[OLDER_X + at] = whole_y - recent_y, whole_x - recent_x


@inlined
def advanced(
    sampled: Floats, y: float, x: float, load: float, inputs: Floats, row: int, last: int
) -> tuple[float, float]:
    """The first two states at the next row. Beyond the `last` row of `inputs`, they stay as they are."""
    to_y, to_x = sampled[LOAD_Y] * load, sampled[LOAD_X] * load
    for k in range(inputs.shape[1]):
        at = SAMPLED_PATH * k
        source = row - int(sampled[WHOLE_ROWS + at])
        recent, older = inputs[min(max(source, 0), last), k], inputs[min(max(source - 1, 0), last), k]
        to_y += sampled[RECENT_Y + at] * recent + sampled[OLDER_Y + at] * older
        to_x += sampled[RECENT_X + at] * recent + sampled[OLDER_X + at] * older
    to_y, to_x = to_y + sampled[YX] * x + sampled[YY] * y, to_x + sampled[XY] * y + sampled[XX] * x
    if sampled[RISE] == sampled[FALL]:
        return to_y, to_x
    speed = sampled[RISE] if to_y > y else sampled[FALL]
    return y + speed * (to_y - y), x + speed * (to_x - x)


@inlined
def start_filter(model: Floats, stride: int, y: float, inputs: Floats, state: Floats) -> None:
    """Start at rest at this output and these inputs, with next to no faith in that."""
    state[Y], state[X], state[LOAD] = y, y, model[DECAY] * y
    for k in range(inputs.size):
        state[X] -= model[RATE + PATH * k] * model[ZERO + PATH * k] * inputs[k]
        state[LOAD] -= model[RATE + PATH * k] * inputs[k]
    state[P_YX] = state[P_YL] = state[P_XL] = 0.0
    state[P_YY], state[P_XX], state[P_LL] = DIFFUSE, DIFFUSE, DIFFUSE / stride**2


@inlined
def filter_ahead(sampled: Floats, walk: float, jitter: float, inputs: Floats, row: int, state: Floats) -> None:
    """The time update, from this row to the next. `walk` and `jitter` are the load's variances."""
    a, b, c, d, e, f = sampled[YY], sampled[YX], sampled[XY], sampled[XX], sampled[LOAD_Y], sampled[LOAD_X]
    yy, yx, yl, xx, xl, ll = state[P_YY], state[P_YX], state[P_YL], state[P_XX], state[P_XL], state[P_LL] + walk
    state[Y], state[X] = advanced(sampled, state[Y], state[X], state[LOAD], inputs, row, row)
    u1, u2, u3 = a * yy + b * yx + e * yl, a * yx + b * xx + e * xl, a * yl + b * xl + e * ll
    v1, v2, v3 = c * yy + d * yx + f * yl, c * yx + d * xx + f * xl, c * yl + d * xl + f * ll
    state[P_YY], state[P_YX] = a * u1 + b * u2 + e * (u3 + e * jitter), c * u1 + d * u2 + f * (u3 + e * jitter)
    state[P_XX], state[P_YL], state[P_XL], state[P_LL] = c * v1 + d * v2 + f * (v3 + f * jitter), u3, v3, ll


@inlined
def correct(state: Floats, y: float) -> tuple[float, float]:
    """The measurement update. Returns the innovation, and its variance over the noise's."""
    error, yy, yx, yl = y - state[Y], state[P_YY], state[P_YX], state[P_YL]
    share = 1.0 / (max(yy, 0.0) + 1.0)
    state[P_YY], state[P_YX], state[P_YL] = yy * share, yx * share, yl * share
    for i in range(LOAD + 1):
        state[i] += state[P_YY + i] * error
    state[P_XX] -= yx * yx * share
    state[P_XL] -= yx * yl * share
    state[P_LL] -= yl * yl * share
    return error, max(yy, 0.0) + 1.0


@inlined
def coast(sampled: Floats, state: Floats, inputs: Floats, last: int, horizon: int, out: Floats) -> None:
    """Write the output from the `last` row on, if the inputs stay as they are there."""
    y, x = state[Y], state[X]
    for j in range(horizon + 1):
        out[j] = y
        y, x = advanced(sampled, y, x, state[LOAD], inputs, last + j, last)

"""What a controller asks of a regression: where the output is heading, and how a step would move it."""

from simkit.agents.forecasters.arx.estimator import Estimator
from simkit.agents.forecasters.arx.features import write_features
from simkit.agents.forecasters.arx.lags import SHORT_GAP, Lags, gather, respond, uncertainty
from simkit.agents.forecasters.arx.window import TINY, store
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined
from simkit.interfaces.history import History, slot

LEVEL, RATE, LAST_USED = range(3)  # the entries of the `bias` of `free_response`


@inlined
def arx_free_response(lags: Lags, theta: Floats, history: History, now: int, bias: Floats, response: Floats) -> None:
    """`free_response`. The model's recent mean error is added to its equation, from the newest reading on."""
    window = lags.window
    latest = lags.latest[0]
    held = slot(window.value, now)
    if latest > bias[LAST_USED] and now - latest <= SHORT_GAP and lags.rows[0] > theta.size:
        gather(lags.design, window, latest, lags.row)
        error = window.value[slot(window.value, latest), 0] - respond(lags.design, lags.row, theta)
        bias[LEVEL] += bias[RATE] * (error - bias[LEVEL])
        bias[LAST_USED] = latest
    response[0] = window.value[held, 0]
    first_guess = latest + 1 if 0 <= now - latest <= SHORT_GAP else now + 1
    for tick in range(first_guess, now + response.size):
        if tick > now:
            write_features(lags.features, window, history, tick)
            for column in range(1, window.source.size):
                store(window, tick, column, window.value[held, column], 0.0)
        gather(lags.design, window, tick, lags.row)
        value = respond(lags.design, lags.row, theta) + bias[LEVEL]
        store(window, tick, 0, value, max(window.shock[slot(window.value, tick), 0], TINY))
        if tick >= now:
            response[tick - now] = value


@inlined
def respond_to_steps(
    lags: Lags, estimator: Estimator, variance: float, response: Floats, gain_variance: Floats
) -> None:
    """`step_response`. An input's doubt is the variance of the sum of its weights, over the square of their size."""
    design = lags.design
    theta = estimator.theta
    source = lags.window.source
    for k in range(gain_variance.size):
        size = 0.0
        for i in range(theta.size):
            is_of_input = design.column[i] < source.size and source[design.column[i]] == lags.outputs + k
            lags.gradient[i] = 1.0 if is_of_input else 0.0
            size += abs(theta[i]) * lags.gradient[i]
        estimate, drift = uncertainty(estimator, lags.gradient)
        gain_variance[k] = variance * (estimate + drift) / (size * size)
        for j in range(response.shape[0]):
            total = 0.0
            for i in range(theta.size):
                if j >= design.lag[i]:
                    total += theta[i] * (response[j - design.lag[i], k] if design.column[i] == 0 else lags.gradient[i])
            response[j, k] = total

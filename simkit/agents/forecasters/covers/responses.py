"""What a controller asks of a ladder of covers: where the output is heading, and how a step would move it.

Both come from the leading model, so that they agree with each other.
"""

from simkit.agents.forecasters.arx.window import store
from simkit.agents.forecasters.covers.bank import (
    Layout,
    Models,
    model_at,
    parameter_variance,
    predict_tick,
    predictor_at,
)
from simkit.agents.forecasters.covers.ladder import FEWEST_ERRORS, NOT_STARTED, Ladder, innovation_column, leader
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined
from simkit.interfaces.history import History, slot
from simkit.methods.armax import assume_innovation, copy_recent

# A loop at rest cannot teach its gain, so a model that forgets comes to doubt it. This much doubt keeps a supervisor
# from taking the model up, and makes the moves gentle, but does not disturb a working loop with probing.
MOST_DOUBT = 0.2


@inlined
def _follow_bias(ladder: Ladder, rung: int, lane: int, bias: Floats) -> None:
    """Keep the recent mean of every output's innovations. Carrying those on gives the controller integral action."""
    outputs = ladder.outputs
    latest = outputs.latest[ladder.target]
    if latest <= bias[2]:
        return
    bias[2] = latest
    predictor = predictor_at(ladder.predictors, rung, lane)
    for output in range(outputs.bias.size):
        innovation = ladder.window.value[slot(ladder.window.value, latest), innovation_column(ladder, output)]
        if output == ladder.target:
            innovation = predictor.innovations[slot(predictor.innovations, latest)]
        outputs.bias[output] += bias[1] * (innovation - outputs.bias[output])


def coast(ladder: Ladder, history: History, now: int, bias: Floats, response: Floats) -> None:
    """The port `free_response`."""
    window = ladder.window
    outputs = ladder.outputs
    rung, lane = leader(ladder, ladder.target)
    order = ladder.layout.order[rung]
    model = model_at(ladder.models, rung, lane, ladder.layout.size[rung])
    predictor = predictor_at(ladder.outlook.predictors, rung, lane)
    _follow_bias(ladder, rung, lane, bias)
    copy_recent(predictor_at(ladder.predictors, rung, lane), predictor, now + 1, order, 0)
    origin = outputs.origin[ladder.target]
    response[0] = origin + predictor.outputs[slot(predictor.outputs, now)]
    for tick in range(now + 1, now + response.size):
        for column in range(1, window.source.size):
            store(window, tick, column, window.value[slot(window.value, now), column], 0.0)
        for output in range(outputs.bias.size):
            store(window, tick, innovation_column(ladder, output), outputs.bias[output], 0.0)
        prediction = predict_tick(model, predictor, ladder.layout, rung, window, ladder.origins, tick)
        response[tick - now] = origin + assume_innovation(
            predictor, tick, order, prediction, outputs.bias[ladder.target]
        )


def respond_to_steps(ladder: Ladder, response: Floats, gain_variance: Floats) -> bool:
    """The port `step_response`. An input's doubt is the variance of its last response, relative to the largest."""
    layout = ladder.layout
    rung, lane = leader(ladder, ladder.target)
    order = layout.order[rung]
    model = model_at(ladder.models, rung, lane, layout.size[rung])
    for moved in range(gain_variance.size):
        taps = model.theta[layout.first[rung, moved] : layout.first[rung, moved + 1]]
        forced = 0.0
        largest = 0.0
        for tick in range(response.shape[0]):
            tap = tick - layout.delay[rung, moved]
            if 0 <= tap < taps.size:
                forced += taps[tap]
            value = forced
            for k in range(min(order, tick)):
                value += model.theta[order + k] * response[tick - 1 - k, moved]
            response[tick, moved] = value
            largest = max(largest, abs(value))
        _last_response_gradient(model, layout, rung, moved, response)
        leverage, drift = parameter_variance(model)
        doubt = ladder.scores.variance[rung, lane] * (leverage + drift) / (largest * largest)
        gain_variance[moved] = doubt if doubt < MOST_DOUBT else MOST_DOUBT
    has_started = ladder.outputs.start[ladder.target] != NOT_STARTED
    return bool(has_started and ladder.scores.errors[rung, lane] > FEWEST_ERRORS)


@inlined
def _last_response_gradient(model: Models, layout: Layout, rung: int, moved: int, response: Floats) -> None:
    """The reverse-mode derivative of the end of an input's step response by the parameters, into `model.row`."""
    order = layout.order[rung]
    first = layout.first[rung, moved]
    influence = model.step  # of the tick in hand and of those before it, on the end
    for k in range(model.row.size):
        model.row[k] = 0.0
        influence[k] = 0.0
    influence[0] = 1.0
    for tick in range(response.shape[0] - 1, -1, -1):
        present = influence[0]
        for k in range(order):
            influence[k] = influence[k + 1] + present * model.theta[order + k]
        for k in range(min(order, tick)):
            model.row[order + k] += present * response[tick - 1 - k, moved]
        for tap in range(min(layout.first[rung, moved + 1] - first, tick + 1 - layout.delay[rung, moved])):
            model.row[first + tap] += present

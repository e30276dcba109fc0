"""A ladder of adaptive covers as a forecaster: its ports, its diagnostics and its current model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from simkit.agents.forecasters.covers.bank import LANES
from simkit.agents.forecasters.covers.building import Design, new_ladder
from simkit.agents.forecasters.covers.forecasts import forecast
from simkit.agents.forecasters.covers.ladder import Ladder, leader
from simkit.agents.forecasters.covers.learning import learn_ticks
from simkit.agents.forecasters.covers.relearning import needs_time, shorten_moves
from simkit.agents.forecasters.covers.responses import coast, respond_to_steps
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.ports import (
    diagnose,
    free_response,
    is_relearning,
    learn,
    predict,
    restrain_moves,
    step_response,
)
from simkit.methods.linear import observer_form, to_control

if TYPE_CHECKING:
    import control

implements(learn, Ladder)(learn_ticks)
implements(predict, Ladder)(forecast)
implements(free_response, Ladder)(coast)
implements(step_response, Ladder)(respond_to_steps)
implements(is_relearning, Ladder)(needs_time)
implements(restrain_moves, Ladder)(shorten_moves)


@inlined
def _write_parameters(ladder: Ladder, out: Floats) -> None:
    """Those of the leading model, with its offset for signals that are measured from zero."""
    layout = ladder.layout
    rung, lane = leader(ladder, ladder.target)
    order = layout.order[rung]
    for k in range(layout.size[rung]):
        out[k] = ladder.models.theta[rung, k, lane]
    origin = ladder.outputs.origin[ladder.target]
    shift = origin
    for k in range(order, 2 * order):
        shift -= out[k] * origin
    for driver in range(layout.column.shape[1]):
        for k in range(layout.first[rung, driver], layout.first[rung, driver + 1]):
            shift -= out[k] * ladder.origins[layout.column[rung, driver]]
    out[layout.size[rung] - 1] += shift


@implements(diagnose, Ladder)
def _diagnose(ladder: Ladder, diagnostics: Floats) -> None:
    """The weight of each way of forgetting. Then that of each order or, if there is only one, its parameters."""
    schemes = 0
    for lane in range(LANES):
        schemes = max(schemes, ladder.scheme[lane] + 1)
    for k in range(schemes + ladder.orders):
        diagnostics[k] = 0.0
    for place in range(ladder.orders):
        for lane in range(LANES):
            weight = ladder.scores.weight[ladder.target * ladder.orders + place, lane]
            diagnostics[ladder.scheme[lane]] += weight
            diagnostics[schemes + place] += weight
    if not ladder.mixes:
        _write_parameters(ladder, diagnostics[schemes:])


def _lags(ladder: Ladder, context: Context, rung: int) -> list[tuple[str, int]]:
    """The signal and the lag of each of a rung's parameters but the offset."""
    layout = ladder.layout
    own_lags = range(1, layout.order[rung] + 1)
    lags = [(name, lag) for name in ("noise", context.targets[ladder.target]) for lag in own_lags]
    columns = ["", *context.inputs, *(f"{name}_noise" for name in context.targets)]
    for column, delay, taps in zip(layout.column[rung], layout.delay[rung], np.diff(layout.first[rung])):
        lags += [(columns[column], lag) for lag in range(delay, delay + taps)]
    return lags


class CoverForecaster(Forecaster):
    """Forecasts one target with adaptive covers."""

    def __init__(self, context: Context, target: str, design: Design) -> None:
        ladder = new_ladder(context, target, design)
        names = [f"forgetting/{scheme.name}" for scheme in design.schemes]
        if design.mixes:
            names += [f"weight/order {order}" for order in ladder.layout.order[: ladder.orders]]
        else:
            names += [f"parameter/{name}_lag{lag}" for name, lag in _lags(ladder, context, ladder.target)]
            names.append("parameter/offset")
        super().__init__(ladder, names)
        self.context = context
        self.target = target
        # The longest lag of an input, which a controller must look beyond.
        self.order = int(ladder.layout.order.max() + ladder.layout.delay.max(initial=1) - 1)

    def check_controllable(self) -> None:
        """Accept any controller, since every model includes the inputs."""

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
        """The leading model."""
        ladder: Ladder = self.state
        rung, lane = leader(ladder, ladder.target)
        order = ladder.layout.order[rung]
        known = slice(order, ladder.layout.first[rung, len(self.context.inputs)])  # all but the innovations' lags
        weights = dict(zip(_lags(ladder, self.context, rung)[known], ladder.models.theta[rung, known, lane].tolist()))
        model = observer_form(weights, self.target, self.context.inputs)
        return to_control(model, self.context.dt, self.context.inputs, [self.target])

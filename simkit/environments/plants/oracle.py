"""The best forecast of a linear plant, by one who knows all but the noise to come."""

import math

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.core.simulation.plant import copy_values
from simkit.environments.plants.sparse_model import SparseModel, set_weights
from simkit.interfaces.ports import Issued, Point, issue

LEAST_RELATIVE_SCALE = 1e-12  # of a forecast, so that a plant without noise still has a finite log score
LEAST_SCALE = 1e-100


@inlined
def _trace_back(equations: SparseModel, influence: Floats, start: int, stop: int) -> None:
    """Hand the influence of these rows of the vector on to the values that they were computed from."""
    for row in range(stop - 1, start - 1, -1):
        for entry in range(equations.first[row], equations.first[row + 1]):
            influence[equations.column[entry]] += equations.weight[entry] * influence[row]


@inlined
def _add_noise_effects(point: Point, noise: Floats, error: float, variance: float) -> tuple[float, float]:
    """Add what one tick's noise contributes to a forecast's error and its variance, and clear its influence."""
    influence = point.values
    for k in range(point.at.noise, point.at.inner):
        error += influence[k] * noise[k - point.at.noise]
        variance += influence[k] * influence[k]
        influence[k] = 0.0
    return error, variance


@kernel
def oracle_forecast(
    equations: SparseModel,
    point: Point,
    noise: Floats,
    parameters: Floats,
    actual: Floats,
    output: int,
    horizons: Ints,
    dof: float,
    out: Issued,
) -> None:
    """Each outcome, less the effect of the noise drawn since the origin, which a reverse-mode derivative finds."""
    at = point.at
    influence = point.values
    scale_per_deviation = math.sqrt(1.0 - 2.0 / dof)  # of a Student t
    for target in range(1, actual.size):
        error = 0.0
        variance = 0.0
        j = 0
        for k in range(at.end):
            influence[k] = 0.0
        influence[at.measured + output] = 1.0
        for tick in range(target, max(target - horizons[-1], 0) - 1, -1):
            set_weights(equations, parameters[tick])
            # An origin knows its own output, but not the noise that moves its state on.
            _trace_back(equations, influence, at.following, at.end)
            error, variance = _add_noise_effects(point, noise[tick], error, variance)
            if target - tick == horizons[j]:
                if tick < out.dof.shape[0]:
                    least = max(LEAST_RELATIVE_SCALE * abs(actual[target]), LEAST_SCALE)
                    scale = max(scale_per_deviation * math.sqrt(variance), least)
                    issue(out, tick, j, 0, 1.0, actual[target] - error, scale, dof)
                j = min(j + 1, horizons.size - 1)
            _trace_back(equations, influence, at.inner, at.following)
            error, variance = _add_noise_effects(point, noise[tick], error, variance)

            # This tick's state is what followed the tick before.
            copy_values(influence, 0, influence, at.following, at.inputs)
            for k in range(at.following):
                influence[k] = 0.0

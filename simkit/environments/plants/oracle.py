"""The best forecast of a linear plant, by one who knows all but the noise to come."""

import math

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.core.simulation.plant import copy_values
from simkit.environments.plants.sparse_model import SparseModel, set_weights
from simkit.interfaces.ports import Issued, Point, issue


@inlined
def _trace_back(equations: SparseModel, influence: Floats, start: int, stop: int) -> None:
    for row in range(stop - 1, start - 1, -1):
        for entry in range(equations.first[row], equations.first[row + 1]):
            influence[equations.column[entry]] += equations.weight[entry] * influence[row]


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
    at, influence = point.at, point.values
    shrink = math.sqrt(1.0 - 2.0 / dof)
    for target in range(1, actual.size):
        error, variance, j = 0.0, 0.0, 0
        for k in range(at.end):
            influence[k] = 1.0 * (k == at.measured + output)
        for tick in range(target, max(target - horizons[-1], 0) - 1, -1):
            set_weights(equations, parameters[tick])
            _trace_back(equations, influence, at.following, at.end)
            for part in range(2):  # an origin knows its own output, but not the noise that moves its state on
                for k in range(at.noise, at.inner):
                    error += influence[k] * noise[tick, k - at.noise]
                    variance += influence[k] * influence[k]
                    influence[k] = 0.0
                if part == 0:
                    if target - tick == horizons[j]:
                        if tick < out.dof.shape[0]:
                            scale = max(shrink * math.sqrt(variance), 1e-12 * abs(actual[target]), 1e-100)
                            issue(out, tick, j, 0, 1.0, actual[target] - error, scale, dof)
                        j = min(j + 1, horizons.size - 1)
                    _trace_back(equations, influence, at.inner, at.following)
            copy_values(influence, 0, influence, at.following, at.inputs)
            for k in range(at.following):
                influence[k] = 0.0

"""Default weights and horizons of a quadratic cost, which give the same controller in any units."""

import numpy as np

from simkit.core.config import limits
from simkit.interfaces.context import Context
from simkit.methods.linear import steady_state
from simkit.methods.scaling import Scales, natural_scales, spectral_radius

LONGEST_RESPONSE = 1000  # ticks; a slower plant is weighed as an integrator is, by how far it moves in that time
SETTLED = 0.2  # of a step response, that may be left beyond the horizon


def signal_scales(context: Context) -> Scales:
    """Sizes of the moved inputs, and of the responses to them of the outputs that have set points."""
    assert context.plant.nominal is not None
    A, B, C, D = context.plant.nominal.matrices
    moved = len(context.moved)
    controlled = [context.targets.index(name) for name in context.controlled]
    return natural_scales(A, B[:, :moved], C[controlled], D[controlled, :moved], LONGEST_RESPONSE)


def unit_free_output_weights(context: Context) -> list[float]:
    """Bryson's rule: one over the square of its size, for each output that has a set point."""
    return list(signal_scales(context).outputs ** -2.0)


def settling_ticks(context: Context) -> int:
    """Until the nominal model's step responses have all come near their ends, if it is stable."""
    if context.plant.nominal is None or spectral_radius(context.plant.nominal.A) > 1 - 1e-9:
        return 0
    A, B, C, _ = context.plant.nominal.matrices
    moved = len(context.moved)
    left = steady_state(A, B[:, :moved] * signal_scales(context).inputs)
    gaps = []
    for _ in range(limits.HORIZON):
        gaps.append(np.abs(C @ left).sum(axis=1))
        left = A @ left
    return int(np.flatnonzero((gaps > SETTLED * np.max(gaps, axis=0)).any(axis=1)).max(initial=0))

"""Default weights of a quadratic cost, which give the same controller in any units."""

from simkit.interfaces.context import Context
from simkit.methods.scaling import Scales, natural_scales

LONGEST_RESPONSE = 1000  # ticks; a slower plant is weighed as an integrator is, by how far it moves in that time


def signal_scales(context: Context) -> Scales:
    """Sizes of the moved inputs, and of the responses to them of the outputs that have set points."""
    assert context.nominal is not None
    A, B, C, D = context.nominal.matrices
    moved = len(context.moved)
    controlled = [context.targets.index(name) for name in context.controlled]
    return natural_scales(A, B[:, :moved], C[controlled], D[controlled, :moved], LONGEST_RESPONSE)


def unit_free_output_weights(context: Context) -> list[float]:
    """Bryson's rule: one over the square of its size, for each output that has a set point."""
    return list(signal_scales(context).outputs ** -2.0)

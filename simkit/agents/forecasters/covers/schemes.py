"""The ways of forgetting among which an adaptive cover chooses."""

from typing import NamedTuple

STEADY_MEMORY = 150.0  # rows; a model with this memory needs twice the weight to lead, of one that never forgets


class Scheme(NamedTuple):
    """A forgetting factor for each group of parameters, and how the estimate answers drifts and jumps."""

    name: str
    dynamics: float  # the factor of the poles and the noise model
    gains: float  # of the inputs' taps
    offset: float
    momentum: float = 0.0  # how strongly it extrapolates a steady drift; 0.25 is critically damped
    alertness: float = 0.0  # how much more it forgets in a tick, for each unit by which the errors have surged
    trusts_nominal: bool = False  # what it never forgets starts as good as known, if the nominal cover is exact

    @property
    def steadiness(self) -> float:
        """From 1 if it never forgets the gains or the dynamics, down towards 0."""
        return 1 / (1 + STEADY_MEMORY * (1 - min(self.dynamics, self.gains)))


SCHEMES = (
    Scheme("nothing changes", 1.0, 1.0, 1.0, trusts_nominal=True),
    Scheme("the offset moves", 1.0, 1.0, 0.9, alertness=0.3),
    Scheme("gains drift", 1.0, 0.998, 0.998, momentum=0.4, trusts_nominal=True),
    Scheme("gains change fast", 1.0, 0.96, 0.96, alertness=0.3, trusts_nominal=True),
    Scheme("all drifts slowly", 0.9985, 0.9985, 0.9985, momentum=0.5),
    Scheme("all drifts", 0.995, 0.995, 0.995, momentum=0.3),
    Scheme("all jumps", 0.994, 0.994, 0.994, alertness=1.0),
    Scheme("all changes fast", 0.975, 0.975, 0.975, alertness=0.3),
)


def exponential(factor: float) -> Scheme:
    """Plain exponential forgetting."""
    return Scheme(f"factor {factor:g}", factor, factor, factor)

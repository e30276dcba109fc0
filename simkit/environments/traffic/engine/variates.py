"""Counter-based random numbers: each is a hash of a customer, a visit and a purpose.

Where a customer goes depends on the controller, so their draws cannot be made ahead. But they depend on nothing that
happens to anyone else, so every controller meets the same customers.
"""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.environments.traffic.engine.state import Record

EXPONENTIAL, CONSTANT, GAMMA, LOGNORMAL, WEIBULL, PARETO, UNIFORM = range(7)
FOR_SERVICE, FOR_PATIENCE, FOR_ROUTE, FOR_CLASS, FOR_ADMISSION, FOR_RETRY, FOR_DELAY = range(7)
PURPOSES = 7

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


def _ziggurat_widths() -> Floats:
    """Of 256 layers of equal area that cover exp(-x), from the base, which includes the tail, up to the apex."""
    area = (_TAIL_START + 1) * math.exp(-_TAIL_START)
    widths = [_TAIL_START + 1, _TAIL_START]
    while len(widths) < _LAYERS:
        widths.append(-math.log(math.exp(-widths[-1]) + area / widths[-1]))
    return np.array([*widths, 0.0])


_LAYERS = 256
_TAIL_START = 7.69711747013104972  # at which that many layers end exactly at the apex
_WIDTHS = _ziggurat_widths()


@inlined
def split_mix(seed: np.uint64, index: int) -> np.uint64:
    """The number at this index of the SplitMix64 sequence (Steele, Lea and Flood, 2014)."""
    z = seed + np.uint64(index + 1) * _GOLDEN_GAMMA
    z = (z ^ (z >> np.uint64(30))) * _FIRST_FACTOR
    z = (z ^ (z >> np.uint64(27))) * _SECOND_FACTOR
    return z ^ (z >> np.uint64(31))


@inlined
def random_bits(key: np.uint64, visit: int, purpose: int) -> np.uint64:
    return split_mix(key, PURPOSES * visit + purpose)


@inlined
def uniform(bits: np.uint64) -> float:
    """In (0, 1), and never at either end."""
    return float((np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52)


@outlined
def _exponential_at_edge(bits: np.uint64) -> float:
    while True:
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        x = uniform(bits) * _WIDTHS[layer]
        if x < _WIDTHS[layer + 1]:
            return float(x)
        height = uniform(split_mix(bits, 0))
        if layer == 0:
            return _TAIL_START - math.log(height)
        floor = math.exp(-_WIDTHS[layer])
        if floor + height * (math.exp(-_WIDTHS[layer + 1]) - floor) < math.exp(-x):
            return float(x)
        bits = split_mix(bits, 1)


@inlined
def exponential(bits: np.uint64) -> float:
    """Of mean 1, by the ziggurat method (Marsaglia and Tsang, 2000). All but 2% of draws need no logarithm."""
    layer = np.int64(bits & np.uint64(_LAYERS - 1))
    x = uniform(bits) * _WIDTHS[layer]
    return float(x) if x < _WIDTHS[layer + 1] else _exponential_at_edge(bits)


@inlined
def _normal(bits: np.uint64) -> float:
    """By the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(uniform(bits)))
    return radius * math.cos(2.0 * math.pi * uniform(split_mix(bits, 0)))


@inlined
def _gamma(shape: float, bits: np.uint64) -> float:
    """By the rejection method of Marsaglia and Tsang (2000), which takes a shape under 1 from the shape plus 1."""
    d = shape - 1.0 / 3.0
    factor = 1.0
    if shape < 1.0:
        d += 1.0
        factor = uniform(bits) ** (1.0 / shape)
    index = 0
    while True:
        x = _normal(split_mix(bits, index))
        v = (1.0 + x / math.sqrt(9.0 * d)) ** 3
        if v > 0.0 and math.log(uniform(split_mix(bits, index + 1))) < 0.5 * x * x + d - d * v + d * math.log(v):
            return factor * d * v
        index += 2


@outlined
def _unscaled(distribution: int, shape: float, bits: np.uint64) -> float:
    if distribution == GAMMA:
        return _gamma(shape, bits)
    if distribution == LOGNORMAL:
        return math.exp(shape * _normal(bits))
    if distribution == WEIBULL:
        return float(exponential(bits) ** (1.0 / shape))
    if distribution == PARETO:
        return float(uniform(bits) ** (-1.0 / shape))
    if distribution == UNIFORM:
        return uniform(bits)
    return 1.0


@inlined
def draw(duration: Record, bits: np.uint64) -> float:
    """A length of time, in seconds."""
    if duration.distribution == EXPONENTIAL:
        return float(duration.mean_time * exponential(bits))
    unscaled = _unscaled(duration.distribution, duration.shape_parameter, bits)
    return float(duration.mean_time * duration.scale * unscaled)

"""Models that were stored in an earlier format."""

from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.linear import root
from simkit.methods.process import Process, Section
from simkit.tools.identify.model import MODEL_FORMAT

DRAWS = 60
# Each shape's pairs of poles, lone lags and zeros, and whether it integrates.
_SHAPES = {
    "a lag": (0, 1, 0, False),
    "two poles": (1, 0, 0, False),
    "an integrator": (0, 0, 0, True),
    "an integrator and a lag": (0, 1, 0, True),
    "two poles and a zero": (1, 0, 1, False),
    "three poles": (1, 1, 0, False),
    "three poles and two zeros": (1, 1, 2, False),
    "four poles and three zeros": (2, 0, 3, False),
}


def _sections(numerator: Floats, factors: list[Floats]) -> tuple[Section, ...]:
    """By partial fractions. The polynomials have their lowest power first."""
    columns, size = [], sum(factor.size - 1 for factor in factors)
    for factor, other in zip(factors, [*factors[1:], factors[0]] if len(factors) > 1 else [np.ones(1)]):
        columns += [np.pad(other, (power, size - other.size - power)) for power in range(factor.size - 1)]
    weights = iter(np.linalg.solve(np.transpose(columns), np.pad(numerator, (0, size - numerator.size))).tolist())
    sections = []
    for constant, linear, *square in (factor.tolist() for factor in factors):
        rate, lead = next(weights), next(weights) if square else 0.0
        sections.append(Section(rate / linear, lead / linear, sum(square) / linear, constant / linear))
    return tuple(sections)


def _output(old: dict[str, Any]) -> dict[str, Any]:
    """The first format had a vector of numbers and its covariance. Its plant was linearised, and stays so."""
    (pairs, lags, zeros, integrates), count, best = _SHAPES[old["shape"]], len(old["inputs"]), np.array(old["vector"])
    size, row, scales = 1 + 2 * pairs + lags, old["row"], old["scales"]
    first = best.size - count * (zeros + 1)
    square, cube = best[first - 2 : first] if old["curves"][1] else (0.0, 0.0)
    within = np.clip(old["level"], -2, 2)
    slope = 1 + within * (2 * square + 3 * cube * within)
    level = within + within**2 * (square + cube * within) + (old["level"] - within) * slope

    def paths(vector: Floats) -> dict[str, Process]:
        found = {}
        for k, name in enumerate(old["inputs"]):
            dead_time, values = vector[k * size], np.exp(vector[k * size + 1 : (k + 1) * size])
            factors = [
                np.array([1, 2 * damping * time, time**2]) for time, damping in values[: 2 * pairs].reshape(-1, 2)
            ]
            factors += [np.array([1, time]) for time in values[2 * pairs :]]
            factors = [np.append(0.0, factors[0] if factors else 1.0)] if integrates else factors
            numerator = vector[first:].reshape(count, -1)[k] * slope * scales[-1] / scales[k]
            sections = tuple(own.in_unit(1 / row) for own in _sections(numerator, factors))
            found[name] = Process(sections, float(max(dead_time - old["earlier"], 0.0) * row))
        return found

    changes = (
        np.clip(np.random.default_rng(0).standard_normal((DRAWS, best.size)), -3, 3)
        @ root(np.array(old["covariance"])).T
    )
    times = np.abs(changes[:, : count * size].reshape(DRAWS, count, size)[..., 1:]).max(axis=(1, 2), initial=0)
    resting, gains = list(old["centres"][:-1]), best[first :: zeros + 1]
    if integrates:
        strongest = int(np.abs(gains).argmax())
        resting[strongest] -= old["balance"] / gains[strongest] * scales[strongest]
    return {
        "paths": paths(best),
        "draws": [paths(best + change / max(time / 2, 1)) for change, time in zip(changes, times)],
        "resting": dict(zip(old["inputs"], resting)),
        "level": old["centres"][-1] + scales[-1] * level,
        **{key: old[key] for key in ("clipping", "noise_sd", "drift_sd")},
    }


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    if content["format"] == MODEL_FORMAT:
        return content
    return content | {
        "format": MODEL_FORMAT,
        "outputs": {name: _output(own) for name, own in content["outputs"].items()},
    }

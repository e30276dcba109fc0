"""Between a log's own units and those of a fit, whose signals are centred and scaled and whose time is in rows."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Curve, Friction, Process, Section
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.model import Paths
from simkit.tools.identify.records import Record


class Scaling(NamedTuple):
    """Of one signal."""

    name: str
    centre: float
    scale: float

    @classmethod
    def of(cls, name: str, values: Floats) -> "Scaling":
        return cls(name, float(np.nanmean(values)), float(np.nanstd(values)) or 1.0)

    def scaled(self, values: Floats) -> Floats:
        return (values - self.centre) / self.scale

    def unscaled(self, values: Floats) -> Floats:
        return self.centre + self.scale * values

    def unscaled_curve(self, curve: Curve | None) -> tuple[Curve | None, float]:
        """Return a curve that passes through the signal's mean with a slope of 1, and the slope that it had there."""
        if curve is None:
            return None, 1.0
        slope = float(curve.slope(0.0))
        points = self.unscaled(np.array(curve.points))
        values = self.unscaled((np.array(curve.values) - curve(0.0)) / slope)
        return Curve(tuple(points.tolist()), tuple(values.tolist())), slope


class Units(NamedTuple):
    """How a record was scaled. The inputs are in the record's order."""

    inputs: list[Scaling]
    output: Scaling
    dt: float  # of the log

    def scaled(self, record: Record) -> Record:
        return record._replace(
            output=self.output.scaled(record.output),
            inputs=np.array([scaling.scaled(values) for scaling, values in zip(self.inputs, record.inputs)]),
            resolution=record.resolution / self.output.scale,
        )

    def output_curve(self, fitter: Fitter, solution: Solution) -> Curve | None:
        straightening, _ = self.output.unscaled_curve(fitter.straightening(solution.candidate))
        return straightening.inverse() if straightening else None

    def paths(self, fitter: Fitter, solution: Solution) -> Paths:
        """Return a solution's paths in the log's units."""
        candidate = solution.candidate
        row_time = self.dt * fitter.record.stride
        averaging_delay = (row_time - self.dt) / 2
        _, output_slope = self.output.unscaled_curve(fitter.straightening(candidate))
        paths = {}
        for k, (scaling, path) in enumerate(zip(self.inputs, candidate.paths)):
            curve, input_slope = scaling.unscaled_curve(fitter.input_curve(path, k))
            factor = input_slope / output_slope * self.output.scale / scaling.scale
            sections = _weighted_sum(path.sections, factor * solution.weights[candidate.columns_of(k)])
            paths[scaling.name] = Process(
                sections=tuple(section.in_unit(1 / row_time) for section in sections),
                dead_time=float(path.dead_time * row_time - averaging_delay),
                friction=Friction(path.friction.stiction * scaling.scale, path.friction.backlash * scaling.scale),
                curve=curve,
            )
        return paths


def _weighted_sum(sections: list[Section], weights: Floats) -> list[Section]:
    """Weigh some sections, and merge those that have the same poles."""
    merged: dict[tuple[float, float], Section] = {}
    for section, weight in zip(sections, weights.tolist()):
        poles = section.inertia, section.decay
        total = merged.get(poles, Section(0.0, 0.0, *poles))
        merged[poles] = Section(total.rate + weight * section.rate, total.lead + weight * section.lead, *poles)
    return list(merged.values())

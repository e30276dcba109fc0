"""Forecasts from a mixture of regressions, one for each operating mode."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.lags import Lags, new_lags, uncertainty
from simkit.agents.mode_beam import (
    HISTORIES,
    NOVELTY,
    Beam,
    broad_variance,
    law_of,
    mode_chance,
    mode_variance,
    new_beam,
)
from simkit.agents.regressor import (
    RegressionForecaster,
    RegressionSettings,
    finish,
    forecast_component,
    noise,
    regression,
)
from simkit.core.context import Context
from simkit.core.forecast import MAX_COMPONENTS
from simkit.core.forecaster import Forecaster
from simkit.core.settings import Factor
from simkit.core.steps import Issued, issue, predict, widening
from simkit.core.tape import Tape
from simkit.jit import Floats, Ints, implements
from simkit.methods.regression import Regression, project, solve


@regression
class Modal(NamedTuple):
    lags: Lags
    estimator: Beam
    theta: Floats  # of the mode in hand


class _Mode(NamedTuple):
    theta: Floats
    law: Regression
    variance: float
    dof: float


@implements(noise, _Mode)
def _noise(mode: _Mode) -> tuple[float, float]:
    return mode.variance, mode.dof


@implements(uncertainty, _Mode)
def _uncertainty(mode: _Mode, gradient: Floats) -> tuple[float, float]:
    return project(mode.law, gradient)[1], 0.0


@implements(predict, Modal)
def _predict(state: Modal, tape: Tape, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """A component for each mode, from the history that believes in it most, and a broad one for all else."""
    beam, modes = state.estimator, state.estimator.used.shape[1]
    variance, dof = noise(beam)
    for mode in range(modes):
        owner, strongest = 0, 0.0
        for history in range(HISTORIES):
            belief = beam.weight[history] * mode_chance(beam, history, mode, beam.leaving)
            if belief > strongest:
                owner, strongest = history, belief
        if strongest > 0.0:
            solve(law_of(beam, owner, mode), state.theta)
            view = _Mode(state.theta, law_of(beam, owner, mode), mode_variance(beam, owner, mode), dof)
            forecast_component(state.lags, view, now, ahead, horizons, out, row, mode)
        for j in range(horizons.size):
            changed, weight = min(1.0 - (1.0 - beam.leaving) ** horizons[j], 0.7), 0.0
            for history in range(HISTORIES):
                weight += beam.weight[history] * mode_chance(beam, history, mode, changed)
            mean, scale = (out.mean[row, j, mode], out.scale[row, j, mode]) if strongest > 0.0 else (0.0, 1.0)
            issue(out, row, j, mode, weight, mean, scale * widening(max(dof, 3.0)), np.inf)
    for j in range(horizons.size):
        total = mean = scale = 0.0
        for mode in range(modes):
            weight = out.weight[row, j, mode]
            total, mean, scale = (
                total + weight,
                mean + weight * out.mean[row, j, mode],
                scale + weight * out.scale[row, j, mode],
            )
        strange = beam.outliers[0] + NOVELTY * min(1.0 - (1.0 - beam.leaving) ** horizons[j], 0.7)
        broad = math.sqrt((scale / total) ** 2 + broad_variance(beam, variance))
        issue(out, row, j, modes, strange * total / (1.0 - strange), mean / total, broad, np.inf)
        for component in range(modes + 1):
            finish(
                state.lags.design.transform,
                out,
                row,
                j,
                component,
                out.weight[row, j, component] * (1.0 - strange) / total,
            )


class ModeMixture(RegressionSettings):
    """Keeps a regression for each operating mode, and recalls it when the mode returns. Outliers are set aside."""

    modes: int = Field(6, ge=2, le=MAX_COMPONENTS - 1)
    """The most that are remembered. Past that, the one longest unused is replaced."""
    dwell: float = Field(200, ge=2)
    """A rough guess of how many rows a mode lasts."""
    forgetting: Factor = 0.999
    """Within each mode, counted in its own rows."""

    tunable = {"dwell": (10.0, 5000.0), "forgetting": (0.95, 1.0)}

    def build(self, context: Context, target: str) -> Forecaster:
        model, terms = self.structure(context, target)
        beam = new_beam(len(terms), self.modes, self.dwell, self.forgetting)
        state = Modal(new_lags(context, target, terms, model.transform), beam, np.zeros(len(terms)))
        notes = [f"weight/mode {mode + 1}" for mode in range(self.modes)]
        return RegressionForecaster(state, context, target, terms, terms, notes, self.modes + 1)

"""Forecasts from a mixture of regressions, one for each operating mode."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import Lags, new_lags, uncertainty
from simkit.agents.forecasters.arx.regressor import (
    RegressionForecaster,
    RegressionSettings,
    finish,
    forecast_component,
    noise,
    regression,
)
from simkit.agents.forecasters.modes.beam import (
    NOVELTY,
    PATHS,
    Beam,
    broad_variance,
    mode_chance,
    mode_variance,
    new_beam,
    posterior_of,
)
from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import implements
from simkit.core.config.settings import Factor
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import MAX_COMPONENTS
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History
from simkit.interfaces.ports import Issued, issue, predict, widening
from simkit.methods.regression import Regression, project, solve


@regression
class Modal(NamedTuple):
    lags: Lags
    estimator: Beam
    theta: Scratch[Floats]  # of the mode in hand


class _Mode(NamedTuple):
    theta: Floats
    posterior: Regression
    variance: float
    dof: float


@implements(noise, _Mode)
def _noise(mode: _Mode) -> tuple[float, float]:
    return mode.variance, mode.dof


@implements(uncertainty, _Mode)
def _uncertainty(mode: _Mode, gradient: Floats) -> tuple[float, float]:
    return project(mode.posterior, gradient)[1], 0.0


@implements(predict, Modal)
def _predict(state: Modal, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """A component for each mode, from the path that believes in it most, and a broad one for all else."""
    beam, modes = state.estimator, state.estimator.used.shape[1]
    variance, dof = noise(beam)
    for mode in range(modes):
        owner, strongest = 0, 0.0
        for path in range(PATHS):
            belief = beam.weight[path] * mode_chance(beam, path, mode, beam.leaving)
            if belief > strongest:
                owner, strongest = path, belief
        if strongest > 0.0:
            solve(posterior_of(beam, owner, mode), state.theta)
            view = _Mode(state.theta, posterior_of(beam, owner, mode), mode_variance(beam, owner, mode), dof)
            forecast_component(state.lags, view, history, now, ahead, horizons, out, row, mode)
        for j in range(horizons.size):
            changed, weight = min(1.0 - (1.0 - beam.leaving) ** horizons[j], 0.7), 0.0
            for path in range(PATHS):
                weight += beam.weight[path] * mode_chance(beam, path, mode, changed)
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
        diagnostics = [f"weight/mode {mode + 1}" for mode in range(self.modes)]
        return RegressionForecaster(state, context, target, terms, terms, diagnostics, self.modes + 1)

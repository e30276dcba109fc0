"""Forecasts from a mixture of regressions, one for each operating mode."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import LEAST_DOF, Lags, new_lags, uncertainty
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
    mode_of,
    mode_variance,
    new_beam,
    posterior_of,
    recall_chance,
)
from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import implements, inlined
from simkit.core.config.settings import Factor
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import MAX_COMPONENTS
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History
from simkit.interfaces.ports import Issued, issue, predict, widening
from simkit.methods.regression import Regression, project, solve

MOST_CHANGE = 0.7  # the chance of having left a mode; far ahead, the plant may also have come back


@regression
class Modal(NamedTuple):
    lags: Lags
    estimator: Beam
    theta: Scratch[Floats]  # of the mode in hand
    if_stayed: Scratch[Floats]  # (modes,): the chance of each, given no change
    if_changed: Scratch[Floats]  # and given a change
    strongest: Scratch[Floats]  # (modes,): the most that any one path believes in each
    owner: Scratch[Ints]  # (modes,): that path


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


@inlined
def _weigh_modes(state: Modal) -> None:
    """Work out each mode's chance with and without a change, and the path that believes in it most."""
    beam = state.estimator
    for mode in range(state.owner.size):
        state.if_stayed[mode] = 0.0
        state.if_changed[mode] = 0.0
        state.strongest[mode] = 0.0
    for path in range(PATHS):
        present = mode_of(beam, path)
        recalled = beam.weight[path] * recall_chance(beam, path)
        for mode in range(state.owner.size):
            belief = 0.0
            if mode == present:
                state.if_stayed[mode] += beam.weight[path]
                belief = beam.weight[path] * (1.0 - beam.leaving)
            elif beam.used[path, mode] > 0.0:
                state.if_changed[mode] += recalled
                belief = recalled * beam.leaving
            if belief > state.strongest[mode]:
                state.strongest[mode] = belief
                state.owner[mode] = path


@inlined
def _mix(state: Modal, out: Issued, row: int, j: int, horizon: int) -> None:
    """Weigh the modes' forecasts at one horizon, and add a broad component for new modes and outliers."""
    beam = state.estimator
    modes = state.owner.size
    variance, dof = noise(beam)
    to_gaussian = widening(max(dof, LEAST_DOF))
    changed = min(1.0 - (1.0 - beam.leaving) ** horizon, MOST_CHANGE)
    total = mean_sum = scale_sum = 0.0
    for mode in range(modes):
        is_known = state.strongest[mode] > 0.0
        weight = (1.0 - changed) * state.if_stayed[mode] + changed * state.if_changed[mode]
        mean = out.mean[row, j, mode] if is_known else 0.0
        scale = to_gaussian * (out.scale[row, j, mode] if is_known else 1.0)
        issue(out, row, j, mode, weight, mean, scale, np.inf)
        total += weight
        mean_sum += weight * mean
        scale_sum += weight * scale
    strange = beam.outliers[0] + NOVELTY * changed
    broad = math.sqrt((scale_sum / total) ** 2 + broad_variance(beam, variance))
    issue(out, row, j, modes, strange * total / (1.0 - strange), mean_sum / total, broad, np.inf)
    normaliser = (1.0 - strange) / total
    for component in range(modes + 1):
        finish(state.lags.design.transform, out, row, j, component, out.weight[row, j, component] * normaliser)


@implements(predict, Modal)
def _predict(state: Modal, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """A component for each mode, from the path that believes in it most, and a broad one for all else."""
    beam = state.estimator
    dof = noise(beam)[1]
    _weigh_modes(state)
    for mode in range(state.owner.size):
        if state.strongest[mode] > 0.0:
            path = state.owner[mode]
            posterior = posterior_of(beam, path, mode)
            solve(posterior, state.theta)
            estimator = _Mode(state.theta, posterior, mode_variance(beam, path, mode), dof)
            forecast_component(state.lags, estimator, history, now, ahead, horizons, out, row, mode)
    for j in range(horizons.size):
        _mix(state, out, row, j, horizons[j])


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
        state = Modal(
            lags=new_lags(context, target, terms, model.transform),
            estimator=beam,
            theta=np.zeros(len(terms)),
            if_stayed=np.zeros(self.modes),
            if_changed=np.zeros(self.modes),
            strongest=np.zeros(self.modes),
            owner=np.zeros(self.modes, np.int64),
        )
        diagnostics = [f"weight/mode {mode + 1}" for mode in range(self.modes)]
        return RegressionForecaster(state, context, target, terms, terms, diagnostics, self.modes + 1)

"""Exponomial prediction on a sliding window."""

import cmath
import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers, one_or_many
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import Issued, diagnose, issue, learn, least_scale, predict
from simkit.interfaces.roles import ForecasterSettings, Range
from simkit.methods.exponomial import blup, design, learn_window
from simkit.methods.regression import Regression, clear, diffuse, noise_variance, solve

FAR = 1e3  # ranges from the data, past which an extrapolation says nothing
FEWEST_DOF = 3.0  # so that a forecast has a variance


class Curve(NamedTuple):
    signal: int
    correlation: float
    rows: Setting[Floats]  # (window + longest horizon, coefficients), oldest first
    values: Floats  # (window,)
    posterior: Regression
    row: Scratch[Floats]
    last: Ints  # (1,): the newest value's place in the window, or -1
    seen: Floats  # the lowest, highest and newest value


LOWEST, HIGHEST, NEWEST = range(3)  # of the values seen


@implements(learn, Curve)
def _learn(state: Curve, history: History, now: int) -> None:
    for i in range(state.values.size):
        state.values[i] = read(history, now + 1 - state.values.size + i, state.signal)
    for tick in range(history.changed[0], now + 1):
        value = read(history, tick, state.signal)
        if not np.isnan(value):
            state.seen[LOWEST] = min(state.seen[LOWEST], value)
            state.seen[HIGHEST] = max(state.seen[HIGHEST], value)
            state.seen[NEWEST] = read(history, newest(history, now, state.signal, 1), state.signal)
    clear(state.posterior)
    state.last[0] = learn_window(state.posterior, state.rows, state.values, state.correlation, state.row)


@implements(predict, Curve)
def _predict(state: Curve, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """Extrapolate the curve, with what is left of the last error, or hold the last value if that goes far out."""
    low = state.seen[LOWEST]
    high = state.seen[HIGHEST]
    last = state.last[0] % state.values.size
    dof = state.posterior.dof[0]
    for j in range(horizons.size):
        target = state.values.size - 1 + horizons[j]
        carried = math.pow(state.correlation, 1.0 * (target - last))
        for k in range(state.row.size):
            state.row[k] = state.rows[target, k] - carried * state.rows[last, k]
        mean, variance = blup(state.posterior, state.row, carried * state.values[last], 1.0 - carried * carried)
        scale = math.sqrt(variance * noise_variance(state.posterior))
        is_plausible = dof > 0.0 and abs(mean - state.seen[NEWEST]) + scale <= FAR * (high - low)
        if not is_plausible:
            mean = state.seen[NEWEST]
            scale = high - low if high >= low else 1.0
        issue(out, row, j, 0, 1.0, mean, max(scale, least_scale(low, high)), max(dof, FEWEST_DOF))


@implements(diagnose, Curve)
def _diagnose(state: Curve, diagnostics: Floats) -> None:
    solve(state.posterior, diagnostics)


class Exponomial(ForecasterSettings):
    """Fits exponentials, polynomials and waves to a sliding window, and extrapolates. It ignores the inputs."""

    bases: Numbers = Field(min_length=1, max_length=20)
    """Each gives a term base^age, so a base above 1 decays. 1 is a constant; repeat it for a slope."""
    window: int = Field(ge=2, le=limits.LAG)
    """How many ticks are fitted."""
    periods: Annotated[list[Annotated[float, Field(ge=2)]], one_or_many(float)] = Field([], max_length=20)
    """Each gives a sine and a cosine with this period, in ticks."""
    correlation: float = Field(0.0, gt=-1, lt=1)
    """Between one error and the next."""

    def knobs(self) -> dict[str, Range]:
        return {"window": (max(self.window // 4, 3), min(4 * self.window, limits.LAG)), "correlation": (0.0, 0.95)}

    def build(self, context: Context, target: str) -> Forecaster:
        if any(not base or abs(math.log10(abs(base))) * self.window > 100 for base in self.bases):
            raise InputError("has a base whose power over the window passes 1e±100; choose one nearer 1.", "bases")
        bases = [*self.bases, *(cmath.rect(1, 2 * math.pi / period) for period in self.periods)]
        rows = design(bases, np.arange(self.window, -limits.HORIZON, -1))
        if (n := rows.shape[1]) >= self.window:
            raise InputError(f"is {self.window}; {n} coefficients and the noise need at least {n + 1}.", "window")
        state = Curve(
            signal=context.signals.index(target),
            correlation=float(self.correlation),
            rows=rows,
            values=np.full(self.window, np.nan),
            posterior=diffuse(n),
            row=np.zeros(n),
            last=np.full(1, -1),
            seen=np.array([np.inf, -np.inf, 0.0]),
        )
        return Forecaster(state, [f"parameter/coefficient{k + 1}" for k in range(n)], memory=self.window)

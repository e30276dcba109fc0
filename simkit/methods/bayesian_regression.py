"""The factorised regression as a class, for use on plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import UNROLLED, kernel
from simkit.methods.forgetting import blend, forget
from simkit.methods.regression import Regression, diffuse, measurement_update, noise_variance, project, solve


@kernel
def _learn_rows(posterior: Regression, rows: Floats, targets: Floats, factors: Floats, noise_factor: float) -> None:
    """Forget with a flat alternative, then update, for each complete row in turn."""
    for t in range(targets.size):
        total = targets[t]
        for k in range(posterior.work.size):
            total += rows[t, k]
        if np.isfinite(total):
            forget(posterior, factors, noise_factor)
            measurement_update(posterior, rows[t], targets[t], 1.0)


class BayesianRegression:
    """Recursive regression of y on n regressors, with partial forgetting.

    `forgetting` is one factor, or one for each regressor with the most forgotten last. `prior` and `alternative`
    come from `regression.informed`; by default they are diffuse and flat. Give `variance` if the noise's is known.
    """

    def __init__(
        self,
        n: int,
        forgetting: ArrayLike = 1.0,
        noise_forgetting: float | None = None,
        prior: Regression | None = None,
        alternative: Regression | None = None,
        variance: float | None = None,
    ) -> None:
        self.posterior = diffuse(n) if prior is None else Regression(*(part.copy() for part in prior))
        self.factors = np.broadcast_to(np.asarray(forgetting, dtype=float), n).copy()
        if not np.all((self.factors > 0) & (self.factors <= 1)):
            raise ValueError("forgetting factors must be in (0, 1]")
        self.noise_factor = float(self.factors.max() if noise_forgetting is None else noise_forgetting)
        self.alternative = alternative
        self.variance = variance

    def forget(self) -> None:
        """One time update, without data."""
        forget(self.posterior, self.factors, self.noise_factor)
        if self.alternative is not None:
            blend(self.posterior, self.alternative, self.factors, self.noise_factor)

    def learn(self, rows: ArrayLike, targets: ArrayLike) -> "BayesianRegression":
        """A time update and a data update for each of the rows (m, n) that has no NaN."""
        y = np.atleast_1d(np.asarray(targets, dtype=float))
        x = np.asarray(rows, dtype=float).reshape(y.size, self.factors.size)
        if self.alternative is None:
            x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
            block = Block(self.posterior, self.factors.size * (self.factors.size <= UNROLLED))
            block.call(_learn_rows, x, y, self.factors, float(self.noise_factor))
            self.posterior = block.state
        else:
            complete = np.isfinite(x).all(axis=1) & np.isfinite(y)
            for row, target in zip(x[complete], y[complete]):
                self.forget()
                measurement_update(self.posterior, row, target, 1.0)
        return self

    def predict(self, row: ArrayLike) -> tuple[float, float, float]:
        """The mean, scale and degrees of freedom of the Student t that predicts y."""
        with np.errstate(divide="ignore"):
            mean, leverage = project(self.posterior, np.asarray(row, dtype=float).reshape(self.factors.size))
        variance, dof = (
            (self.variance, np.inf) if self.variance else (noise_variance(self.posterior), self.posterior.dof[0])
        )
        return float(mean), float(np.sqrt(variance * (1 + leverage))) if dof else np.inf, float(dof)

    @property
    def mean(self) -> Floats:
        """The posterior mean of the weights."""
        theta = np.zeros(self.factors.size)
        solve(self.posterior, theta)
        return theta

    @property
    def information(self) -> Floats:
        """The weights' information matrix, in units of 1/σ²."""
        rows = self.posterior.factor + np.eye(self.factors.size)
        return rows.T @ (self.posterior.precision[:, None] * rows)

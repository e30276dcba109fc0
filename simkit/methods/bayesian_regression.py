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
        total = targets[t]  # a missing value anywhere makes the sum NaN
        for k in range(posterior.work.size):
            total += rows[t, k]
        if np.isfinite(total):
            forget(posterior, factors, noise_factor)
            measurement_update(posterior, rows[t], targets[t], 1.0)


class BayesianRegression:
    """Recursive regression of y on n regressors, with partial forgetting.

    Parameters
    ----------
    n : int
        The number of regressors.
    forgetting : float or array of shape (n,)
        One forgetting factor in (0, 1], or one for each regressor, with the most forgotten last.
    noise_forgetting : float, optional
        The forgetting factor of the noise variance. By default it is the largest of the others.
    prior : Regression, optional
        What is known at the start, from `simkit.methods.regression.informed`. By default nothing is.
    alternative : Regression, optional
        What forgetting tends towards. By default that is a flat distribution.
    variance : float, optional
        The noise variance, in the squared unit of y, if it is known.

    Examples
    --------
    >>> regression = simkit.BayesianRegression(2, forgetting=0.99)
    >>> regression.learn([[0, 1], [1, 1], [2, 1]], [1, 3, 5]).mean.round(6)
    array([2., 1.])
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
        if prior is None:
            self.posterior = diffuse(n)
        else:
            self.posterior = Regression(*(array.copy() for array in prior))
        self.factors = np.broadcast_to(np.asarray(forgetting, dtype=float), n).copy()
        if not np.all((self.factors > 0) & (self.factors <= 1)):
            raise ValueError("forgetting factors must be in (0, 1]")
        self.noise_factor = float(self.factors.max() if noise_forgetting is None else noise_forgetting)
        self.alternative = alternative
        self.variance = variance

    def forget(self) -> None:
        """Make one time update, without data."""
        forget(self.posterior, self.factors, self.noise_factor)
        if self.alternative is not None:
            blend(self.posterior, self.alternative, self.factors, self.noise_factor)

    def learn(self, rows: ArrayLike, targets: ArrayLike) -> "BayesianRegression":
        """Make a time update and a measurement update for each row that has no NaN.

        Parameters
        ----------
        rows : array of shape (m, n) or (n,)
            The regressors, oldest first.
        targets : array of shape (m,), or float
            The value of y for each row.

        Returns
        -------
        BayesianRegression
            This regression, so that calls can be chained.
        """
        count = self.factors.size
        y = np.ascontiguousarray(targets, dtype=float)
        x = np.ascontiguousarray(rows, dtype=float).reshape(y.size, count)
        if self.alternative is None:
            block = Block(self.posterior, unrolled=count if count <= UNROLLED else 0)
            block.call(_learn_rows, x, y, self.factors, float(self.noise_factor))
            self.posterior = block.state
        else:
            is_complete = np.isfinite(x).all(axis=1) & np.isfinite(y)
            for row, target in zip(x[is_complete], y[is_complete]):
                self.forget()
                measurement_update(self.posterior, row, target, 1.0)
        return self

    def predict(self, row: ArrayLike) -> tuple[float, float, float]:
        """Return the predictive distribution of y, which is a Student t.

        Parameters
        ----------
        row : array of shape (n,)
            The regressors.

        Returns
        -------
        mean, scale, dof : float
            The scale is infinite until there are more rows than regressors.
        """
        regressors = np.asarray(row, dtype=float).reshape(self.factors.size)
        with np.errstate(divide="ignore"):
            mean, leverage = project(self.posterior, regressors)
        if self.variance:
            variance = self.variance
            dof = np.inf
        else:
            variance = noise_variance(self.posterior)
            dof = float(self.posterior.dof[0])
        scale = float(np.sqrt(variance * (1 + leverage))) if dof else np.inf
        return float(mean), scale, dof

    @property
    def mean(self) -> Floats:
        """The posterior mean of the weights, of shape (n,)."""
        theta = np.zeros(self.factors.size)
        solve(self.posterior, theta)
        return theta

    @property
    def information(self) -> Floats:
        """The weights' information matrix, of shape (n, n), in units of 1/σ²."""
        rows = self.posterior.factor + np.eye(self.factors.size)
        return rows.T @ (self.posterior.precision[:, None] * rows)

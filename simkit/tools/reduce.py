"""Model reduction by q-COVER, for python-control systems and for files."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.files import FORMAT, versions
from simkit.methods.cover import Covers, cover_from_moments, fitted_model, output_covariances
from simkit.methods.gramians import UnusableModel, balanced_realisation, h2_errors, truncated
from simkit.methods.linear import LinearModel, from_control, markov_parameters, root, to_control
from simkit.reports.summaries import H2Errors, H2ErrorsAtOrder, ReductionSummary
from simkit.tools.destination import Out, destination
from simkit.tools.result import SummaryResult

if TYPE_CHECKING:
    import control
    import pandas as pd

    from simkit.reports.page import Page

LARGEST_Q = 100
CHARTED_Q = 10
SPARE_LAGS = 10  # of the long autoregression, beyond twice q
ROWS_PER_WEIGHT = 20  # that it should have
NEARLY_AS_GOOD = 1.1  # times balanced truncation's error, within which the cover serves for the whole response
NEGLIGIBLE_ERROR = 1e-6


@contextmanager
def _explained(subject: str, q: object) -> Iterator[None]:
    if not isinstance(q, Integral) or not 1 <= int(q) <= LARGEST_Q:
        raise InputError(f"q is {q!r}; it must be a whole number from 1 to {LARGEST_Q}.")
    try:
        yield
    except UnusableModel as error:
        raise InputError(f"{subject} {error}.") from None


def _shaping(intensity: ArrayLike | None, inputs: int) -> Floats:
    """Return a square root of the intensity of the white noise at the inputs."""
    W = np.asarray(1.0 if intensity is None else intensity, dtype=float)
    if W.shape in ((), (inputs,)):
        W = W * np.eye(inputs)
    is_symmetric = W.shape == (inputs, inputs) and np.allclose(W, W.T)
    if not is_symmetric or np.linalg.eigvalsh(W).min() < -1e-12 * np.abs(W).max():
        raise UnusableModel(f"needs an intensity W that is {inputs}×{inputs}, symmetric and not negative")
    return root(W)


def _matrices(system: "control.LTI") -> LinearModel:
    import control

    if not isinstance(system, control.StateSpace | control.TransferFunction):
        raise InputError("The system must be a python-control StateSpace or TransferFunction.")
    matrices = from_control(system)
    if system.dt is None and matrices.A.size:
        raise InputError("The system has dt=None, which may be continuous or discrete; give it dt=0, or its period.")
    return matrices


def q_cover(system: "control.LTI", q: int, intensity: ArrayLike | None = None) -> "control.StateSpace":
    """Reduce a stable linear system to its q-Markov covariance equivalent realisation.

    Parameters
    ----------
    system : control.StateSpace or control.TransferFunction
        In continuous or discrete time.
    q : int
        How many Markov parameters to match. One more output covariance is matched too.
    intensity : array of shape (inputs, inputs), optional
        That of the white noise at the inputs, or its covariance in discrete time. By default, the identity.

    Returns
    -------
    control.StateSpace
        The cover, with the system's signal names and time base.

    Examples
    --------
    >>> import control
    >>> system = control.ss(np.diag([-1.0, -2.0, -5.0]), np.ones((3, 1)), np.ones((1, 3)), 0)
    >>> simkit.q_cover(system, q=2).nstates
    2
    """
    import control

    matrices = _matrices(system)
    with _explained("The system", q):
        if not matrices.A.size:
            return control.ss(*matrices.matrices, dt=system.dt)
        cover = Covers(matrices, bool(system.dt), _shaping(intensity, system.ninputs)).cover(q)
    return to_control(cover, system.dt, system.input_labels, system.output_labels)


def q_cover_from_data(
    outputs: ArrayLike,
    inputs: ArrayLike | None = None,
    *,
    q: int,
    dt: float = 1.0,
) -> "control.StateSpace":
    """Estimate a discrete q-COVER from a stationary log.

    Parameters
    ----------
    outputs : array of shape (ticks,) or (ticks, outputs)
        NaN is a missing value.
    inputs : array of shape (ticks,) or (ticks, inputs), optional
        They need not be white.
    q : int
        How many Markov parameters to match.
    dt : float
        The sample time, in seconds.

    Returns
    -------
    control.StateSpace
        Its inputs are the log's, and then a unit white noise for each output.

    Examples
    --------
    >>> u = np.random.default_rng(0).normal(size=2000)
    >>> y = np.convolve(u, 0.8 ** np.arange(40))[:2000]
    >>> cover = simkit.q_cover_from_data(y, u, q=1)
    >>> round(float(cover.D[0, 0]), 3)
    1.0
    """
    y = np.asarray(outputs, dtype=float)
    ticks = len(y)
    y = y.reshape(ticks, -1)
    u = np.empty((ticks, 0)) if inputs is None else np.asarray(inputs, dtype=float).reshape(ticks, -1)
    with _explained("The log", q):
        affordable_lags = ticks // (ROWS_PER_WEIGHT * (y.shape[1] + u.shape[1]))
        model = fitted_model(y, u, order=max(q, min(2 * q + SPARE_LAGS, affordable_lags)))
        Covers(model, discrete=True)  # refuses a log that is not stationary
        cover = cover_from_moments(markov_parameters(model, q + 1), output_covariances(model, q + 1))
        return to_control(cover, dt)


class Reduction(SummaryResult):
    """What `reduce` found. Its folder also holds the cover and the balanced truncation.

    Examples
    --------
    >>> import control
    >>> system = control.ss(np.diag([-1.0, -2.0, -5.0]), np.ones((3, 1)), np.ones((1, 3)), 0)
    >>> reduction = simkit.reduce(system, q=2)
    >>> reduction["mismatch"] < 1e-9
    True
    """

    summary: ReductionSummary

    def __init__(self, summary: ReductionSummary, models: list[LinearModel], shaping: Floats) -> None:
        super().__init__(summary)
        self._models = models
        self._shaping = shaping

    def table(self) -> "pd.DataFrame":
        """Return the order and the relative H2 error of each cover, beside balanced truncation's."""
        from simkit.tools.tables import Table

        return Table(Table(self.summary["h2_by_order"]).set_index("q"))

    def page(self) -> "Page":
        from simkit.reports.reduction_report import reduction_page

        return reduction_page(self.summary, self._models, self._shaping)

    def write_files(self, folder: Path) -> None:
        from scipy import io

        super().write_files(folder)
        for name, system in zip(("reduced", "balanced"), self._models[1:]):
            A, B, C, D = system.matrices
            dt = self.summary["dt"]
            W = self._shaping @ self._shaping.T
            np.savez(folder / f"{name}.npz", A=A, B=B, C=C, D=D, dt=dt, W=W)
            io.savemat(folder / f"{name}.mat", {"A": A, "B": B, "C": C, "D": D, "dt": dt, "W": W})


class _FullModel(NamedTuple):
    """A model to reduce, and where it came from."""

    system: LinearModel
    dt: float  # 0 in continuous time
    intensity: Floats | None
    path: Path | None


def _full_model(model: "str | os.PathLike[str] | control.LTI") -> _FullModel:
    from simkit.logs.models import read_model

    if isinstance(model, str | os.PathLike):
        return _FullModel(*read_model(Path(model)), path=Path(model))
    system = _matrices(model)
    if not system.A.size:
        raise InputError("The system is a static gain, so it has no states to remove.")
    if len(system.A) > limits.MODEL_STATES:
        raise InputError(f"The system passes the limit of {limits.MODEL_STATES:,} states; truncate it first.")
    return _FullModel(system, dt=float(model.dt), intensity=None, path=None)


def _errors_by_order(covers: Covers, balanced: LinearModel, q: int, discrete: bool) -> list[H2ErrorsAtOrder]:
    """The relative H2 error of each cover that exists, beside that of a balanced truncation of the same order."""
    attempts = {count: covers.works(count) for count in sorted({*range(1, CHARTED_Q + 1), q})}
    found = {count: cover for count, cover in attempts.items() if cover is not None}
    truncations = [truncated(balanced, len(cover.A)) for cover in found.values()]
    errors = h2_errors(covers.system, [*found.values(), *truncations], discrete)
    return [
        H2ErrorsAtOrder(q=count, order=len(cover.A), q_cover=error, balanced_truncation=rival)
        for (count, cover), error, rival in zip(found.items(), errors, errors[len(found) :])
    ]


def reduce(
    model: "str | os.PathLike[str] | control.LTI",
    q: int,
    out: Out = None,
    overwrite: bool = False,
) -> Reduction:
    """Reduce a linear model to its q-COVER, beside balanced truncation.

    Parameters
    ----------
    model : path, control.StateSpace or control.TransferFunction
        A file holds the matrices A, B and C.
    q : int
        How many Markov parameters to match.
    out : path, optional
        The folder for the reduced models and the report. Nothing is written without it.
    overwrite : bool
        Whether to replace an earlier result in that folder.

    Returns
    -------
    Reduction
        A summary, with the errors of both reduced models.

    Examples
    --------
    >>> import control
    >>> system = control.ss(np.diag([-1.0, -2.0, -5.0]), np.ones((3, 1)), np.ones((1, 3)), 0)
    >>> simkit.reduce(system, q=2)["order"]
    2
    """
    system, dt, intensity, path = _full_model(model)
    sources = [path] if path else []
    folder = destination(out, f"{path.stem if path else 'system'}-q{q}", overwrite, sources)
    with _explained(f"{path}: the model" if path else "The system", q):
        covers = Covers(system, bool(dt), _shaping(intensity, system.B.shape[1]))
        cover = covers.cover(q)
    markov, covariance = covers.mismatch(cover, q)
    mismatch = float(max(markov.max(), covariance.max()))
    balanced, _ = balanced_realisation(covers.system, bool(dt))
    rows = _errors_by_order(covers, balanced, q, bool(dt))
    chosen = next(row for row in rows if row["q"] == q)
    summary: ReductionSummary = {
        "format": FORMAT,
        "kind": "reduce",
        "name": f"{path.name if path else 'The system'} at q = {q}",
        "q": int(q),
        "dt": dt,
        "states": len(system.A),
        "order": len(cover.A),
        "mismatch": mismatch,
        "markov_mismatch": markov.tolist(),
        "covariance_mismatch": covariance.tolist(),
        "h2_error": H2Errors(q_cover=chosen["q_cover"], balanced_truncation=chosen["balanced_truncation"]),
        "h2_by_order": rows,
        "advice": [_advice(chosen)],
        "verdict": f"{len(cover.A)} of {len(system.A)} states match {q} Markov parameter(s) "
        f"and {q + 1} covariances, to {mismatch:.0e}.",
        "data_hash": hashlib.sha256(path.read_bytes()).hexdigest() if path else None,
        "versions": versions(),
        "rerun": shlex.join(["simkit", "reduce", str(path or "MODEL"), "--q", str(q)]),
    }
    models = [covers.system, cover, truncated(balanced, len(cover.A))]
    return Reduction(summary, models, covers.shaping).saved(folder, overwrite, sources)


def _advice(row: H2Errors) -> str:
    cover_error = row["q_cover"]
    truncation_error = row["balanced_truncation"]
    remark = ", which is worse than no model" if cover_error > 1 else ""
    errors = f"Its relative H2 error is {cover_error:.3g}{remark}; balanced truncation's is {truncation_error:.3g}."
    if cover_error <= NEARLY_AS_GOOD * truncation_error + NEGLIGIBLE_ERROR:
        return f"{errors} The cover serves for the whole response too."
    return f"{errors} Use the cover to keep the variance and the first response, and truncation to fit the whole."

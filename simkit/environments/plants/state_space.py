"""A plant given by its matrices, in continuous or discrete time."""

from collections.abc import Mapping
from typing import Annotated, Literal, NotRequired, TypedDict

import numpy as np
from pydantic import BeforeValidator, model_validator

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Matrix, Numbers, as_rows, one_or_many
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import Schedule, Varying
from simkit.methods.linear import from_control, root, sampled, transposed

VaryingMatrix = Annotated[
    list[list[Varying]],
    BeforeValidator(
        lambda given: as_rows(given, limits.STATES),
        json_schema_input_type=Varying | list[Varying] | list[list[Varying]],
    ),
]
Names = Annotated[list[str], one_or_many(str)]
CORRELATION_ROUNDING = 1e-8  # by which a covariance that was computed may fail to be one
_MATRICES = ("A", "B", "C", "D", "process_noise", "measurement_noise")


def sources(covariance: Floats) -> Floats:
    """A factor of the covariance, without columns that are always zero."""
    factor = root(covariance)
    return factor if factor.ndim == 3 else factor[:, factor.any(axis=0)]


def _shaped(matrix: Floats, rows: int, columns: int | None, key: str) -> Floats:
    if matrix.shape[-2] == 1 < rows and columns in (None, 1):  # a flat list is a column where only that fits
        matrix = transposed(matrix)
    if matrix.shape[-2] != rows or columns not in (None, matrix.shape[-1]):
        wanted = f"{rows} rows" if columns is None else f"to be {rows}×{columns}"
        raise InputError(f"is {matrix.shape[-2]}×{matrix.shape[-1]}; it needs {wanted}.", key)
    return matrix


def _covariance(matrix: Floats, n: int, key: str) -> Floats:
    if matrix.shape[-2] == 1 and matrix.shape[-1] in (1, n):
        matrix = matrix * np.eye(n)
    matrix = _shaped(matrix, n, n, key)
    deviations = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))[..., None]
    deviations[deviations == 0] = deviations.max() or 1.0
    correlation = matrix / deviations / transposed(deviations)  # so that a signal in small units is checked too
    is_symmetric = np.abs(correlation - transposed(correlation)).max() <= CORRELATION_ROUNDING
    if not is_symmetric or np.linalg.eigvalsh(correlation).min() < -CORRELATION_ROUNDING:
        raise InputError("is not a covariance; it must be symmetric, with no negative variance in any direction.", key)
    return matrix


class StateSpace(LinearSettings):
    """dx/dt or x⁺ = A x + B u + w, and y = C x + D u + v. Any entry may be a schedule. In Python, `system` may
    give a python-control system instead of `time` and the matrices."""

    time: Literal["continuous", "discrete"]
    """A continuous plant is discretised exactly, its noise included, with inputs held over each tick."""
    A: VaryingMatrix
    """n×n."""
    B: VaryingMatrix | None = None
    """n×m. Leave it out if there are no inputs."""
    C: VaryingMatrix
    """p×n."""
    D: VaryingMatrix | None = None
    """p×m."""
    process_noise: VaryingMatrix = [[0.0]]
    """The intensity of w in continuous time, or its covariance in discrete time: n×n, a diagonal, or one number."""
    measurement_noise: VaryingMatrix = [[0.0]]
    """The covariance of one sample of v: p×p, a diagonal, or one number."""
    initial_mean: Numbers | None = None
    """Of the state at tick 0."""
    initial_covariance: Matrix | None = None
    """Of the state at tick 0."""
    outputs: Names | None = None
    """Their names: by default y, or y1, y2, …."""
    inputs: Names | None = None
    """Their names: by default u, or u1, u2, …."""

    needs = {"noise": "measurement_noise", "process_shape": "process_noise"}

    @model_validator(mode="before")
    @classmethod
    def _unpack_system(cls, given: object) -> object:
        if isinstance(given, Mapping) and "system" in given:
            given = {**settings_of(given["system"]), **{key: given[key] for key in given if key != "system"}}
        return given

    def _input_count(self) -> int:
        if self.B is None:
            return 0
        is_one_column_written_flat = len(self.B) == 1 and len(self.A) > 1
        return 1 if is_one_column_written_flat else len(self.B[0])

    def _names(self, key: str, letter: str, count: int) -> tuple[str, ...]:
        names = getattr(self, key) or default_names(letter, count)
        if len(names) != count:
            raise InputError(f"has {len(names)} names, and the matrices have {count}; give one each.", key)
        return tuple(names)

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self._names("outputs", "y", len(self.C)), self._names("inputs", "u", self._input_count())

    def state_names(self) -> tuple[str, ...]:
        """x, or x1, x2, …. Where a signal has one of those names, each has `state_` before it."""
        names = [f"x{number}" for number in range(1, len(self.A) + 1)] if len(self.A) > 1 else ["x"]
        outputs, inputs = self.signals()
        prefix = "state_" if set(names) & {*outputs, *inputs} else ""
        return tuple(prefix + name for name in names)

    def numbers(self) -> Mapping[str, float | Schedule]:
        return {
            f"{key}[{i},{j}]": entry
            for key in _MATRICES
            for i, row in enumerate(getattr(self, key) or [], 1)
            for j, entry in enumerate(row, 1)
            if not isinstance(entry, float)
        }

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        states = len(self.A)
        outputs = len(self.C)
        A = _shaped(fill(self.A), states, states, "A")
        C = _shaped(fill(self.C), outputs, states, "C")
        B = _shaped(fill(self.B), states, None, "B") if self.B else np.zeros((states, 0))
        inputs = B.shape[-1]
        D = _shaped(fill(self.D), outputs, inputs, "D") if self.D else np.zeros((outputs, inputs))
        Q = _covariance(fill(self.process_noise), states, "process_noise")
        R = _covariance(fill(self.measurement_noise), outputs, "measurement_noise")
        rates = (A, B) if self.time == "continuous" else None
        if rates:
            A, B, Q = sampled(A, B, Q, dt)
        G = sources(Q) if np.isfinite(Q).all() else Q  # an overflow is left for the simulator to report
        return Matrices(A, B, C, D, G=G, L=sources(R), rates=rates)

    def initial_distribution(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        if self.initial_mean is not None:
            mean = _shaped(np.array([self.initial_mean]), mean.size, 1, "initial_mean")[:, 0]
        if self.initial_covariance is not None:
            covariance = _covariance(np.array(self.initial_covariance), mean.size, "initial_covariance")
        return mean, covariance


def default_names(letter: str, count: int) -> list[str]:
    """`y` for one signal, and `y1`, `y2`, … for several."""
    return [letter] if count == 1 else [f"{letter}{number}" for number in range(1, count + 1)]


class SystemSettings(TypedDict):
    """The keys of a `state_space` plant that a python-control system gives."""

    time: Literal["continuous", "discrete"]
    A: Floats
    B: Floats
    C: Floats
    D: Floats
    outputs: NotRequired[list[str]]
    inputs: NotRequired[list[str]]
    sample_time: NotRequired[float]


def _are_users_names(labels: list[str]) -> bool:
    """Whether they are not python-control's defaults, such as `y[0]`."""
    return not any("[" in label for label in labels)


def settings_of(system: object) -> SystemSettings:
    import control

    if isinstance(system, control.FrequencyResponseData):
        raise InputError(
            "is a frequency response (`frd`), which cannot be simulated; fit a transfer function to it, and give that.",
            "system",
        )
    if not isinstance(system, control.LTI):
        raise InputError("must be a python-control system; in a file, give A, B and C instead.", "system")
    if system.dt is None:
        raise InputError("has dt=None, which may be continuous or discrete; give it dt=0, or its period.", "system")
    A, B, C, D = from_control(system).matrices
    settings = SystemSettings(time="discrete" if system.dt else "continuous", A=A, B=B, C=C, D=D)
    if _are_users_names(system.output_labels):
        settings["outputs"] = system.output_labels
    if _are_users_names(system.input_labels):
        settings["inputs"] = system.input_labels
    if system.dt and system.dt is not True:  # True stands for a discrete system whose period is not stated
        settings["sample_time"] = system.dt
    return settings

"""Linear models in files."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.documents import read_document
from simkit.core.config.errors import FileError
from simkit.core.config.settings import Matrix, Settings
from simkit.core.config.times import Time, seconds
from simkit.logs.formats import ARRAYS, read_arrays
from simkit.methods.linear import LinearModel


class ModelFile(Settings):
    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix | None = None
    W: Matrix | None = None
    time: Literal["continuous", "discrete"] | None = None
    dt: Time | None = None
    type: Literal["state_space"] = "state_space"


def _variables(path: Path) -> dict[str, Any]:
    """By name in lower case. Where two differ only by case, as W and a vector w of frequencies may, upper case wins."""
    if path.suffix.lower() in ARRAYS:
        found = read_arrays(path)
        if len(models := [name for name in found if name.endswith(".A")]) > 1 and "A" not in found:
            raise FileError(f"{path}: it holds {' and '.join(models)}; save one model in a file.")
        inner = models[0].removesuffix("A") if models and "A" not in found else ""
        found = {name.removeprefix(inner): value for name, value in found.items()}
        return {name.lower(): found[name] for name in sorted(found, reverse=True) if name != "w"}
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise FileError(f"{path}: a model must be a .mat, .npz or .yaml file that holds A, B and C.")
    document = read_document(path)
    with document.located():
        model = ModelFile.model_validate(
            {key.upper() if key in list("abcdw") else key: value for key, value in document.content.items()}
        )
    return {name.lower(): seconds(value, 1.0) if name == "dt" else value for name, value in model if value is not None}


def _matrix(path: Path, variables: dict[str, Any], name: str, rows: int | None, columns: int | None) -> Floats:
    if name.lower() not in variables:
        raise FileError(f"{path}: it has no {name}; save the matrices A, B and C, and not a system object.")
    value = variables[name.lower()]
    if max(np.shape(value), default=1) > limits.MODEL_STATES:
        raise FileError(f"{path}: {name} passes the limit of {limits.MODEL_STATES:,} states; truncate the model first.")
    matrix = np.atleast_2d(value.toarray() if sparse.issparse(value) else value)
    if (
        matrix.dtype.kind not in "biuf"
        or matrix.ndim != 2
        or not matrix.size
        or not np.abs(matrix := matrix.astype(float)).max() < 1e100
    ):
        raise FileError(f"{path}: {name} must be a matrix of real, finite numbers.")
    if matrix.shape == (1, rows) and columns in (None, 1):
        matrix = matrix.T
    if name == "D" and matrix.size == 1 and not matrix.any():
        matrix = np.zeros((rows or 1, columns or 1))
    if matrix.shape != (rows or len(matrix), columns or matrix.shape[1]):
        raise FileError(
            f"{path}: {name} is {len(matrix)}×{matrix.shape[1]}; it must be {rows or 'p'}×{columns or 'm'}."
        )
    return matrix


def _period(path: Path, variables: dict[str, Any]) -> float:
    """From `dt` or `Ts`, and `time`. It is 0 in continuous time, and 1 for a discrete model that states none."""
    periods = [abs(_matrix(path, variables, name, 1, 1).item()) for name in ("dt", "Ts") if name.lower() in variables]
    time = str(np.squeeze(variables.get("time", "")))
    if time == "continuous":
        return 0.0
    if periods and periods[0]:
        return periods[0]
    return 1.0 if time == "discrete" else 0.0


def read_model(path: Path) -> tuple[LinearModel, float, Floats | None]:
    """The model, its period (0 in continuous time), and the inputs' intensity W if the file has one."""
    variables = _variables(path)
    states = len(_matrix(path, variables, "A", None, None))
    A = _matrix(path, variables, "A", states, states)
    B = _matrix(path, variables, "B", states, None)
    C = _matrix(path, variables, "C", None, states)
    outputs = len(C)
    inputs = B.shape[1]
    has_D = np.size(variables.get("d", [])) or sparse.issparse(variables.get("d"))
    D = _matrix(path, variables, "D", outputs, inputs) if has_D else np.zeros((outputs, inputs))
    if "e" in variables and not np.array_equal(_matrix(path, variables, "E", states, states), np.eye(states)):
        raise FileError(f"{path}: it has a mass matrix E; save E⁻¹A and E⁻¹B as A and B instead.")
    intensity = _matrix(path, variables, "W", inputs, inputs) if "w" in variables else None
    return LinearModel(A, B, C, D), _period(path, variables), intensity

"""Opening a file by its kind."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from simkit.core.config import limits
from simkit.core.config.documents import check_file
from simkit.core.config.errors import FileError
from simkit.core.examples import shipped
from simkit.logs.options import Reading
from simkit.logs.rows import text_table, workbook_table
from simkit.logs.table import Column, Table, TypedTable

if TYPE_CHECKING:
    from scipy import sparse

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ARRAYS = (".mat", ".npz")


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    """Each library fails in its own way on a damaged file."""
    try:
        yield
    except (FileError, KeyboardInterrupt):
        raise
    except BaseException as error:
        reason = str(error).splitlines()[0][:120] if str(error) else type(error).__name__
        raise FileError(f"{path}: it cannot be read as a {path.suffix} file ({reason}); save it again.") from error


def _refuse_unpacked(path: Path, size: float) -> None:
    if size > limits.LOG_BYTES:
        raise FileError(f"{path}: unpacked, it passes the limit of {limits.LOG_BYTES // 1024**3} GB; split or thin it.")


Variable: TypeAlias = "np.ndarray | sparse.sparray"  # of a `.mat` or `.npz` file


def read_arrays(path: Path) -> dict[str, Variable]:
    """The numeric variables of a `.mat` or `.npz` file, with the fields of any struct. Nothing is unpickled."""
    check_file(path, limits.LOG_BYTES)
    with _readable(path):
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as saved:
                _refuse_unpacked(path, sum(entry.file_size for entry in saved.zip.infolist()))
                return dict(saved)
        from scipy import io

        if io.matlab.matfile_version(str(path))[0] == 2:
            raise FileError(f"{path}: it is a MATLAB 7.3 file; save it with save(name, '-v7').")
        return dict(pair for name, value in _mat_variables(path) for pair in _fields(name, value))


def _mat_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """One at a time, since SciPy cannot describe a file that holds a MATLAB object."""
    from scipy import io

    size = 0
    with path.open("rb") as file:
        version = io.matlab.matfile_version(file)[0]
        for _, part in io.matlab.varmats_from_mat(file) if version else [("", file)]:
            try:
                described = io.whosmat(part)
            except TypeError:
                continue
            size += sum(8 * math.prod(shape) for _, shape, kind in described if kind != "sparse")
            _refuse_unpacked(path, size)
            for name, value in io.loadmat(part, spmatrix=False).items():
                if not name.startswith("__"):
                    yield name, value


def _fields(name: str, value: Variable) -> Iterator[tuple[str, Variable]]:
    """A struct's fields get dotted names. The signals of Simulink's "Structure With Time" are named by their labels."""
    fields = value.dtype.names or ()
    if {"values", "label"} <= set(fields):
        parent = name.rpartition(".")[0] or name
        for number, signal in enumerate(value.flat, 1):
            label = "".join(np.ravel(signal["label"]).astype(str))
            unlabelled = f"signal{number}" if value.size > 1 else "signal"
            yield f"{parent}.{label or unlabelled}", signal["values"]
    elif fields and value.size == 1:
        for field in fields:
            yield from _fields(f"{name}.{field}", value.flat[0][field])
    else:
        yield name, value


def _array_frame(path: Path) -> pd.DataFrame:
    """A vector is a column. A matrix's columns are numbered after its name, or are c1, c2, … if it stands alone."""
    arrays = {name: np.squeeze(value) for name, value in read_arrays(path).items() if isinstance(value, np.ndarray)}
    arrays = {name: array for name, array in arrays.items() if array.ndim in (1, 2) and array.dtype.kind != "O"}
    rows = max((max(array.shape) for array in arrays.values()), default=0)
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if array.dtype.names and len(array) == rows:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 1 and len(array) == rows:
            columns[name] = array
        elif rows in array.shape:
            prefix = name if len(arrays) > 1 else "c"
            signals = array.T if len(array) == rows else array
            columns |= {f"{prefix}{number}": signal for number, signal in enumerate(signals, 1)}
    if not columns:
        raise FileError(f"{path}: it holds no vector or matrix of numbers; save each signal as one.")
    return pd.DataFrame(columns)


def open_table(source: str | os.PathLike[str] | pd.DataFrame, wanted: Sequence[Column], reading: Reading) -> Table:
    """`wanted` are the columns that the user has asked for, which help to find a header."""
    if isinstance(source, pd.DataFrame):
        return TypedTable("the DataFrame", source, reading)
    path = Path(shipped(source, is_log=True))
    names = [name for name in wanted if isinstance(name, str) and not name.isdigit()]
    check_file(path, limits.LOG_BYTES)
    suffix = path.suffix.lower()
    if suffix in (".pkl", ".pickle", ".gz", ".zip"):
        cure = "unpack it first" if suffix in (".gz", ".zip") else "pickles can run code, so save it as CSV or Parquet"
        raise FileError(f"{path}: {suffix} files are not read; {cure}.")
    if suffix not in (*WORKBOOKS, *ARRAYS, ".parquet", ".pq"):
        return text_table(path, names, reading)
    with _readable(path):
        if suffix in WORKBOOKS:
            return workbook_table(path, names, reading)
        if suffix in ARRAYS:
            return TypedTable(str(path), _array_frame(path), reading)
        from pyarrow import parquet

        described = parquet.read_metadata(path)
        _refuse_unpacked(path, 8 * described.num_rows * described.num_columns)
        return TypedTable(str(path), pd.read_parquet(path), reading)

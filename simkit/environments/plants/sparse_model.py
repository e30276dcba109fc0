"""A linear model in compiled form: sparse equations on a point's vector. Its parameters are weights that change."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Scratch, indices, unsigned
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.linear import LinearModel, root


class Weights(NamedTuple):
    """A block of the model's matrix. One that changes has a leading axis of ticks."""

    row: int  # the first of the vector's values that it computes
    column: int  # the first that it reads
    matrix: Floats

    @property
    def changes(self) -> bool:
        return self.matrix.ndim == 3


class SparseModel(NamedTuple):
    """A matrix in compressed sparse rows. Each row computes one value of the vector from those before it."""

    first: Indices  # (the vector's length + 1,): each row's first entry
    column: Indices
    weight: Scratch[Floats]
    changing: Indices  # the entries that the parameters replace


def assemble(places: Places, blocks: list[Weights]) -> SparseModel:
    """Join the blocks. A block that changes keeps its zeros, and its entries become parameters, in order."""
    rows = []
    columns = []
    weights = []
    changes = []
    for block in blocks:
        values = block.matrix[0] if block.changes else block.matrix
        i, j = np.nonzero(np.ones(values.shape) if block.changes else values)
        rows.append(block.row + i)
        columns.append(block.column + j)
        weights.append(values[i, j])
        changes.append(np.full(i.size, block.changes))
    all_rows = np.concatenate(rows)
    order = np.argsort(all_rows, kind="stable")
    sorted_places = np.argsort(order)
    return SparseModel(
        first=indices(np.searchsorted(all_rows[order], np.arange(places.end + 1))),
        column=indices(np.concatenate(columns)[order]),
        weight=np.concatenate(weights)[order],
        changing=indices(sorted_places[np.concatenate(changes)]),
    )


def schedule_of(blocks: list[Weights], ticks: int) -> Floats:
    """The parameters, with a row for each tick."""
    columns = [block.matrix.reshape(ticks, -1) for block in blocks if block.changes]
    return np.hstack([np.empty((ticks, 0)), *columns])


def _by_argument(rows: Floats, at: Places) -> list[Floats]:
    """Split rows into their weights on the state, on the inputs, on the constant and on the noise."""
    return [np.ascontiguousarray(part) for part in np.split(rows, [at.inputs, at.one, at.noise], axis=1)]


def as_matrices(equations: SparseModel, at: Places) -> LinearModel:
    """The same plant as matrices, starting from zero."""
    rows = np.eye(at.end, at.inner)  # each value of the vector, in terms of the model's arguments
    for row in range(at.inner, at.end):
        entries = slice(equations.first[row], equations.first[row + 1])
        rows[row] = equations.weight[entries] @ rows[equations.column[entries]]
    A, B, state_offset, G = _by_argument(rows[at.following :], at)
    C, D, output_offset, L = _by_argument(rows[at.measured : at.following], at)
    noise_factor = np.vstack([G, L])
    return LinearModel(A, B, C, D, noise_factor @ noise_factor.T, state_offset[:, 0], output_offset[:, 0])


@inlined
def set_weights(model: SparseModel, parameters: Floats) -> None:
    for k in range(parameters.size):
        model.weight[model.changing[k]] = parameters[k]


@inlined
def _evaluate(model: SparseModel, vector: Floats, start: int, stop: int) -> None:
    step = unsigned(1)
    row = unsigned(start)
    entry = unsigned(model.first[row])
    while row < unsigned(stop):  # `while` keeps the compiler from unrolling loops that are only a few entries long
        total = 0.0
        end = unsigned(model.first[row + step])
        while entry != end:
            total += model.weight[entry] * vector[model.column[entry]]
            entry += step
        vector[row] = total
        row += step


@implements(h, SparseModel)
def _h(model: SparseModel, point: Point) -> None:
    set_weights(model, point.parameters)
    _evaluate(model, point.values, point.at.inner, point.at.following)


@implements(f, SparseModel)
def _f(model: SparseModel, point: Point) -> None:
    set_weights(model, point.parameters)
    _evaluate(model, point.values, point.at.inner, point.at.end)


def compiled(linear: LinearModel) -> Model:
    """A model's matrices as a block with `f` and `h`."""
    outputs, inputs = linear.D.shape
    states = len(linear.A)
    noise_factor = root(linear.noise)
    noise_factor = noise_factor[:, np.abs(noise_factor).max(axis=0) > 0]
    at = Places.of(inputs, outputs, noises=noise_factor.shape[1], states=states)
    output_rows = np.hstack([linear.C, linear.D, linear.output_offset[:, None]])
    state_rows = np.hstack([linear.A, linear.B, linear.state_offset[:, None]])
    blocks = [
        Weights(at.true, 0, output_rows),
        Weights(at.measured, 0, np.hstack([output_rows, noise_factor[states:]])),
        Weights(at.following, 0, np.hstack([state_rows, noise_factor[:states]])),
    ]
    return Model(assemble(at, blocks), at, linear.initial_mean, np.empty(0))

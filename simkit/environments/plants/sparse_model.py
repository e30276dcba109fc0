"""A linear model in compiled form: sparse equations on a point's vector. Its parameters are weights that change."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Scratch, indices, unsigned
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.linear import LinearModel, root

Weights = tuple[int, int, Floats]  # a matrix with its first row and column in the vector; a third axis is the tick


class SparseModel(NamedTuple):
    first: Indices  # (the vector's length + 1,): each row's first entry
    column: Indices
    weight: Scratch[Floats]
    changing: Indices  # the entries that the parameters replace


def assemble(places: Places, blocks: list[Weights]) -> SparseModel:
    rows, columns, weights, changing = [], [], [], []
    for row, column, block in blocks:
        values = block[0] if block.ndim == 3 else block
        i, j = np.nonzero((values != 0) | (block.ndim == 3))
        rows.append(row + i)
        columns.append(column + j)
        weights.append(values[i, j])
        changing.append(np.full(i.size, block.ndim == 3))
    order = np.argsort(np.concatenate(rows), kind="stable")
    first = np.searchsorted(np.concatenate(rows)[order], np.arange(places.end + 1))
    return SparseModel(
        indices(first),
        indices(np.concatenate(columns)[order]),
        np.concatenate(weights)[order],
        indices(np.argsort(order)[np.concatenate(changing)]),
    )


def schedule_of(blocks: list[Weights], ticks: int) -> Floats:
    return np.hstack([np.empty((ticks, 0)), *(block.reshape(ticks, -1) for *_, block in blocks if block.ndim == 3)])


def as_matrices(equations: SparseModel, at: Places) -> LinearModel:
    """The same plant as matrices, starting from zero."""
    rows = np.eye(at.end, at.inner)
    for row in range(at.inner, at.end):
        entries = slice(equations.first[row], equations.first[row + 1])
        rows[row] = equations.weight[entries] @ rows[equations.column[entries]]
    (A, B, drift, G), (C, D, offset, L) = (
        [np.ascontiguousarray(part) for part in np.split(part, [at.inputs, at.one, at.noise], axis=1)]
        for part in (rows[at.following :], rows[at.measured : at.following])
    )
    noise = np.vstack([G, L])
    return LinearModel(A, B, C, D, noise @ noise.T, drift[:, 0], offset[:, 0])


@inlined
def set_weights(model: SparseModel, parameters: Floats) -> None:
    for k in range(parameters.size):
        model.weight[model.changing[k]] = parameters[k]


@inlined
def _evaluate(model: SparseModel, vector: Floats, start: int, stop: int) -> None:
    one, row = unsigned(1), unsigned(start)
    entry = unsigned(model.first[row])
    while row < unsigned(stop):  # `while` keeps the compiler from unrolling loops that are only a few entries long
        total, end = 0.0, unsigned(model.first[row + one])
        while entry != end:
            total += model.weight[entry] * vector[model.column[entry]]
            entry += one
        vector[row] = total
        row += one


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
    (p, m), n, sources = linear.D.shape, len(linear.A), root(linear.noise)
    sources = sources[:, np.abs(sources).max(axis=0) > 0]
    at = Places(*np.cumsum([n, m, 1, sources.shape[1], 0, p, p, n]).tolist())
    rows = {
        at.true: [linear.C, linear.D, linear.output_offset[:, None]],
        at.measured: [linear.C, linear.D, linear.output_offset[:, None], sources[n:]],
        at.following: [linear.A, linear.B, linear.state_offset[:, None], sources[:n]],
    }
    return Model(
        assemble(at, [(row, 0, np.hstack(own)) for row, own in rows.items()]), at, linear.initial_mean, np.empty(0)
    )

"""A forecaster in Python as a controller's `estimator`. Its `parameters` are the model's weights."""

import re
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.simulation.python_agents import PythonForecasterBlock
from simkit.interfaces.arx import ArxModel, Term, lag_term
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.interfaces.ports import learn, predict_row


class _Weights(NamedTuple):
    forecaster: Parts
    python: Callback
    weights: Floats


@implements(learn, _Weights)
def _learn(state: _Weights, history: History, now: int) -> None:
    """A tick is observed once its input is known, which is at the next."""
    if now > 0:
        learn(state.forecaster[0], history, now - 1)
    call_python(state.python, 0)


@implements(predict_row, _Weights)
def _predict_row(state: _Weights, row: Floats) -> float:
    total = 0.0
    for j in range(row.size):
        total += state.weights[j] * row[j]
    return total


class ReportedWeights(Block):
    """The linear model whose weights a forecaster reports."""

    def __init__(self, forecaster: PythonForecasterBlock, terms: list[Term]) -> None:
        super().__init__(_Weights(Parts([forecaster], learn), Callback(self, "_read"), np.zeros(len(terms))))
        self.names = [term.name for term in terms]

    def _read(self) -> None:
        reported = self.state.forecaster[0].parameters()
        for name in reported.keys() - set(self.names):
            raise ValueError(f"the estimator reports {name}, which is not in the controller's `model`")
        self.state.weights[:] = [reported.get(name, 0.0) for name in self.names]


def reported_terms(forecaster: PythonForecasterBlock, context: Context, target: str) -> list[Term]:
    """The regressors that its parameters name. If it has none yet, those of the controller's `model`."""
    agent = forecaster.agent
    if "parameters" not in dir(agent):
        raise InputError(
            f"has no model to control with; give {type(agent).__name__} a mapping `parameters`, with names such as "
            f"{target}_lag1, or write it as a regression, with `predict` and `update`."
        )
    if names := list(forecaster.parameters()):
        return [_term(name, context) for name in names]
    others = [name for name in context.targets if name != target]
    return (context.model or ArxModel()).without_noise_model().terms(target, context.inputs, others)


def _term(name: str, context: Context) -> Term:
    if name == "offset":
        return Term(name, "offset")
    match = re.fullmatch(r"(.+)_lag([1-9]\d*)", name)
    if not match or match[1] not in context.signals or int(match[2]) > limits.LAG:
        raise InputError(
            f"has the parameter {name}, which a controller cannot use; name each `offset` or `<signal>_lag<k>`, with "
            f"k from 1 to {limits.LAG} and a signal among {', '.join(context.signals)}."
        )
    return lag_term(match[1], int(match[2]))

"""The state that a regression needs for its noise model, the lags of its own innovations."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.interfaces.arx import Term
from simkit.interfaces.context import Context
from simkit.interfaces.history import ring_size
from simkit.methods.armax import Predictor, new_predictor


class NoNoiseModel(NamedTuple):
    """For a plain regression, so that nothing of the noise model is compiled or exported with it."""


class NoiseModel(NamedTuple):
    predictor: Predictor
    ahead: Scratch[Predictor]  # a copy that runs ahead for a forecast
    output_places: Setting[Ints]  # (na,): of the target's lags among the parameters, from lag 1
    noise_places: Setting[Ints]  # (nc,): of the innovations' lags
    rows: Ints  # (1,): how many its estimate is worth; 0 while it is still a plain regression
    theta: Floats  # the parameters that the predictor's lags agree with
    a: Scratch[Floats]  # (order,): the weights of the target's lags, padded with zeros
    c: Scratch[Floats]  # (order,): those of the innovations' lags
    step: Scratch[Floats]  # (parameters,)


def new_noise_model(context: Context, target: str, terms: list[Term]) -> NoiseModel | NoNoiseModel:
    """For a regression on these terms, in the estimator's order."""
    by_lag = sorted(range(len(terms)), key=lambda place: terms[place].lag)
    noise_places = [place for place in by_lag if terms[place].kind == "noise"]
    if not noise_places:
        return NoNoiseModel()
    output_places = [place for place in by_lag if terms[place].kind == "signal" and terms[place].source == target]
    order = max(len(output_places), len(noise_places))
    return NoiseModel(
        predictor=new_predictor(ring_size(context.links.max_delay + order + 2), order, len(terms)),
        ahead=new_predictor(ring_size(order + 1), order, len(terms)),
        output_places=np.array(output_places, np.int64),
        noise_places=np.array(noise_places, np.int64),
        rows=counter(),
        theta=np.zeros(len(terms)),
        a=np.zeros(order),
        c=np.zeros(order),
        step=np.zeros(len(terms)),
    )

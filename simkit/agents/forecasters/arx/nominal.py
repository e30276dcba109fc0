"""The structure of a regression that is given no `model`, from the nominal plant."""

import numpy as np

from simkit.core.config import limits
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.methods.innovations import OutputResponses

LARGEST_ORDER = 8
TOLERANCE = 0.03  # of the impulse responses; a lower order that comes this near is worth the parameters that it saves
WHITE = 1e-6  # a noise polynomial whose weights are all smaller is left out


def nominal_structure(context: Context, target: str) -> ArxModel:
    """The order of the nominal plant as this output sees it, each input's delay, and a noise model if it needs one.

    Without a nominal plant it is the default model.
    """
    if context.nominal is None:
        return ArxModel()
    largest = min(LARGEST_ORDER, max((limits.REGRESSORS - 1) // (len(context.inputs) + 2) - 1, 1))
    responses = OutputResponses(context.nominal, context.targets.index(target), [])
    cover = responses.smallest_cover(largest, TOLERANCE)
    order = cover.a.size
    lags = {}
    delays = {}
    for name, delay in zip(context.inputs, cover.delays):
        is_direct = delay == 0 and (context.known_ahead is None or name in context.known_ahead)
        delays[name] = 0 if is_direct else min(max(delay, 1), limits.LAG)
        lags[name] = order + 1 if is_direct else order
    return ArxModel(na=order, nb=lags, nk=delays, nc=order if np.abs(cover.c).max() > WHITE else 0)

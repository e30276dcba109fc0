"""The structure of a regression that is given no `model`, from the nominal plant."""

import numpy as np

from simkit.core.config import limits
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.methods.innovations import Armax, OutputResponses

LARGEST_ORDER = 8
TOLERANCE = 0.03  # of the impulse responses; a lower order that comes this near is worth the parameters that it saves
NEGLIGIBLE = 1e-6  # a weight that is this small, beside the largest of its polynomial, is rounding error


def _has_noise_model(cover: Armax) -> bool:
    return bool(np.abs(cover.c).max() > NEGLIGIBLE)


def _is_plain_regression(cover: Armax) -> bool:
    return cover.is_exact and not _has_noise_model(cover)


def _longest_lag(cover: Armax) -> int:
    """Of the output, or of an input whose weight there is not zero."""
    longest = cover.a.size
    for taps, delay in zip(cover.b, cover.delays):
        used = np.flatnonzero(np.abs(taps) > NEGLIGIBLE * np.abs(taps).max())
        longest = max(longest, delay + used.max(initial=0))
    return int(longest)


def nominal_structure(context: Context, target: str) -> ArxModel:
    """The order of the nominal plant as this output sees it, each input's delay, and a noise model if it needs one.

    It is the default model if that holds the nominal plant exactly, or if there is none.
    """
    if context.plant.nominal is None:
        return ArxModel()
    largest = min(LARGEST_ORDER, max((limits.REGRESSORS - 1) // (len(context.inputs) + 2) - 1, 1))
    responses = OutputResponses(context.plant.nominal, context.targets.index(target), [])
    cover = responses.smallest_cover(largest)
    if not _is_plain_regression(cover):
        cover = responses.smallest_cover(largest, TOLERANCE)
    elif _longest_lag(cover) <= ArxModel().na and 0 not in cover.delays:
        return ArxModel()
    order = cover.a.size
    lags = {}
    delays = {}
    for name, delay in zip(context.inputs, cover.delays):
        is_direct = delay == 0 and (context.known_ahead is None or name in context.known_ahead)
        delays[name] = 0 if is_direct else min(max(delay, 1), limits.LAG)
        lags[name] = order + 1 if is_direct else order
    return ArxModel(na=order, nb=lags, nk=delays, nc=order if _has_noise_model(cover) else 0)

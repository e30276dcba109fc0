"""How well a loop holds its set point, and whether it could be much quicker. Times are in rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.tools.loops.service import Service, decay_time
from simkit.tools.loops.valve_fit import WindowFitter, fit_dead_time, window_of
from simkit.tools.loops.windows import best_episode, cut

ORDER = 20  # of the autoregression in Harris's index, at most
SAMPLES_TO_RECOVER = 40  # in a recovery time, at the time scale on which the dead time is fitted
WINDOW_SAMPLES = 750
MOST_FITTED = 4  # windows, for the dead time
RECOVERY_TIMES = 8  # in a window that says whether the loop was slow then

LINGERING = 0.5  # of the error's mean square, that must not be white noise for a loop to be called slow
QUICK_SAMPLES = 12.0  # a loop that removes an error within these may have all the speed that its sampling allows
DEAD_TIMES = 8.0  # no controller removes an error in far fewer
INTEGRAL_TIMES = 2.5  # a tuned loop removes an error within fewer, and so does an averaging level
INTEGRAL_TIMES_IF_AGILE = 1.5  # for a plant that is seen to move much faster than its errors fade
AGILE = 0.3  # of the recovery time, in which the first fifth of an error fades: 0.22 for one lag, and 0.38 for two


class Performance(NamedTuple):
    """Of a loop with a set point."""

    harris_index: float
    recovery_time: float  # in which an error falls to 1/e of itself
    lingers: bool  # the error is mostly slow, and outlasts what sampling and dead time explain
    slow_rows: slice | None  # in which the loop is sluggish, if it is


def harris_index(covariances: Floats, dead_time: float) -> float:
    """Return the least variance that any controller could leave, over the error's mean square (Harris, 1989).

    That is the part which cannot be foreseen over the dead time and one sample more.

    Parameters
    ----------
    covariances
        The error's autocovariance about 0, from lag 0 on.
    dead_time
        In samples.
    """
    order = min(ORDER, covariances.size // 10)
    horizon = min(round(dead_time) + 1, covariances.size - order)
    if order < 1 or covariances[0] <= 0:
        return 1.0
    ahead = covariances[horizon : horizon + order]
    weights = np.linalg.lstsq(linalg.toeplitz(covariances[:order]), ahead, rcond=1e-9)[0]
    return float(np.clip(1 - weights @ ahead / covariances[0], 0.0, 1.0))


def _dead_time(service: Service) -> float:
    """Return that of the windows in which the controller's output moves most, or 0 if they do not show it."""
    longest = max(stretch.stop - stretch.start for stretch in service.stretches)
    stride = max(int(min(service.recovery_time / SAMPLES_TO_RECOVER, longest / 150)), service.spacing)
    spans = cut(service.stretches, WINDOW_SAMPLES * stride, shortest=50 * stride)
    spans.sort(key=lambda span: -service.inputs.filled[span].std())
    windows = [window_of(service, span, stride) for span in spans[:MOST_FITTED]]
    fitters = [WindowFitter(window) for window in windows if window]
    samples = fit_dead_time(fitters) if fitters else None
    return stride * (samples or 0.0)


def _slow_rows(service: Service, least_time: float) -> slice:
    """Return the run of windows whose errors mostly take longer than `least_time` to fade."""
    windows = cut(service.stretches, RECOVERY_TIMES * service.recovery_time)
    period = service.output.samples.period
    is_slow = [period * decay_time(service.autocovariance([window])) > least_time / 2 for window in windows]
    return service.extent(windows, best_episode(np.where(is_slow, 1.0, -1.0), change_cost=1.5))


def assess_performance(service: Service) -> Performance:
    """Judge a loop's speed from its errors in every stretch in automatic.

    A loop is sluggish if its integral action is far slower than its own integral time promises. So a level that is
    meant to float is not: a long integral time, or none, is what makes it float.

    Parameters
    ----------
    service
        A loop that has a set point and some stretch in automatic.

    Returns
    -------
    Performance
    """
    covariances = service.covariances
    period = service.output.samples.period
    recovery_time = service.recovery_time
    dead_time = _dead_time(service)
    quickest = max(QUICK_SAMPLES * service.spacing, DEAD_TIMES * (dead_time + service.spacing))
    lingers = bool(recovery_time > quickest and covariances[1] > LINGERING * covariances[0])

    controller = service.controller
    integral_time = controller.gain / controller.reset if controller and controller.reset else math.inf
    is_agile = period * decay_time(covariances, share=0.8) < AGILE * recovery_time
    promised = integral_time * (INTEGRAL_TIMES_IF_AGILE if is_agile else INTEGRAL_TIMES)
    is_sluggish = lingers and recovery_time > promised
    return Performance(
        harris_index=harris_index(covariances, dead_time / period),
        recovery_time=recovery_time,
        lingers=lingers,
        slow_rows=_slow_rows(service, max(promised, quickest)) if is_sluggish else None,
    )

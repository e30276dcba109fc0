"""How well a loop holds its set point, and whether it could be much quicker. Times are in rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from simkit.compiling.fields import Floats
from simkit.tools.loops.service import Service, decay_time
from simkit.tools.loops.valve_fit import WindowFitter, fit_dead_time, window_of
from simkit.tools.loops.windows import best_episode, cut

ORDER = 20  # of the autoregression in Harris's index, at most
SAMPLES_TO_RECOVER = 40  # in a recovery time, at the time scale on which the dead time is fitted
WINDOW_SAMPLES = 750
FEWEST_SAMPLES = 50  # of such a window
SAMPLES_IN_LONGEST = 150  # that the longest stretch in automatic must keep at that time scale
LAGS_PER_ORDER = 10  # of the autocovariance, for each weight in Harris's index
MOST_FITTED = 4  # windows, for the dead time
RECOVERY_TIMES = 8  # in a window that says whether the loop was slow then

LINGERING = 0.35  # of the error's mean square, that must outlast a quarter of the recovery time, and so be no noise
QUICK_SAMPLES = 12.0  # a loop that removes an error within these may have all the speed that its sampling allows
DEAD_TIMES = 8.0  # no controller removes an error in far fewer
INTEGRAL_TIMES = 2.5  # a tuned loop removes an error within fewer, and so does an averaging level
INTEGRAL_TIMES_WITH_ROOM = 1.5  # where Harris's index shows that there is room to be much quicker
MANY_DEAD_TIMES = 16.0  # in the recovery time, for there to be such room
STEP_DEAD_TIMES = 10.0  # to follow a step of the set point; the usual tuning rules need 2 to 5
POOR_INDEX = 0.15  # Harris's index, below which there is such room
DAMPED = 0.41  # of the recovery time, in which a fifth of an error fades: 0.38 for two lags, more for a swinging level
KEEPS_UP = 0.5  # of the set point's move in a recovery time. After steps, the error is 0.7 of that.
ITS_SHARE = 0.1  # of the mean lingering error, that a window has if the loop was slow then


class Performance(NamedTuple):
    """Of a loop with a set point."""

    harris_index: float
    recovery_time: float  # in which an error falls to 1/e of itself
    lingering_rows: slice | None  # in which the error is mostly slow, and outlasts what sampling and dead time explain
    is_sluggish: bool  # it also outlasts what the integral time promises
    could_be_quicker: bool  # it follows steps far more slowly than its dead time needs, as only a level should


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
    order = min(ORDER, covariances.size // LAGS_PER_ORDER)
    horizon = min(round(dead_time) + 1, covariances.size - order)
    if order < 1 or covariances[0] <= 0:
        return 1.0
    ahead = covariances[horizon : horizon + order]
    weights = np.linalg.lstsq(linalg.toeplitz(covariances[:order]), ahead, rcond=1e-9)[0]
    return float(np.clip(1 - weights @ ahead / covariances[0], 0.0, 1.0))


def _dead_time(service: Service) -> float | None:
    """Return that of the windows in which the controller's output moves most, if they show it."""
    longest = max(stretch.stop - stretch.start for stretch in service.stretches)
    stride = max(int(min(service.recovery_time / SAMPLES_TO_RECOVER, longest / SAMPLES_IN_LONGEST)), service.spacing)
    spans = cut(service.stretches, WINDOW_SAMPLES * stride, shortest=FEWEST_SAMPLES * stride)
    spans.sort(key=lambda span: -service.inputs.filled[span].std())
    windows = [window_of(service, span, stride) for span in spans[:MOST_FITTED]]
    fitters = [WindowFitter(window) for window in windows if window]
    long_delay = round(service.recovery_time / stride)  # a loop that is mostly dead time recovers in about that time
    samples = fit_dead_time(fitters, long_delay) if fitters else None
    return None if samples is None else stride * samples


def _slow_rows(service: Service) -> slice:
    """Return the run of windows that have their share of the lingering error."""
    windows = cut(service.stretches, RECOVERY_TIMES * service.recovery_time, shortest=service.recovery_time / 2)
    lag = max(round(service.recovery_time / 4), 1)
    lingering = np.array([np.mean(service.errors[rows][lag:] * service.errors[rows][:-lag]) for rows in windows])
    votes = np.where(lingering > ITS_SHARE * lingering.mean(), 1.0, -1.0)
    episode = best_episode(votes, change_cost=0.5, end_cost=math.inf)  # only new settings would end it
    return service.extent(windows, episode)


def _keeps_up(service: Service) -> bool:
    """Whether the error is small beside the set point's moves. It then lingers only as long as those go on."""
    assert service.setpoint is not None
    lag = max(round(service.recovery_time), 1)
    moves = (service.setpoint[lag:] - service.setpoint[:-lag])[service.counted[lag:] & service.counted[:-lag]]
    return bool(moves.size and service.covariances[0] < KEEPS_UP**2 * np.mean(moves**2))


def _step_recovery_time(service: Service) -> float:
    """Return the rows in which the error falls to 1/e of a step of the set point, on average, or 0 without steps."""
    assert service.setpoint is not None
    moves = np.diff(service.setpoint, prepend=service.setpoint[0]) * service.counted
    if not moves.any():
        return 0.0
    size = fft.next_fast_len(2 * moves.size, real=True)
    spectrum = fft.rfft(service.errors * service.counted, size) * fft.rfft(moves, size).conj()
    response = fft.irfft(spectrum, size)[: moves.size] / (moves @ moves)
    return float(np.argmax(response < math.exp(-1)))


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
    delay = (dead_time or 0.0) + service.spacing
    index = harris_index(covariances, (dead_time or 0.0) / period)
    lingers = bool(
        recovery_time > max(QUICK_SAMPLES * service.spacing, DEAD_TIMES * delay)
        and covariances[round(recovery_time / period / 4)] > LINGERING * covariances[0]
        and not _keeps_up(service)
    )

    controller = service.controller
    integral_time = controller.gain / controller.reset if controller and controller.reset else math.inf
    has_room = dead_time is not None and recovery_time > MANY_DEAD_TIMES * delay and index < POOR_INDEX
    is_damped = period * decay_time(covariances, share=0.8) < DAMPED * recovery_time
    promised = integral_time * (INTEGRAL_TIMES_WITH_ROOM if has_room and is_damped else INTEGRAL_TIMES)
    follows_slowly = dead_time is not None and _step_recovery_time(service) > STEP_DEAD_TIMES * delay
    return Performance(
        harris_index=index,
        recovery_time=recovery_time,
        lingering_rows=_slow_rows(service) if lingers else None,
        is_sluggish=lingers and recovery_time > promised,
        could_be_quicker=lingers and follows_slowly and index < POOR_INDEX,
    )

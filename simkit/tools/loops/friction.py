"""Whether a valve sticks, and since when: one valve and one plant must predict window after window."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Friction
from simkit.tools.loops.service import Service
from simkit.tools.loops.valve_fit import WindowFitter, fit_valve, window_of
from simkit.tools.loops.windows import Episode, best_episode, block_means, cut

WINDOW_SAMPLES = 750  # the most in a window, and the rows of one at the finest time scale
FEWEST_SAMPLES = 70  # in a window
WINDOWS_WANTED = 6  # at a coarse time scale, so that they can check each other
RECOVERY_TIMES = 12.0  # of the error, that such a window spans nevertheless
COARSER = 3  # from one time scale to the next
LINGERS = 0.5  # the correlation of successive samples' errors, below which feedback acts within a sample
FINEST = 60.0  # samples in the error's recovery time: a finer time scale shows nothing more
MOST_FITTED = 6  # windows at a time scale. The valve is fitted to those whose errors linger most, and tried on all.

# In the log likelihood.
MOST_FOR = 20.0  # of one window's evidence, since a single event may mimic a slip
MOST_AGAINST = 12.0  # since a single event may also spoil a window
CHANGE_COST = 7.0  # of friction that begins or ends within the record
CHOICE_COST = 4.0  # more, times the logarithm of the windows at which it could: loads do not come evenly
REPAIR_COST = 20.0  # besides, of friction that ends
CLEAR = 15.0  # the search gains up to about 7 by chance
BEYOND_DOUBT = 75.0
ENOUGH_WITH_SYMPTOM = 7.5  # where the error lingers, in a record too short to hold more than a few slips


class Stiction(NamedTuple):
    """A valve that sticks. Rows are those of the record."""

    friction: Friction  # in the units of the controller's output
    evidence: float  # the pooled log likelihood ratio over a free valve
    strength: float  # the same for each row, with no bound on a window: it is greatest at the source of a cycle
    rows: slice  # in which it sticks
    clearest: slice  # the window that shows it best


def _strides(service: Service) -> Iterator[int]:
    """Yield the rows in a sample, at each time scale on which the loop's error lives."""
    errors = service.errors[service.counted]
    errors = errors - errors.mean()
    stride = service.spacing
    while errors.size >= FEWEST_SAMPLES * stride:
        means = block_means(errors, stride)
        lingers = means[1:] @ means[:-1] > LINGERS * (means @ means)
        is_too_fine = service.setpoint is not None and min(service.recovery_time, errors.size / 20) > FINEST * stride
        if (lingers or stride == service.spacing) and not is_too_fine:
            yield stride
        stride *= COARSER


def _lingering(service: Service, rows: slice, stride: int) -> float:
    """Return the usual size of the error that outlasts a sample. A stuck valve leaves one, most of the time."""
    errors = service.errors[rows]
    if service.setpoint is None:
        errors = errors - errors.mean()
    means = block_means(errors, stride)
    return float(np.median(means[1:] * means[:-1]))


def pooled(ratios: Floats, most_against: float) -> Episode:
    """Return the run of windows whose log likelihood ratios, once bounded, speak most for friction."""
    change_cost = CHANGE_COST + CHOICE_COST * np.log(ratios.size)
    return best_episode(np.clip(ratios, -most_against, MOST_FOR), change_cost, REPAIR_COST)


def _at_time_scale(service: Service, stride: int, needed: float) -> Stiction | None:
    wanted = max(service.rows / WINDOWS_WANTED, RECOVERY_TIMES * service.recovery_time, 2 * FEWEST_SAMPLES * stride)
    length = np.clip(wanted, WINDOW_SAMPLES * service.spacing, WINDOW_SAMPLES * stride)
    spans = []
    fitters = []
    for span in cut(service.stretches, length, FEWEST_SAMPLES * stride):
        if window := window_of(service, span, stride):
            spans.append(span)
            fitters.append(WindowFitter(window))
    likeliest = sorted(range(len(spans)), key=lambda place: -_lingering(service, spans[place], stride))
    model = fit_valve([fitters[place] for place in likeliest[:MOST_FITTED]]) if fitters else None
    if model is None:
        return None

    def likelihood_ratios(enough_against: float) -> Floats:
        return np.array([fitter.evidence_for(model, 1 / len(fitters), enough_against) for fitter in fitters])

    upper_bounds = likelihood_ratios(enough_against=-np.inf)  # which are quick to find
    if pooled(upper_bounds, MOST_AGAINST).evidence <= needed:
        return None
    ratios = likelihood_ratios(enough_against=MOST_AGAINST)
    evidence = pooled(ratios, MOST_AGAINST).evidence
    if evidence <= needed:
        return None
    episode = pooled(ratios, most_against=MOST_FOR)  # it is dated with no leaning to either side
    rows = service.extent(spans, episode)
    within = ratios[episode.first : episode.stop]
    return Stiction(
        friction=Friction(stiction=model.band * model.slip_share, backlash=model.band * (1 - model.slip_share)),
        evidence=evidence,
        strength=float(within.sum() / (rows.stop - rows.start)),
        rows=rows,
        clearest=spans[episode.first + int(within.argmax())],
    )


def find_stiction(service: Service, has_symptom: bool) -> Stiction | None:
    """Look for a sticking valve in every stretch in automatic, at each of the loop's time scales.

    Parameters
    ----------
    service
        The loop.
    has_symptom
        Its error lingers, which makes friction likelier beforehand.

    Returns
    -------
    Stiction or None
        The valve with the most evidence, if that is enough.
    """
    is_short = service.rows < 2 * WINDOW_SAMPLES * service.spacing
    needed = ENOUGH_WITH_SYMPTOM if has_symptom and is_short else CLEAR
    best = None
    for stride in reversed(list(_strides(service))):
        to_beat = best.evidence - 1e-6 if best else needed  # on a tie, the finer time scale sizes the band better
        best = _at_time_scale(service, stride, to_beat) or best
        is_settled = best and best.evidence > BEYOND_DOUBT and best.rows == slice(0, service.errors.size)
        if is_settled and COARSER * stride < service.recovery_time:
            break  # a finer time scale would neither date it nor size it more closely
    return best

"""Where the fit of each form begins, given the fits of the simpler ones."""

import math
from collections.abc import Mapping

import numpy as np

from simkit.tools.identify import forms
from simkit.tools.identify.fitting import Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import Form

SHORTEST_PERIOD = 2.2  # samples, of a resonance that is scanned for
FEWEST_CYCLES = 4  # of it, in the longest segment
PERIOD_RATIO = 1.3  # from one period of the scan to the next
SCANNED_DAMPING = 0.12  # its peak is about as wide as a step of the scan
Start = tuple[float, ...]  # a dead time, and then a form's numbers


def _as_two_lags(lag: Path) -> Start:
    """Trade half of a lag's dead time for a second lag."""
    traded = max(lag.dead_time, 0.3) / 2
    long = lag.poles[0]
    short = min(math.log(traded), long)
    damping = math.cosh((long - short) / 2)
    return lag.dead_time - traded, (long + short) / 2, math.log(damping) + 0.05


def _best_path(found: Mapping[Form, Solution], *simpler: Form) -> Path | None:
    solutions = [found[form] for form in simpler if form in found]
    return min(solutions, key=lambda solution: solution.cost).candidate.paths[0] if solutions else None


def _from_simpler_forms(form: Form, found: Mapping[Form, Solution]) -> list[Start]:
    lag = found[forms.LAG].candidate.paths[0]
    late = max(lag.dead_time, 0.3)
    short_lag = min(math.log(late / 2), lag.poles[0])
    two_lags = _as_two_lags(lag)
    if form is forms.RINGING_INTEGRATOR:
        if pair := _best_path(found, forms.RINGING_PAIR):
            return [(0.0, *pair.poles), (pair.dead_time, *pair.poles)]
        return [(lag.dead_time, math.log(late), math.log(SCANNED_DAMPING))]
    if form is forms.DOUBLE_INTEGRATOR:
        return [(0.0,), (lag.dead_time / 2,)]
    if form is forms.INTEGRATOR:
        return [(lag.dead_time,)]
    if form.integrates:
        traded = 0.9 if form.has_zeros else 0.5
        return [(lag.dead_time - traded * late, short_lag)]
    if form is forms.TWO_LAGS:
        return [two_lags]
    if form is forms.RINGING_PAIR:
        response_time = late + math.exp(lag.poles[0])
        return [(lag.dead_time - 0.8 * late, math.log(response_time) - 0.2, -1.0), (*two_lags[:2], -0.3)]

    fallback = Path(forms.TWO_LAGS, two_lags[0], two_lags[1:])
    if form is forms.WITH_ZERO:
        pair = _best_path(found, forms.TWO_LAGS, forms.RINGING_PAIR) or fallback
        without_dead_time = min(pair.dead_time, 0.1 * pair.dead_time), max(pair.poles[0], short_lag), 0.1
        return [(pair.dead_time, *pair.poles), without_dead_time]
    simpler = _best_path(found, forms.WITH_ZERO if form is forms.THIRD_ORDER else forms.THIRD_ORDER) or fallback
    traded = max(simpler.dead_time, 0.4) / 2
    if form is forms.THIRD_ORDER:
        with_fast_lag = simpler.dead_time - traded, *simpler.poles, math.log(traded)
        with_slow_lag = simpler.dead_time, *simpler.poles, lag.poles[0] + 1.5
        return [with_fast_lag, with_slow_lag]
    three_poles = (*simpler.poles, math.log(traded))[:3]
    return [(simpler.dead_time, *three_poles, 0.2)]


def _started(base: Candidate, form: Form, start: Start) -> Candidate:
    return base.with_changed_path(0, form=form, dead_time=start[0], poles=start[1:])


def _best_resonance(fitter: Fitter, base: Candidate, form: Form, known_poles: tuple[float, ...] = ()) -> Solution:
    """Scan the period of a form's last pair of poles. Its zero takes up any error of phase."""
    shortest = SHORTEST_PERIOD * fitter.spacing
    longest = max(np.diff(fitter.record.starts).max() / FEWEST_CYCLES, shortest)
    periods = np.geomspace(shortest, longest, 2 + int(math.log(longest / shortest, PERIOD_RATIO)))
    dead_time = base.paths[0].dead_time if known_poles else 0.0
    starts = [(dead_time, *known_poles, time, math.log(SCANNED_DAMPING)) for time in np.log(periods / math.tau)]
    solutions = (fitter.solve(_started(base, form, start)) for start in starts)
    return min(solutions, key=lambda solution: solution.cost)


def _from_resonance_scan(fitter: Fitter, form: Form, leader: Solution) -> list[Candidate]:
    """Return a start at a resonance, if that fits better than the leader. No lag leads a fit to a sharp one."""
    base = leader.candidate
    path = base.paths[0]
    if form is forms.RINGING_PAIR:
        poles = _best_resonance(fitter, base, forms.WITH_ZERO).candidate.paths[0].poles
        earliest = 0.0 if fitter.record.closed else -0.5  # as for an input that is smooth between its samples
        dead_times = earliest + math.tau * math.exp(poles[0]) * np.linspace(0, 1.5, 13)
        solutions = [fitter.solve(_started(base, form, (dead_time, *poles))) for dead_time in dead_times]
        best = min(solutions, key=lambda solution: solution.cost)
    elif form in (forms.WITH_ZERO, forms.RINGING_INTEGRATOR):
        best = _best_resonance(fitter, base, form)
    elif form is forms.FOURTH_ORDER and path.form.dampings:
        best = _best_resonance(fitter, base, form, known_poles=path.poles[:2])
    else:
        return []
    return [best.candidate] if best.cost < leader.cost else []


def starts_for(fitter: Fitter, form: Form, found: Mapping[Form, Solution], leader: Solution) -> list[Candidate]:
    """Return the candidates from which to fit a form. They keep the leader's valve, curves and noise."""
    from_simpler = [_started(leader.candidate, form, start) for start in _from_simpler_forms(form, found)]
    return from_simpler + _from_resonance_scan(fitter, form, leader)

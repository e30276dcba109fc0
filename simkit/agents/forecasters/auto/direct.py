"""Direct forecasts of a seasonal signal: one robust regression for each of a ladder of horizons.

Each explains the departure from the weekly profile, in the scale of its time of day, by how the other profiles differ
and by the recent departures from them. Between two rungs of the ladder, the weights are interpolated. The regressors
are in `direct_features.py`, and the state is in `direct_state.py`.
"""

import math
from collections.abc import Sequence

import numpy as np

from simkit.agents.forecasters.auto.calibration import REACH
from simkit.agents.forecasters.auto.direct_features import (
    close_day,
    input_departure,
    part_of_day,
    take_inputs,
    take_reading,
    write_row,
)
from simkit.agents.forecasters.auto.direct_state import (
    AFTER_FEATURES,
    BASE,
    CALENDARS,
    FIRST_INPUT_FEATURE,
    HIGHEST,
    LAST_DAY,
    LOWEST,
    MOST_INPUTS,
    PARTS,
    PER_INPUT,
    RECENT,
    SCALE,
    TICK,
    Direct,
)
from simkit.agents.forecasters.auto.profiles import (
    MEAN_SCALE,
    MEMORIES,
    find_rest_days,
    holiday_weight,
    moment_of,
    new_profiles,
)
from simkit.compiling.fields import Floats, Ints, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.core.config import limits
from simkit.core.config.times import DAY
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import GAUSSIAN_HALF_WIDTH, Issued, learn, predict, widening
from simkit.methods.dense import cholesky, cholesky_solve

# The regressions.
RUNG_RATIO = 1.7  # of each fitted horizon to the one before it
LEAST_TOP_RUNG = 14  # ticks, that the ladder reaches even if the day is shorter
RIDGE = 4.0  # rows
RIDGE_TICKS = 4  # of the horizon, for each of which the ridge grows by as much again, since the rows overlap
MEMORY = 4000.0  # rows
ROWS_BETWEEN_SOLVES = 16.0
HUBER_SHARE = 0.35  # of the interval's half-width, beyond which an error counts by its size and not by its square
WEEKS_BEFORE_REST_DAYS = 2  # of the log, before its own rest days replace Saturday and Sunday

# The widths of the intervals.
FIRST_WIDTH = 2.2  # scales, within which about 90% of Gaussian or Laplace errors lie
MISSED = 0.085  # the share of errors beyond a width; blending narrows it a little
NOMINAL_MISSED = 0.1  # the share beyond a 90% interval
# The step sizes of the quantile trackers fall with the rows, down to ones that can still follow a change.
WIDTH_GAIN = 1.5
WIDTH_PRIOR_ROWS = 20.0
LEAST_WIDTH_STEP = 0.03
REACH_GAIN = 5.0
LEAST_REACH_STEP = 0.02
OVERLAP_TICKS = 6  # of the horizon, at which the steps are halved: forecasts from nearby origins share their errors
NARROWEST = 0.02  # scales
WIDEST = 20.0
FIRST_ROWS = 10.0  # whose largest error is the first estimate of the 90% quantile
FEWEST_ROWS = 30.0  # of a rung, before its interval is believed
TREND_RUNGS = 2  # steps of the ladder, over which its widths' growth is measured
WALK_POWER = 0.5  # a random walk's error grows as this power of the horizon, and no interval is widened faster

# The blend with the iterated forecast.
SHARPNESS = 8.0  # a forecast's weight goes as this power of how narrow it is
UNCHECKED_POWER = 0.3  # of the horizon, by which the iterated interval is widened beyond those at which it is checked
DOMINANT_SHARE = 0.25  # from which the blend has the direct forecast's tails and its widths by the time of day
DOF = 4.0  # of those tails


def ladder(day: int) -> list[int]:
    """Return the horizons to fit: a geometric series that reaches a day of so many ticks."""
    top = min(max(day, LEAST_TOP_RUNG), limits.HORIZON)
    rungs = [1, 2]
    while rungs[-1] < top:
        rungs.append(math.ceil(RUNG_RATIO * rungs[-1]))
    return rungs


def periods_of(context: Context, seasons: Sequence[int]) -> tuple[list[int], bool]:
    """Return the periods of the profiles, and whether they are the calendar's day and week.

    They are if the log has weeks and a season follows the clock. Otherwise they are the shortest and longest seasons.
    """
    day = round(DAY / context.dt)
    time = context.time
    has_weeks = time.dated and not time.months and 7 * day in time.cycles()
    if has_weeks and any(time.follows_clock(period) for period in seasons):
        return [day, 7 * day], True
    if not seasons:
        return [], False
    return [min(seasons), max(seasons)], False


def new_direct(context: Context, target: str, periods: Sequence[int], dated: bool) -> Direct:
    """Return a direct forecaster that has learned nothing, for what `periods_of` gives."""
    known = [context.signals.index(name) for name in context.known_ahead or ()][:MOST_INPUTS]
    rungs = np.array(ladder(periods[0]))
    features = FIRST_INPUT_FEATURE + PER_INPUT * len(known)
    return Direct(
        profiles=new_profiles(context, periods, dated),
        target=context.signals.index(target),
        wait=context.links.max_delay if context.links.delayed else 0,
        inputs=indices(known),
        rungs=rungs,
        first=np.cumsum(rungs) - rungs,
        recent=np.zeros(RECENT),
        last=np.zeros(3),
        bounds=np.array([np.inf, -np.inf]),
        yearly=np.zeros((CALENDARS, 366 if dated else 1, 4)),
        input_moments=np.zeros((len(known), 3)),
        input_profiles=np.zeros((2 * len(known), PARTS)),
        input_recent=np.zeros(2 * len(known)),
        pending=np.full((rungs.sum(), features + AFTER_FEATURES), -1.0),
        products=np.zeros((rungs.size, features + 1, features)),
        weights=np.zeros((rungs.size, features)),
        widths=np.full((rungs.size, PARTS), FIRST_WIDTH),
        reach=np.zeros(rungs.size),
        rows=np.zeros(rungs.size),
        done=counter(-1),
        expected=np.zeros(len(MEMORIES)),
        row=np.zeros(features + AFTER_FEATURES),
        factor=np.zeros((features, features)),
    )


@inlined
def _track_widths(state: Direct, rung: int, part: int, error: float) -> None:
    """Online quantile tracking of the error in scales. What is learned of one part of the day says a little of all."""
    overlap = 1.0 + min(state.rungs[rung], state.profiles.day / PARTS) / OVERLAP_TICKS
    step_size = max(LEAST_WIDTH_STEP, WIDTH_GAIN / math.sqrt(state.rows[rung] + WIDTH_PRIOR_ROWS)) / overlap
    miss = 1.0 if abs(error) > state.widths[rung, part] else 0.0
    change = math.exp(step_size * (miss - MISSED))
    for other in range(PARTS):
        factor = change if other == part else 1.0 + (change - 1.0) / PARTS
        state.widths[rung, other] = min(max(state.widths[rung, other] * factor, NARROWEST), WIDEST)


@inlined
def _track_reach(state: Direct, rung: int, size: float) -> None:
    """Online tracking of the 90% quantile of the error's size, in the target's units."""
    rows = state.rows[rung]
    if rows <= FIRST_ROWS:
        state.reach[rung] = max(state.reach[rung], size)
        return
    step_size = max(LEAST_REACH_STEP, REACH_GAIN / (rows + FIRST_ROWS))
    miss = 1.0 if size > state.reach[rung] else 0.0
    state.reach[rung] *= math.exp(step_size * (miss - NOMINAL_MISSED))


@inlined
def _solve_rung(state: Direct, rung: int) -> None:
    """Forget a little, and solve the ridge regression."""
    products = state.products[rung]
    weights = state.weights[rung]
    features = weights.size
    kept = 1.0 - ROWS_BETWEEN_SOLVES / MEMORY
    ridge = RIDGE * (1.0 + min(state.rungs[rung], state.profiles.day) / RIDGE_TICKS)
    for i in range(features):
        products[features, i] *= kept
        weights[i] = products[features, i]
        for j in range(i + 1):
            products[i, j] *= kept
            state.factor[i, j] = products[i, j]
        state.factor[i, i] += ridge
    cholesky(state.factor, features)
    cholesky_solve(state.factor, features, weights)


@outlined
def _learn_rung(state: Direct, rung: int, row: Floats, value: float, part: int) -> None:
    """Add a row whose outcome has come to a rung's normal equations, with Huber's weight, and to its widths."""
    features = row.size - AFTER_FEATURES
    scale = row[features + SCALE]
    target = (value - row[features + BASE]) / scale
    error = target
    for i in range(features):
        error -= state.weights[rung, i] * row[i]
    weight = min(HUBER_SHARE * state.widths[rung, part] / (abs(error) + 1e-100), 1.0)
    state.rows[rung] += 1.0
    _track_widths(state, rung, part, error)
    _track_reach(state, rung, abs(error) * scale)
    products = state.products[rung]
    for i in range(features):
        products[features, i] += weight * target * row[i]
        for j in range(i + 1):
            products[i, j] += weight * row[i] * row[j]
    if state.rows[rung] % ROWS_BETWEEN_SOLVES == 0.0:
        _solve_rung(state, rung)


@inlined
def _pending_row(state: Direct, rung: int, tick: int) -> int:
    return state.first[rung] + tick % state.rungs[rung]


@outlined
def learn_direct(state: Direct, history: History, tick: int) -> None:
    """Learn the rows whose outcome is this tick's reading, and write those of the ticks that each rung forecasts."""
    profiles = state.profiles
    local, kind, day = moment_of(profiles, history, tick)
    part = part_of_day(state, local)
    take_inputs(state, history, tick, part)
    if day != state.last[LAST_DAY]:
        close_day(state)
        is_monday = profiles.dated and day % 7 == 0
        if is_monday and tick >= WEEKS_BEFORE_REST_DAYS * profiles.week:
            find_rest_days(profiles)
        state.last[LAST_DAY] = day
    value = read(history, tick, state.target)
    if not np.isnan(value):
        for rung in range(state.rungs.size):
            row = state.pending[_pending_row(state, rung, tick)]
            if row[row.size - AFTER_FEATURES + TICK] == tick:
                for i in range(state.input_recent.size):
                    row[FIRST_INPUT_FEATURE + 2 * i] = state.input_recent[i]
                _learn_rung(state, rung, row, value, part)
        take_reading(state, local, kind, day, value)
    if profiles.overall[MEAN_SCALE] > 0.0:
        for rung in range(state.rungs.size):
            row = state.pending[_pending_row(state, rung, tick)]
            write_row(state, history, tick + state.rungs[rung], row)
    state.done[0] = tick


@inlined
def _growth(state: Direct, horizon: int, width: float) -> float:
    """How much wider an interval is beyond the ladder. It goes on as a power of the horizon, as over the last rungs.

    It stops where its half-`width` is the range of the readings, since a cycle that slips errs by no more than that.
    """
    top = state.rungs.size - 1
    lower = top - TREND_RUNGS
    if horizon <= state.rungs[top] or not state.reach[top] > state.reach[lower] > 0.0:
        return 1.0
    power = math.log(state.reach[top] / state.reach[lower]) / math.log(state.rungs[top] / state.rungs[lower])
    growth = math.pow(horizon / state.rungs[top], min(power, WALK_POWER))
    reading_range = state.bounds[HIGHEST] - state.bounds[LOWEST]
    return max(min(growth, reading_range / width), 1.0)


@inlined
def _interpolated(above: float, below: float, share: float) -> float:
    return share * above + (1.0 - share) * below


@outlined
def forecast_direct(state: Direct, history: History, tick: int, known: Floats) -> tuple[float, float, float]:
    """Return the centre, the half-width of the 90% interval, and the same over all times of day.

    The last is infinite until it is learned. `known` has the value of each signal at that tick, or NaN.
    """
    horizon = max(tick - state.done[0], 1)
    above = 1
    while above < state.rungs.size - 1 and state.rungs[above] < horizon:
        above += 1
    below = above - 1
    rung_spacing = math.log(state.rungs[above] / state.rungs[below])
    share = min(math.log(horizon / state.rungs[below]) / rung_spacing, 1.0)

    row = state.row
    features = row.size - AFTER_FEATURES
    part = write_row(state, history, tick, row)
    for i in range(state.input_recent.size):
        value = known[state.inputs[i // 2]]
        if not np.isnan(value):
            row[FIRST_INPUT_FEATURE + 2 * i] = input_departure(state, i, part, value)
    departure = 0.0
    for i in range(features):
        departure += row[i] * _interpolated(state.weights[above, i], state.weights[below, i], share)
    scale = row[features + SCALE]
    centre = row[features + BASE] + scale * departure

    width = scale * _interpolated(state.widths[above, part], state.widths[below, part], share)
    reach = _interpolated(state.reach[above], state.reach[below], share)
    growth = _growth(state, horizon, width)
    is_learned = state.rows[above] > FEWEST_ROWS and reach > 0.0
    overall_width = reach * growth if is_learned else np.inf
    return centre, width * growth, overall_width


@implements(learn, Direct)
def _learn(state: Direct, history: History, now: int) -> None:
    """Learn each tick once. Where values come late, wait a little for the newest."""
    latest = now
    if state.wait:
        latest = max(newest(history, now, state.target, 1), now - state.wait)
    for tick in range(max(state.done[0] + 1, now - state.wait), latest + 1):
        learn_direct(state, history, tick)


@implements(predict, Direct)
def _blend(state: Direct, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """Average the direct forecasts into the iterated ones in `out`. The narrower interval gets more weight."""
    for j in range(horizons.size):
        horizon = horizons[j]
        mean, width, overall_width = forecast_direct(state, history, now + horizon, ahead[horizon - 1])
        if not overall_width < np.inf:
            continue
        iterated_width = out.scale[row, j, 0] * GAUSSIAN_HALF_WIDTH * widening(out.dof[row, j])
        iterated_width *= max(horizon / REACH, 1.0) ** UNCHECKED_POWER
        share = 1.0 / (1.0 + (overall_width / iterated_width) ** SHARPNESS)
        local, kind, _ = moment_of(state.profiles, history, now + horizon)
        share += (1.0 - share) * holiday_weight(state.profiles, local, kind)  # the iterated model knows no holidays

        out.mean[row, j, 0] += share * (mean - out.mean[row, j, 0])
        if share > DOMINANT_SHARE:
            out.dof[row, j] = DOF
        time_of_day_factor = (width / overall_width) ** min(share / DOMINANT_SHARE, 1.0)
        blended_width = _interpolated(overall_width, min(iterated_width, overall_width), share)
        half_width_in_scales = GAUSSIAN_HALF_WIDTH * widening(out.dof[row, j])
        out.scale[row, j, 0] = time_of_day_factor * blended_width / half_width_in_scales

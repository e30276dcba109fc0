"""The state of the direct forecaster, and the layout of its arrays. `direct.py` describes the method."""

from typing import NamedTuple

from simkit.agents.forecasters.auto.profiles import MEMORIES, Profiles
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting

# The entries of `Direct.recent`, which are departures from a profile, in scales.
NEWEST = 0  # from the slow weekly profile
PREVIOUS = 1  # the one before that
HOURS = 2  # their mean over some hours
DAILY = 3  # over about a day
WEEKLY = 4  # over some days
OF_KIND = 5  # the mean over some hours, from the profile of the kind of day
OF_QUICK_WEEK = 6  # likewise, from the quick weekly profile
OF_QUICK_DAY = 7  # and from the quick daily one
OF_SLOW_DAY = 8  # the newest, from the slow daily profile
BRIEF = 9  # the mean of the last few, from the slow weekly profile
RECENT = 10  # how many there are

# The features are those departures, a difference for each profile, two levels, the calendars, and then the inputs'.
QUICK_LEVEL_FEATURE = RECENT + len(MEMORIES)
SLOW_LEVEL_FEATURE = QUICK_LEVEL_FEATURE + 1
FIRST_CALENDAR_FEATURE = SLOW_LEVEL_FEATURE + 1
BY_WEEKDAY, BY_DATE, CALENDARS = range(3)  # the two ways to place a day in the year, and their number
FIRST_INPUT_FEATURE = FIRST_CALENDAR_FEATURE + CALENDARS
PER_INPUT = 4  # features: an input and its square, each at the forecast tick and at the origin
MOST_INPUTS = 4
BASE, SCALE, TICK, AFTER_FEATURES = range(4)  # what a row holds after its features

LAST_READING, LAST_DAY, SLOW_LEVEL = range(3)  # the entries of `Direct.last`
LOWEST, HIGHEST = range(2)  # of `Direct.bounds`
USUAL, SUM, TICKS, YEARS = range(4)  # of a day in `Direct.yearly`
MEAN, VARIANCE, COUNT = range(3)  # of a row of `Direct.input_moments`

PARTS = 8  # of the day, each with its own width of interval


class Direct(NamedTuple):
    """The state. A rung is one of the fitted horizons, with its own regression."""

    profiles: Profiles
    target: int  # its column in the history
    wait: int  # ticks, for a late value
    inputs: Indices  # the columns of those that are known ahead
    rungs: Setting[Ints]  # the horizon of each
    first: Setting[Ints]  # each rung's first row in `pending`
    recent: Floats
    last: Floats  # the newest reading, the newest day, and the mean of some readings
    bounds: Floats  # the lowest and the highest reading
    yearly: Floats  # (calendars, days, 4): the mean departure; the sum and the count of this year's; and the years
    input_moments: Floats  # (inputs, 3): the mean, the variance and the count
    input_profiles: Floats  # (2 × inputs, PARTS): the usual value of each standardised input, and of its square
    input_recent: Floats  # (2 × inputs,): the newest departures from those
    pending: Floats  # (rows, features + AFTER_FEATURES): each rung's, until their outcomes come
    products: Floats  # (rungs, features + 1, features): the normal equations, with their right-hand side last
    weights: Floats  # (rungs, features)
    widths: Floats  # (rungs, PARTS): 90% of the errors are within this, in scales
    reach: Floats  # (rungs,): and within this over the whole day, in the target's units
    rows: Floats  # (rungs,): how many each has learned
    done: Ints  # the newest tick that was learned
    expected: Scratch[Floats]
    row: Scratch[Floats]
    factor: Scratch[Floats]

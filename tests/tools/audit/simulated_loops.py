"""A small simulator of a PI loop, which the tests of `audit` share."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import simkit


def simulate(
    rows=4000,
    *,
    lag=60.0,
    dead_time=10,
    gain=2.0,
    integral_time=60.0,
    band=0.0,
    slip=1.0,
    noise=0.05,
    load=0.02,
    load_memory=2000.0,
    extra_load=0.0,
    setpoint=0.0,
    by_hand=np.nan,
    frozen=False,
    seed=0,
):
    """Return a PI loop at 1 s, on a lag of unit gain or, if `lag` is negative, on a level that fills in that time.

    From `gain` on, most arguments may have a value for each row. `by_hand` is the output in manual, and otherwise NaN.
    """
    random = np.random.default_rng(seed)
    loads = lfilter([load], [1, 1 / load_memory - 1], random.normal(size=rows)) + extra_load
    noises = noise * random.normal(size=rows)
    pole = np.exp(-1 / lag) if lag > 0 else 1.0
    push = 1 - pole if lag > 0 else -1 / lag
    schedule = np.broadcast_arrays(loads, noises, gain, band, setpoint, by_hand, frozen)
    state = integral = play = stem = reading = 0.0
    stems = [0.0] * dead_time
    logged = []
    for upset, error, kc, width, wanted, manual, is_frozen in zip(*(values.tolist() for values in schedule)):
        reading = reading if is_frozen else state + error
        proportional = kc * (wanted - reading)
        integral = min(max(integral + proportional / integral_time, -50), 50)
        output = min(max(integral + proportional, -50), 50)
        if not np.isnan(manual):
            output = manual
            integral = manual - proportional
        slack = width * (1 - slip) / 2
        play = min(max(play, output - slack), output + slack)
        stem = play if abs(play - stem) >= width * slip else stem
        stems.append(stem)
        state = pole * state + push * (stems[-1 - dead_time] + upset)
        logged.append((reading, wanted, output))
    return pd.DataFrame(logged, columns=["PV", "SP", "OP"]) + 50


FLOW = {"lag": 2.0, "dead_time": 1, "gain": 0.5, "integral_time": 2.5}
LEVEL = {"lag": -100.0, "dead_time": 3, "noise": 0.02, "load": 0.1, "load_memory": 500.0}


def entry_of(log, tag="X1", dt=1, **options):
    return simkit.audit(log.add_prefix(f"{tag}."), dt=dt, retune=0, **options).summary["loops"][0]


def finding_of(log, **options):
    return entry_of(log, **options)["finding"]


def between(first, stop, inside, outside=np.nan, rows=4000):
    ticks = np.arange(rows)
    return np.where((ticks >= first) & (ticks < stop), inside, outside)


def square(period, size, rows=4000):
    return size * (np.arange(rows) % period >= period / 2)

"""`auto` over a day or a fortnight beside Chronos-2 and MSTL, its intervals by the time of day, and `staff`."""

import desks
import load_series
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import simkit
from simkit.interfaces.forecast import quantiles
from simkit.methods.erlang import servers_needed


def walk(values, starts, horizon, levels):
    """Quantiles of shape (origins, horizons, levels), from one agent that goes through the series."""
    step = (values.index[1] - values.index[0]).total_seconds()
    agent = simkit.make_agent("auto", dt=step, start=values.index[0].to_pydatetime())
    by_origin = []
    for start in starts:
        agent.learn(values.to_numpy()[agent.tick + 1 : start, None])
        issued, floor = agent.forecasts(horizon)
        by_level = [np.maximum(quantiles(issued, level)[0], floor) for level in levels]
        by_origin.append(np.column_stack(by_level))
    return np.array(by_origin)


def loss(values):
    horizon, starts = load_series.origins(values)
    return load_series.pinball(values, walk(values, starts, horizon, load_series.LEVELS))


def table(folder):
    """The rivals need chronos-forecasting and statsforecast, which no dependency group has."""
    for name, (values, is_set_aside) in load_series.series(folder).items():
        auto = loss(values)
        over_chronos = auto / load_series.chronos(values)
        over_mstl = auto / load_series.mstl(values)
        yield name, "yes" if is_set_aside else "", f"{over_chronos:.2f}", f"{over_mstl:.2f}"


def bank(folder):
    calls = pd.read_csv(folder / "traffic" / "bank_calls.csv")
    return calls.Calls.set_axis(pd.to_datetime(calls.DateTime.str[:19])).asfreq("5min")


def coverage(folder):
    """The coverage of 90% intervals a day ahead, over the second half of a log, in each three hours."""
    vehicles, _ = load_series.series(folder)["I-94, vehicles"]
    for name, values, rows_a_day in (("Bank", bank(folder), 288), ("I-94", vehicles, 24)):
        stride = rows_a_day // 24 * 2 + rows_a_day // 288  # two hours, and one more row of five minutes
        starts = np.arange(len(values) // 2, len(values) - rows_a_day, stride)
        low, high = walk(values, starts, rows_a_day, [0.05, 0.95])[:, -1].T
        actual = values.iloc[starts + rows_a_day - 1]
        is_inside = actual.between(low, high)[actual.notna()]
        shares = is_inside.groupby(is_inside.index.hour // 3).mean()
        yield name, " ".join(f"{share:.0%}" for share in shares)


def _bank_day(calls, date):
    """The calls answered in time, all calls, the planned servers, and Erlang C's servers for the true counts."""
    past = calls[calls.index < date].rename_axis("time").reset_index()
    actual = calls[str(date.date())].to_numpy(float)
    servers = simkit.staff(past, "Calls", "time", 180, 20, 0.8).servers.to_numpy(float)
    loads = actual * 0.6  # in erlangs: a call takes 180 s of an interval of 300 s
    ideal = np.empty_like(loads)
    servers_needed(loads, 20 / 180, 0.8, 10_000, ideal)
    answered = desks.answered(actual.astype(int), servers, 300, 180, 20, np.random.default_rng(5))
    return answered.sum(), actual.sum(), servers.sum(), ideal.sum()


def staffing(folder, days=60):
    calls = bank(folder).dropna()
    dates = calls.index.normalize().unique()[-days:]
    by_day = Parallel(2)(delayed(_bank_day)(calls, date) for date in dates)
    answered, arrived, planned, ideal = np.sum(by_day, axis=0)
    yield f"{answered / arrived:.1%}", f"{planned / ideal:.3f}"

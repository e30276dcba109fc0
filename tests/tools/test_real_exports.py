"""Plans and forecasts from exports that overlap, leave rows out, or hold wild values."""

import numpy as np
import pandas as pd
import pytest

import simkit

HALF_HOURS = 48
MONDAY = pd.Timestamp("2024-01-01")


def counts(rates, days=21, seed=0):
    times = pd.date_range(MONDAY, periods=days * HALF_HOURS, freq="30min")
    return pd.DataFrame({"time": times, "calls": np.random.default_rng(seed).poisson(np.tile(rates, days))})


def office(rate=40, days=21, seed=0):
    frame = counts(np.full(HALF_HOURS, rate), days, seed)
    return frame[frame.time.dt.hour.between(8, 17)].reset_index(drop=True)


def calls_of(frame, seed=0):
    random = np.random.default_rng(seed)
    starts = frame.time.repeat(frame.calls).to_numpy()
    times = np.sort(starts + random.integers(0, 1800, starts.size).astype("m8[s]"))
    handled = 1 + random.exponential(180, times.size).round()
    return pd.DataFrame({"call id": 1000 + np.arange(times.size), "time": times, "aht": handled})


def servers(log, target=None, service="3min", **options):
    return simkit.staff(log, target, "time", service, **options).servers.tolist()


@pytest.mark.parametrize("target", [None, "call id"])
@pytest.mark.parametrize("joined", [False, True])
def test_calls_that_two_exports_share_count_once(target, joined):
    calls = calls_of(office())
    parts = [calls[: -len(calls) // 10], calls[len(calls) // 10 :]]
    plan = simkit.staff(pd.concat(parts) if joined else parts, target, "time", "aht")
    assert plan.servers.tolist() == servers(calls, service="aht")
    assert "duplicate" in plan.summary["advice"][0]


def test_exports_without_ids_that_overlap_count_once():
    frame = office()
    calls = calls_of(frame)[["time"]]
    assert servers([calls[:-500], calls[500:]]) == servers(calls)
    assert servers([frame[:-30], frame[30:]], "calls") == servers(frame, "calls")
    assert servers(pd.concat([frame[:-30], frame[30:]]), "calls") == servers(frame, "calls")


def test_two_queues_are_added_up_although_their_stamps_and_agents_coincide():
    queues = [calls_of(office(seed=seed), seed)[["time"]].apply(lambda t: t.dt.floor("min")) for seed in (1, 2)]
    for extra in ({}, {"agent id": 7}):
        plan = simkit.staff([queue.assign(**extra) for queue in queues], None, "time", "3min")
        assert plan.arrivals.mean() == pytest.approx(80, rel=0.05)


@pytest.mark.parametrize(
    ("name", "value", "options"),
    [
        ("aht (min)", 3.0, {}),
        ("aht_ms", 180_000, {}),
        ("aht", "0:03:00", {}),
        ("aht (mm:ss)", "3:00", {}),
        ("aht (min)", "3:00", {}),
        ("aht", pd.Timedelta(minutes=3), {}),
        ("aht", 3.0, {"service_unit": "min"}),
        ("aht", "3:00", {"service_unit": "min"}),
    ],
)
def test_handle_times_are_read_as_they_are_meant(name, value, options):
    plan = simkit.staff(office().assign(**{name: value}), "calls", "time", name, **options)
    assert plan.handle_time.tolist() == [180] * 20


@pytest.mark.parametrize("value", [3.0, "3:00"])
def test_handle_times_that_could_be_minutes_are_asked_about(value):
    with pytest.raises(simkit.InputError, match="`service_unit`"):
        servers(office().assign(aht=value), "calls", "aht")


def test_a_wild_count_is_set_aside_and_named():
    frame = office()
    wild = frame.copy()
    wild.loc[len(frame) - 15, "calls"] = 9999
    plan = simkit.staff(wild, "calls", "time", "3min")
    assert np.abs(plan.servers - servers(frame, "calls")).max() <= 1
    assert "9999" in plan.summary["advice"][0]


def test_a_weekly_peak_and_a_lasting_surge_are_not_wild():
    frame = office(days=35)
    is_monday = frame.time.dt.day_of_week == 0
    is_nine = frame.time.dt.strftime("%H:%M") == "09:00"
    frame.loc[is_monday & is_nine, "calls"] = 400
    frame.loc[300:305, "calls"] = 400
    assert not any("wild" in sentence for sentence in simkit.staff(frame, "calls", "time", "3min").summary["advice"])


def test_a_wild_handle_time_is_set_aside_and_named():
    calls = calls_of(office())
    wild = calls.copy()
    wild.loc[len(calls) - 300, "aht"] = 36_000
    plan = simkit.staff(wild, None, "time", "aht")
    assert plan.servers.sum() == pytest.approx(sum(servers(calls, service="aht")), abs=2)
    assert "36,000" in plan.summary["advice"][0]


@pytest.mark.parametrize("peak", [6, 80])
def test_rows_of_zero_may_be_absent_at_a_desk_that_never_closes(peak):
    frame = counts(0.02 + peak * np.sin(np.pi * (np.arange(HALF_HOURS) - 5) / HALF_HOURS) ** 8, days=28)
    plan = simkit.staff(frame[frame.calls > 0], "calls", "time", "3min")
    assert plan.time.iloc[0] == "2024-01-29T00:00:00"
    assert np.abs(plan.servers - servers(frame, "calls")).max() <= 1
    assert len(plan) == HALF_HOURS


def test_closed_weekends_do_not_lower_a_quiet_offices_forecast():
    frame = office(rate=2.5, days=33)
    frame = frame[(frame.time.dt.day_of_week < 5) & (frame.calls > 0)]
    plan = simkit.staff(frame, "calls", "time", "3min")
    assert plan.arrivals.mean() == pytest.approx(2.5, rel=0.1)


def test_a_quiet_office_is_still_closed_at_night():
    frame = office(rate=1.5)
    assert len(servers(frame[frame.calls > 0], "calls")) == 20


def test_the_first_interval_is_as_right_as_the_rest_past_a_million_calls_a_day():
    plan = servers(counts(np.full(HALF_HOURS, 22_000), days=9), "calls", "10min", interval="30min")
    assert plan[0] == pytest.approx(np.median(plan), rel=0.02)


def test_a_last_day_that_closes_early_is_whole():
    frame = office(days=20)
    is_weekday = frame.time.dt.day_of_week < 5
    is_early_on_saturday = (frame.time.dt.day_of_week == 5) & (frame.time.dt.hour < 14)
    frame = frame[is_weekday | is_early_on_saturday]
    plan = simkit.staff(calls_of(frame), None, "time", "3min")
    assert plan.time.iloc[0] == "2024-01-22T08:00:00"


def test_many_series_keep_counts_above_zero_and_name_one_that_ended_early():
    days = pd.date_range(MONDAY, periods=100)
    random = np.random.default_rng(0)
    shops = {"long": (days, random.poisson(20, 100)), "new": (days[-5:], [3, 40, 0, 25, 1]), "shut": (days[:50], 7)}
    frame = pd.concat([pd.DataFrame({"shop": name, "day": day, "sold": sold}) for name, (day, sold) in shops.items()])
    forecasts = simkit.forecast(frame, "sold", by="shop", time="day", horizon=3, workers=1)
    assert forecasts.low_90.min() >= 0
    assert "shop shut at 2024-02-19" in forecasts.summary["advice"][-1]


@pytest.mark.parametrize("order", [1, -1])
def test_exports_without_ids_that_were_pasted_into_one_file_count_once(order):
    calls = calls_of(office())[["time"]]
    assert servers(pd.concat([calls[:-500][::order], calls[500:][::order]][::order])) == servers(calls)


def test_an_id_in_capitals_tells_calls_apart():
    calls = calls_of(office()).rename(columns={"call id": "CONTACTID"})
    assert servers(pd.concat([calls, calls[500:]]).sort_values("time")) == servers(calls)


def test_a_wild_count_in_the_last_row_still_ends_its_day():
    frame = office()
    frame.loc[len(frame) - 1, "calls"] = 9999
    plan = simkit.staff(frame, "calls", "time", "3min")
    assert plan.time.iloc[0].startswith("2024-01-22T08:00")
    assert len(plan) == 20


def test_counts_of_bad_quality_are_set_aside():
    frame = office().assign(quality="Good")
    doubtful = frame.index[-30:-25]
    expected = servers(frame.drop(doubtful), "calls")
    frame.loc[doubtful, ["calls", "quality"]] = [150, "Bad"]
    assert servers(frame, "calls") == expected

"""Counts that add up, targets in each interval, a planner's inputs, and calendars."""

import io
from types import SimpleNamespace

import desks
import holidays
import numpy as np
import pandas as pd
import pytest
from support import command, mostly_slow

import simkit
from simkit.agents.forecasters.auto.direct_features import day_of_year
from simkit.core.simulation.migration import _by_calendar
from simkit.methods.erlang import servers_needed
from simkit.tools.staff.day_plans import Day, error_law

TIMES = pd.date_range("2026-01-05", periods=42 * 48, freq="30min")
RATES = np.where((TIMES.hour >= 8) & (TIMES.hour < 18), 60.0, 6.0)
COUNTS = pd.DataFrame({"time": TIMES, "n": np.random.default_rng(0).poisson(RATES)})


def planned(log=COUNTS, service=180, target="n", **options):
    return simkit.staff(log, target, "time", service, **options)


def each_call():
    random = np.random.default_rng(1)
    starts = TIMES.repeat(COUNTS.n)
    return pd.DataFrame({"time": starts + pd.to_timedelta(random.integers(1800, size=starts.size), "s"), "n": 1})


@pytest.mark.parametrize("target", ["n", "serial", None])
def test_a_row_for_each_call_gives_the_plan_of_the_counts(target):
    log = each_call().assign(serial=lambda calls: calls.index + 1000)
    pd.testing.assert_frame_equal(planned(log, target=target, dt="30min"), planned())


def test_queues_and_intervals_add_up():
    two = pd.concat([COUNTS.assign(queue=name) for name in "ab"])
    assert planned(two, dt="30min").arrivals.sum() == pytest.approx(2 * 1368, rel=0.04)
    assert planned(dt="2h").arrivals.to_numpy() == pytest.approx(
        planned().arrivals.to_numpy().reshape(-1, 4).sum(axis=1), abs=0.3
    )


def test_a_day_of_zeros_is_set_aside_and_said_to_be():
    plan = planned(COUNTS.assign(n=COUNTS.n.where(TIMES < "2026-02-15", 0)))
    assert plan.arrivals.sum() == pytest.approx(1368, rel=0.04)
    assert "outage" in plan.summary["advice"][0]


@pytest.mark.parametrize(("scale", "service", "within"), [(1, 180, 20), (0.1, 14_400, 600), (20, 3600, 60)])
def test_each_interval_meets_the_target_day_after_day(scale, service, within):
    found = desks.levels(scale * RATES[:48], service, within, np.random.default_rng(0))
    assert np.mean(found >= 0.75) >= 0.95
    assert np.median(found) < 0.95


def test_a_steady_load_gets_erlang_c():
    plan = planned(COUNTS.assign(n=1000))
    servers_needed(exact := np.array([100.0]), 20 / 180, 0.8, 1000, exact)
    assert set(plan.servers) == {exact[0]}
    assert plan.occupancy.mean() == pytest.approx(100 / exact[0], abs=0.002)


def test_each_bound_is_kept_and_pooling_saves():
    usual = planned()
    plan = planned(fewest=4, occupancy=0.55, mean_wait=2)
    assert usual.service_level.min() >= 0.8
    assert planned(pooled=True).servers.sum() < usual.servers.sum()
    assert plan.servers.min() == 4
    assert (plan.arrivals / 10 / plan.servers).max() <= 0.551
    assert plan.mean_wait.max() <= 2


def test_shrinkage_is_rounded_once():
    plan = planned(shrinkage=0.3)
    rounded_once = np.ceil(plan.on_duty / 0.7 - 0.01)
    rounded_twice = np.ceil(planned().servers / 0.7)
    assert (plan.servers == rounded_once).mean() > 0.95
    assert plan.servers.sum() < rounded_twice.sum()


def test_handle_times_and_their_spread_come_from_a_column():
    log = each_call()
    mean = np.where(log.time.dt.hour < 13, 120.0, 360.0)
    factors = np.random.default_rng(0).gamma(0.3, 1 / 0.3, len(log))
    steady = planned(log.assign(s=mean), "s")
    varied = planned(log.assign(s=mean * factors), "s")
    assert steady.handle_time[[20, 30]].tolist() == pytest.approx([120, 360], rel=0.05)
    assert steady.servers.sum() < varied.servers.sum()


@pytest.mark.parametrize(
    ("country", "part", "rest", "day"), [("IL", None, [4, 5], "2024-04-23"), ("GB", "ENG", [5, 6], "2024-04-01")]
)
def test_a_holiday_resembles_the_logs_own_rest_days(country, part, rest, day):
    times = pd.date_range("2022-01-01", day, inclusive="left")
    days = holidays.country_holidays(country, subdiv=part, years=range(2022, 2025))
    off = times.day_of_week.isin(rest) | times.isin(pd.to_datetime(list(days)))
    log = pd.DataFrame({"time": times, "n": np.random.default_rng(0).poisson(np.where(off, 250, 1000))})
    assert simkit.forecast(log, "n", time="time", holidays=country)["mean"][0] == pytest.approx(250, rel=0.2)


def test_a_part_is_found_in_any_letter_case():
    assert len(simkit.forecast(COUNTS, "n", time="time", holidays="de-augsburg")) == 1


@pytest.mark.parametrize("end", ["2024-05-26 12:00", "2024-07-03 12:00"])
def test_a_smooth_load_does_not_leap_beside_a_holiday(end):
    times = pd.date_range("2024-01-02", end, freq="30min")
    is_weekend = times.day_of_week > 4
    is_holiday = times.normalize().isin(pd.to_datetime(list(holidays.US(years=2024))))
    share_off = pd.Series(is_weekend | is_holiday).rolling(17, center=True, min_periods=1).mean()
    daily_cycle = np.sin(2 * np.pi * np.arange(times.size) / 48)
    load = 25_000 - 9000 * share_off + 3000 * daily_cycle
    log = pd.DataFrame({"time": times, "y": load + np.random.default_rng(0).normal(0, 100, times.size)})
    ahead = simkit.forecast(log, "y", time="time", holidays="US", horizon=96)
    assert ahead["mean"].diff().abs().max() < 1500


def test_follow_takes_categories(tmp_path):
    random = np.random.default_rng(0)
    sky = random.choice(["clear", "rain"], 400, p=[0.7, 0.3])
    effect = np.where(sky == "rain", 3, 0)
    log = pd.DataFrame({"y": np.roll(effect, 1) + random.normal(0, 0.1, 400), "sky": sky})
    log.to_csv(tmp_path / "log.csv", index=False)
    rows = f"{effect[-1]},rain\n3,clear\n"
    done = command("forecast", tmp_path / "log.csv", "--target", "y", "--inputs", "sky", "--follow", stdin=rows)
    assert pd.read_csv(io.StringIO(done.stdout))["mean"][1:].tolist() == pytest.approx([3, 0], abs=0.3)


@pytest.mark.parametrize("seed", mostly_slow(range(12), 2))
def test_erlang_c_lands_near_its_target(seed):
    assert 0.78 <= desks.policy_trial(seed) <= 0.86


def test_a_holiday_keeps_its_place_in_the_year():
    state = SimpleNamespace(yearly=np.zeros((2, 366, 4)))
    days = holidays.US(years=range(1990, 2060), observed=False)
    for name, calendar in (("Thanksgiving Day", 0), ("Labor Day", 0), ("Christmas Day", 1), ("New Year's Day", 1)):
        numbers = (pd.to_datetime(days.get_named(name, lookup="exact")) - pd.Timestamp("1969-12-29")).days
        assert len({day_of_year(state, calendar, number) for number in numbers}) == 1


def test_the_yearly_profile_of_format_2_keeps_each_days_value():
    state = SimpleNamespace(yearly=np.zeros((2, 366, 4)))
    yearly = np.random.default_rng(0).random((2, 366, 4))
    today = 20_000
    moved = _by_calendar(yearly, today)
    for day in range(today - 20, today + 1, 3):
        assert moved[1, day_of_year(state, 1, day), 0] == yearly[1, int(day % 365.25), 0]
    assert moved[0, day_of_year(state, 0, today), 0] == yearly[0, today % 364, 0]


def test_calls_that_end_at_noon_are_planned_from_the_unfinished_interval():
    log = each_call()
    assert planned(log[log.time < "2026-02-15 12:10"]).time[0] == "2026-02-15T12:00:00"


def test_a_quiet_desk_is_closed_at_night_and_open_between_its_calls():
    log = each_call()
    lull = (log.time.dt.day_of_week == 0) & (log.time.dt.hour == 12)
    few_calls = log[log.time.dt.hour.between(8, 17) & ~lull][::30]
    hours = pd.to_datetime(planned(few_calls).time).dt.hour
    assert hours.tolist() == sorted([*range(8, 18)] * 2)


def test_rows_that_an_overlap_repeats_count_once():
    pd.testing.assert_frame_equal(planned(pd.concat([COUNTS, COUNTS[-300:]])), planned())


def test_one_freak_day_does_not_widen_every_plan():
    random = np.random.default_rng(0)
    mean = np.linspace(50, 200, 24)
    days = [Day(np.arange(24), mean, mean, random.poisson(mean * random.normal(1, 0.05, 24))) for _ in range(30)]
    freak = days[0]._replace(actual=5 * mean)
    powers_of_100 = [1, 100, 100**2]  # the variance is a polynomial in the forecast
    usual = error_law(days, 1) @ powers_of_100
    freakish = error_law([*days, freak], 1) @ powers_of_100
    assert usual == pytest.approx(25, rel=0.5)
    assert freakish < 4 * usual

"""Loads a day ahead, calendars, many series, and plans."""

import io

import numpy as np
import pandas as pd
import pytest
from support import command, example, first_order, score

import simkit
from simkit.methods.erlang import servers_needed

HOLIDAYS = pd.to_datetime(["2024-01-15", "2024-02-19", "2024-05-27"])


def calls(end="2024-04-05 23:00", seed=0, step="h", closed=False):
    """Counts of 30 by day and 0.2 by night, and of a third as many at weekends and on holidays."""
    times = pd.date_range("2024-01-02", end, freq=step)
    is_day_off = (times.day_of_week > 4) | times.normalize().isin(HOLIDAYS)
    is_daytime = (times.hour >= 8) & (times.hour < 18)
    rates = np.where(is_daytime, np.where(is_day_off, 10, 30), 0.2)
    log = pd.DataFrame({"time": times, "n": np.random.default_rng(seed).poisson(rates)})
    return log[is_daytime & ~is_day_off] if closed else log


def test_intervals_follow_the_time_of_day_and_suit_small_counts():
    ahead = simkit.forecast(calls("2024-04-03 23:00"), "n", time="time", horizon=24, holidays="US")
    night = ahead.iloc[1:6]
    day = ahead.iloc[9:17]
    assert night.high_90.max() < 1.6
    assert night.low_90.min() >= 0
    assert day["mean"].mean() == pytest.approx(30, abs=2)
    assert (day.high_90 - day.low_90).mean() == pytest.approx(18, rel=0.25)


def test_a_holiday_is_a_kind_of_day(tmp_path):
    log = calls("2024-05-26 23:00")
    (tmp_path / "days.csv").write_text("date\n" + "\n".join(HOLIDAYS.astype(str)))
    for calendar in ("US", str(tmp_path / "days.csv")):
        ahead = simkit.forecast(log, "n", time="time", horizon=24, holidays=calendar)
        assert ahead["mean"][12:16].mean() == pytest.approx(10, abs=5)
    with pytest.raises(simkit.InputError, match="neither a file nor a country"):
        simkit.forecast(log, "n", time="time", holidays="Atlantis")


def test_nothing_is_forecast_while_closed():
    ahead = simkit.forecast(calls(closed=True), "n", time="time", horizon=72).dropna()
    assert ahead.time.str[:13].tolist() == [f"2024-04-08T{hour:02}" for hour in range(8, 18)]
    assert ahead["mean"].to_numpy() == pytest.approx(30, abs=6)


def test_the_page_says_why_closed_hours_are_empty(tmp_path):
    simkit.forecast(calls(closed=True), "n", time="time", horizon=72, out=tmp_path / "r")
    assert "62 of the 72 fall in hours that the log shows to be closed" in (tmp_path / "r" / "report.html").read_text()


@pytest.mark.parametrize(("rows", "period"), [(60, None), (200, 96)])
def test_compare_takes_no_season_that_is_longer_than_its_log(rows, period):
    agents = simkit.compare(calls(step="15min")[:rows], "n", time="time").scenario["agents"]
    assert agents.get("seasonal_naive", {}).get("period") == period


def test_a_curved_effect_of_a_known_input_counts_a_day_ahead():
    log = calls("2024-06-01")
    random = np.random.default_rng(1)
    log["heat"] = random.normal(size=len(log) // 24 + 1).repeat(24)[: len(log)]
    log["n"] += 10 * log.heat**2
    result = simkit.compare(log, "n", ["heat"], known_ahead=["heat"], time="time", horizons=24)
    assert score(result, "auto", "rmse") < 0.6 * (10 * log.heat**2).std()


def test_words_are_categories_and_a_saved_agent_finds_them_again(tmp_path):
    random = np.random.default_rng(0)
    sky = random.choice(["clear", "rain", "snow"], 600, p=[0.6, 0.3, 0.1])
    effects = {"clear": 0, "rain": 3, "snow": -5}
    delayed_effect = np.roll([effects[word] for word in sky], 1)
    path = tmp_path / "log.csv"
    pd.DataFrame({"y": delayed_effect + 0.1 * random.normal(size=600), "sky": sky}).to_csv(path, index=False)
    result = simkit.compare(path, "y", ["sky"])
    assert result.summary["agents"]["least_squares"]["parameters"]["sky=snow_lag1"] == pytest.approx(-5, abs=0.1)
    expected = effects[sky[-1]]
    assert simkit.forecast(path, agent=result.winner)["mean"][0] == pytest.approx(expected, abs=0.3)


def test_tags_name_columns(tmp_path):
    wide = first_order(300).rename(columns={"y": "TI101", "u": "FC7"})
    wide["time"] = pd.date_range("2024", periods=300, freq="min")
    wide.melt("time", var_name="tag").to_csv(tmp_path / "long.csv", index=False)
    found = simkit.forecast(tmp_path / "long.csv", "TI101", ["FC7"], time="time")
    expected = simkit.forecast(wide, "TI101", ["FC7"], time="time")
    pd.testing.assert_frame_equal(found, expected)


def test_one_bad_series_stops_no_other(tmp_path):
    good = {name: calls("2024-01-20", seed) for seed, name in enumerate("ab")}
    parts = {**good, "empty": good["a"].assign(n=np.nan)}
    pd.concat(parts, names=["shop"]).reset_index(0).to_csv(tmp_path / "log.csv", index=False)
    done = command("forecast", tmp_path / "log.csv", "--target", "n", "--time", "time", "--by", "shop", "--horizon", 3)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert done.returncode == 0
    assert "empty" in done.stderr
    assert table.shop.tolist() == [*"aaabbb"]
    np.testing.assert_allclose(table["mean"][3:], simkit.forecast(good["b"], "n", time="time", horizon=3)["mean"])


def test_a_plan_is_near_erlang_c_and_a_queue_replays_it(tmp_path):
    log = calls("2024-04-08 23:00", step="15min", closed=True)
    log[:-40].to_csv(tmp_path / "past.csv", index=False)
    options = (
        "--target",
        "n",
        "--time",
        "time",
        "--service",
        "5min",
        "--within",
        "20s",
        "--share",
        0.8,
        "--interval",
        "30min",
    )
    plan = pd.read_csv(io.StringIO(command("staff", tmp_path / "past.csv", *options, "--out", tmp_path / "r").stdout))
    servers_needed(np.array([10.0]), 20 / 300, 0.8, 100, exact := np.zeros(1))
    assert list(plan)[:4] == ["time", "arrivals", "servers", "service_level"]
    assert len(plan) == 20
    assert plan.time[0] == "2024-04-08T08:00:00"
    assert plan.servers.mean() == pytest.approx(exact[0], abs=1)
    assert plan.arrivals.mean() == pytest.approx(60, rel=0.05)
    log[-80:].to_csv(tmp_path / "two days.csv", index=False)
    queue = {
        "type": "queue",
        "arrivals": {"log": {"file": str(tmp_path / "two days.csv"), "column": "n", "time": "time"}},
        "service": {"mean": "5min"},
    }
    agents = {
        "plan": {"type": "plan", "file": str(tmp_path / "r" / "plan.csv")},
        "fixed": {"type": "fixed_servers", "servers": 15},
    }
    result = simkit.run({"environment": queue, "agents": agents, "warmup": 0, "replications": 3})
    assert score(result, "fixed", "server_hours") == pytest.approx(15 * 20)
    assert score(result, "plan", "server_hours") == pytest.approx(
        10 * plan.servers[0] + plan.servers.sum() / 2, rel=0.02
    )


def test_shrinkage_needs_more_servers_and_impatience_fewer():
    log = calls(step="15min", closed=True)
    usual, shrunk, impatient = (
        simkit.staff(log, "n", "time", "5min", **keys).servers.sum()
        for keys in ({}, {"shrinkage": 0.3}, {"patience": "1min"})
    )
    assert impatient < usual
    assert shrunk == pytest.approx(usual / 0.7, rel=0.05)


@pytest.mark.parametrize("keys", [{}, {"patience": {"mean": "1min"}}])
def test_the_untuned_policy_aims_at_its_level(keys):
    arrivals = {"rate": "20/min", "modulation": {"times": [0.6, 1, 1.5], "dwell": "2h"}}
    scenario = example("autoscaling", replications=2, agents={"c": "erlang_c"})
    result = simkit.run({**scenario, "environment": {**scenario["environment"], "arrivals": arrivals, **keys}})
    assert 0.9 < score(result, "c", "service_level") < 0.94

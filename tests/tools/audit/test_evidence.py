"""Loops whose finding is known, on long and untidy records. `identify` and `audit` must agree on them."""

import numpy as np
import pandas as pd
import plant_exports
import pytest
from scipy.signal import lfilter
from simulated_loops import FLOW, LEVEL, between, entry_of, finding_of, simulate, square

import simkit

QUICK_CYCLE = pytest.mark.xfail(strict=True, reason="A limit cycle of six rows is called oscillating.")


def test_an_unstable_loop_oscillates_although_its_set_point_steps():
    entry = entry_of(simulate(gain=9.0, integral_time=40.0, dead_time=11, setpoint=square(1000, 0.5)))
    assert entry["finding"] == "oscillating"
    assert entry["oscillation"]["cause"] == "tuning"


def test_regular_steps_of_the_set_point_are_no_cycle():
    assert finding_of(simulate(setpoint=square(160, 3.0))) == "good"


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (FLOW | {"band": between(2320, 4120, 2.0, 0.0, 4120)}, "stiction"),
        ({"gain": between(2320, 4120, 8.0, 2.0, 4120)}, "oscillating"),
        (FLOW | {"gain": between(2320, 4120, 0.02, 0.3, 4120)}, "sluggish"),
    ],
)
def test_a_fault_after_a_spell_in_manual_is_found_with_its_start(fault, finding):
    entry = entry_of(simulate(4120, by_hand=between(2200, 2320, 0.0, rows=4120), **fault))
    assert entry["finding"] == finding
    assert entry["since"] == pytest.approx(2320, abs=400)
    assert entry["until"] is None
    assert "since about" in entry["evidence"]


@pytest.mark.parametrize("moves", [1, 10])
def test_an_output_that_does_not_answer_its_error_is_in_manual(moves):
    by_hand = np.random.default_rng(1).normal(size=moves).round(1).repeat(4000 // moves)
    assert finding_of(simulate(by_hand=by_hand)) == "manual"


def test_a_spell_in_manual_is_a_finding_only_if_it_is_long_or_goes_on():
    assert finding_of(simulate(by_hand=between(1000, 2200, 1.0))) == "good"
    assert finding_of(simulate(by_hand=between(2800, 4000, 1.0))) == "manual"
    assert finding_of(simulate(by_hand=between(1000, 3000, 1.0))) == "manual"


def test_an_output_at_its_limit_is_saturated_in_any_unit():
    log = simulate(extra_load=between(2000, 4000, -60.0, 0.0))
    assert finding_of(log.assign(OP=4 + 0.16 * log.OP)) == "saturated"
    assert finding_of(log.drop(columns="SP")) == "saturated"


def untidy(log, how):
    log = log.copy()
    if how == "output rounded":
        log["OP"] = log.OP.round(1)
    elif how == "both rounded":
        log = log.round(2)
    elif how == "reading rounded coarsely":
        log["PV"] = log.PV.round(1)
    elif how == "readings missing":
        log.loc[np.random.default_rng(2).random(len(log)) < 0.3, "PV"] = np.nan
    elif how == "held":
        log = log.iloc[np.arange(len(log)) // 10 * 10].reset_index(drop=True)
    elif how == "held through an outage":
        log.iloc[3000:5000] = log.iloc[3000]
    return log


@pytest.mark.parametrize("noise", [0.002, 0.03])
@pytest.mark.parametrize(
    "how",
    [
        "output rounded",
        "both rounded",
        "reading rounded coarsely",
        "readings missing",
        "held",
        "held through an outage",
    ],
)
def test_how_a_good_slow_loop_was_logged_is_no_finding(how, noise):
    log = simulate(14_400, lag=300.0, dead_time=40, gain=2.0, integral_time=300.0, noise=noise)
    assert finding_of(untidy(log, how)) == "good"


def test_a_sensor_that_froze_for_8_of_72_hours_is_found():
    entry = entry_of(simulate(4320, **FLOW, frozen=between(2000, 2480, True, False, 4320)), dt=60)
    assert entry["finding"] == "sensor"
    assert [entry["since"], entry["until"]] == pytest.approx([2000 * 60, 2480 * 60], rel=0.01)


def test_an_hour_of_frozen_readings_counts_however_long_the_record():
    assert finding_of(simulate(**FLOW, frozen=between(2000, 2100, True, False)), dt=60) == "sensor"
    assert finding_of(simulate(**FLOW, frozen=between(2000, 2100, True, False)), dt=1) == "good"


def test_a_sticky_valve_on_a_quiet_process_is_no_frozen_sensor():
    log = simulate(**FLOW | {"gain": 0.1}, band=2.0, noise=0.0, load=0.0, setpoint=0.7)
    assert finding_of(log.round(3)) == "stiction"


def test_a_detuned_loop_is_sluggish_although_its_loads_fade_by_themselves():
    entry = entry_of(
        simulate(12_000, lag=12.0, dead_time=1, gain=0.3, integral_time=30.0, noise=0.01, load_memory=100.0)
    )
    assert entry["harris_index"] < 0.15
    assert entry["finding"] == "sluggish"


def test_a_long_dead_time_is_no_fault_of_the_tuning():
    log = simulate(8000, lag=5.0, dead_time=60, gain=0.04, integral_time=5.0, setpoint=square(3000, 3.0, 8000))
    assert finding_of(log) == "good"


@pytest.mark.parametrize("integral_time", [500.0, 2000.0, np.inf])
def test_a_level_that_is_meant_to_float_is_good(integral_time):
    assert finding_of(simulate(12_000, **LEVEL, gain=0.2, integral_time=integral_time), tag="LIC1") == "good"


def test_a_standing_offset_is_a_fault_in_a_flow_and_not_in_a_level():
    assert finding_of(simulate(**FLOW | {"integral_time": np.inf}, setpoint=10.0), tag="FIC1") == "sluggish"
    assert finding_of(simulate(**LEVEL, integral_time=np.inf, extra_load=20.0), tag="LIC1") == "good"


def test_a_temperature_that_follows_its_steps_slowly_is_sluggish_and_a_level_need_not_be():
    log = simulate(6000, **LEVEL | {"load": 0.01}, gain=0.5, integral_time=1500.0, setpoint=square(2000, 4.0, 6000))
    assert finding_of(log, tag="TIC1") == "sluggish"
    assert finding_of(log, tag="LIC1") == "good"


def test_a_limit_cycle_is_found_without_a_set_point():
    entry = entry_of(simulate(1000, **FLOW, band=2.0, slip=0.5, setpoint=0.4, load=0.002).drop(columns="SP"))
    assert entry["finding"] == "stiction"
    assert entry["oscillation"]


def test_a_sticky_slave_is_found_without_its_set_point():
    wanted = 3 * np.sin(np.arange(1500) / 3) + lfilter([0.3], [1, -0.9], np.random.default_rng(3).normal(size=1500))
    log = simulate(1500, lag=0.1, dead_time=0, gain=0.1, integral_time=0.5, band=2.0, slip=0.2, setpoint=wanted)
    log["PV"] = log.PV.shift(-1)  # the flow answers within the row
    assert finding_of(log.drop(columns="SP")) == "stiction"


def test_a_few_slips_are_enough_where_the_error_lingers_and_cutting_rows_changes_nothing():
    wanted = between(300, 751, -1.5, 0.0, 751)
    log = simulate(751, **FLOW | {"gain": 0.05}, band=1.8, slip=0.1, noise=0.2, load=0.002, setpoint=wanted, seed=1)
    assert [finding_of(part) for part in (log, log[7:], log[:-7])] == ["stiction"] * 3


def test_a_valve_that_passes_nothing_is_stuck_shut():
    log = pd.DataFrame({"PV": 0.0, "SP": 2.5, "OP": np.linspace(5, 75, 700)})
    assert entry_of(log)["stuck_shut"]
    assert finding_of(log) == "stiction"


def test_a_plant_that_was_shut_down_is_not_judged():
    log = simulate(**FLOW).assign(MODE=np.where(np.arange(4000) < 300, "AUTO", "OOS"))
    assert "shut down" in entry_of(log)["evidence"]


def test_noise_at_the_valve_is_sized_only_by_a_range_that_is_known():
    log = simulate(**FLOW, noise=20.0, load=0.0)
    assert finding_of(log) == "sensor"  # the tag X1.OP is in per cent
    unscaled = log.rename(columns={"OP": "CO"})
    assert entry_of(unscaled)["noise_at_valve"] is None
    assert finding_of(unscaled, output_range=(0, 1000)) == "good"


def test_straight_lines_between_few_samples_are_the_historians_fault():
    log = simulate(**FLOW, band=2.0, setpoint=0.7)
    kept = np.flatnonzero(np.random.default_rng(0).random(4000) < 0.08)
    entry = entry_of(log.assign(PV=np.interp(np.arange(4000), kept, log.PV[kept])))
    assert entry["finding"] == "sensor"
    assert entry["compression"] == pytest.approx(12.5, rel=0.2)


def test_a_daily_cycle_comes_from_outside():
    days = np.arange(4000) / 288
    daily = np.sin(2 * np.pi * days + np.random.default_rng(0).normal(0, 0.06, 4000).cumsum())
    entry = entry_of(simulate(gain=0.5, noise=0.01, load=0.0, extra_load=daily), dt=300)
    assert entry["oscillation"]["cause"] == "upstream"


@pytest.mark.parametrize("seed", [pytest.param(1, marks=[QUICK_CYCLE, pytest.mark.slow]), 2, 3])
def test_the_slaves_valve_is_blamed_and_not_the_masters_tuning(seed):
    master, _, slave, _ = plant_exports.cascade(seed, "stiction", 6000)
    summary = simkit.audit(plant_exports.as_export({"LIC1": master, "FIC2": slave}), retune=0).summary
    worst, other = summary["loops"]
    assert (worst["tag"], worst["finding"], worst["master"]) == ("FIC2", "stiction", "LIC1")
    assert other["slave"] == "FIC2"
    assert other["finding"] == "good" or "Put its slave, FIC2, right first" in other["action"]


def test_a_cycle_too_quick_for_its_log_does_not_clear_the_valve():
    _, _, slave, _ = plant_exports.cascade(1, "stiction", 6000)
    entry = entry_of(slave, dt=10)
    assert entry["oscillation"]["period"] < 80
    assert entry["finding"] == "stiction" or "rule out the valve" in entry["action"]


def test_a_loop_that_was_detuned_midway_is_judged_by_its_new_settings():
    log, truth = plant_exports.single_loop((55, 0), "temperature", "sluggish", 25_920)
    entry = entry_of(log, dt=1)
    assert entry["finding"] == "sluggish"
    assert entry["since"] == pytest.approx(truth.onset, abs=1000)


def test_a_loop_that_was_mended_midway_is_good_and_has_its_new_gain():
    entry = entry_of(simulate(**FLOW | {"gain": between(2000, 4000, 0.5, 0.02)}))
    assert entry["finding"] == "good"
    assert entry["controller"]["gain"] == pytest.approx(0.5, rel=0.2)


def test_an_output_that_creeps_by_its_rounding_shows_its_integral_time():
    log, _ = plant_exports.single_loop((55, 6), "temperature", "sluggish", 25_920)
    design = plant_exports.draw_design(np.random.default_rng([38, 55, 6]), "temperature")
    assert entry_of(log, dt=10)["controller"]["integral_time"] == pytest.approx(design.integral_time, rel=0.4)


def test_missing_readings_leave_harris_index_about_as_it_was():
    log = simulate(8000, noise=0.005, setpoint=square(3000, 3.0, 8000))
    whole = entry_of(log)["harris_index"]
    log.loc[np.random.default_rng(2).random(len(log)) < 0.1, "PV"] = np.nan
    assert entry_of(log)["harris_index"] == pytest.approx(whole, rel=0.25)


def test_identify_and_audit_agree_on_a_valve_whose_set_point_steps_unlogged():
    band = between(3000, 6000, 1.0, 0.0, 6000)
    log = simulate(6000, **FLOW, band=band, setpoint=square(2400, 8.0, 6000) + 0.3).drop(columns="SP")
    summary = simkit.identify(log, "PV", "OP", dt=1).summary
    assert "was inferred" in " ".join(summary["advice"])
    assert finding_of(log) == "stiction"
    assert summary["valves"]["OP"]["band"] == pytest.approx(1.0, rel=0.25)


def test_a_master_has_no_valve_to_stick():
    master = simulate(**LEVEL, gain=3.0, integral_time=40.0, band=3.0)
    wanted = 2 * master.OP
    slave = simulate(**FLOW | {"gain": 0.02}, setpoint=wanted - 100, seed=1)
    assert finding_of(master) == "stiction"
    loops = simkit.audit(pd.concat([master.add_prefix("A."), slave.add_prefix("B.")], axis=1), dt=1, retune=0).summary
    (entry,) = (entry for entry in loops["loops"] if entry["tag"] == "A")
    assert entry["stiction"] is None
    assert "Put its slave, B, right first" in entry["action"]


def test_a_slave_that_follows_its_cycling_set_point_is_good():
    assert finding_of(simulate(**FLOW, setpoint=3 * np.sin(np.arange(4000) / 50))) == "good"
    entry = entry_of(simulate(**FLOW, setpoint=3 * np.sin(np.arange(4000) / 5)))
    assert entry["oscillation"]["cause"] == "setpoint"


def dated(log, day):
    return log.add_prefix("FIC1.").assign(time=pd.date_range(f"2026-03-{day:02}", periods=len(log), freq="10s"))


def test_records_of_one_tag_are_one_loop_with_a_history(tmp_path):
    sticky = FLOW | {"band": 2.0, "setpoint": 0.7}
    logs = {9: sticky, 1: FLOW, 5: sticky, 12: FLOW | {"gain": 0.01}, 20: FLOW}
    for day, keys in logs.items():
        dated(simulate(1000, **keys, seed=day), day).to_csv(tmp_path / f"{day}.csv", index=False)
    paths = [tmp_path / f"{day}.csv" for day in logs]
    summary = simkit.audit(paths[:-1], tmp_path / "audit", retune=0).summary
    (tag,) = summary["tags"]
    assert summary["verdict"] == "1 of 1 loops needs attention: 1 stiction."
    assert [record["finding"] for record in tag["history"]] == ["good", "stiction", "stiction", "sluggish"]
    assert tag["since"] == "2026-03-05T00:00:00"
    assert len(summary["loops"]) == 4
    assert (tmp_path / "audit" / "report.html").read_text().count("<article") == 1
    assert simkit.audit(paths, retune=0).summary["tags"][0]["finding"] == "good"


def test_the_proportional_band_in_a_report_follows_the_span():
    fit = simkit.identify(simulate(2000, setpoint=square(700, 4.0, 2000)), "PV", "OP", "SP", dt=1, span=(0, 400))
    (listing,) = (listing for listing in (*fit.page().leading, *fit.page().listings) if listing.title == "PID settings")
    assert float(listing.rows[0][-1]) == pytest.approx(100 / (2.0 * 400 / 100), rel=0.03)


def test_the_figure_zooms_to_the_evidence():
    log = simulate(12_000, **FLOW, band=between(9000, 12_000, 2.0, 0.0, 12_000), setpoint=0.7)
    axes = simkit.audit(log, dt=10, retune=0).plot()[0]
    hours = axes.lines[0].get_xdata()
    assert hours.min() > 9000 / 360
    assert np.ptp(hours) < 3


@pytest.mark.parametrize("band", [0.0, 2.0])
@pytest.mark.parametrize("named", ["SP", None])
def test_identify_and_audit_agree_on_the_valve_and_the_cycle(band, named):
    log = simulate(2000, **FLOW, band=band, setpoint=0.7, load=0.05)
    log = log if named else log.drop(columns="SP")
    entry = entry_of(log)
    summary = simkit.identify(log, "PV", "OP", named, dt=1).summary
    assert bool(summary["valves"]) == bool(entry["stiction"]) == (band > 0)
    assert bool(summary["oscillation"]) == bool(entry["oscillation"])
    if band:
        assert summary["valves"]["OP"]["band"] == entry["stiction"]["band"]

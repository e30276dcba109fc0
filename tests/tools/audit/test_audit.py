"""The audit, on simulated exports, and settings for control systems against plain versions of their algorithms."""

import json

import audit
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import command

import simkit
from simkit.tools.loops.performance import harris_index

CASES = {"good": "good", "stiction": "stiction", "tight": "oscillating", "upstream": "oscillating"}
CASES |= {name: name for name in ("sluggish", "saturated", "manual", "sensor")}


@pytest.fixture(scope="module")
def export():
    sticky = audit.simulated(3, "stiction").add_prefix("L501.")
    sluggish = audit.simulated(11, "sluggish").add_prefix("L504.")
    return audit.export(list(CASES), first=500).assign(**sticky, **sluggish)


def entries_by_tag(summary):
    return {entry["tag"]: entry for entry in summary["loops"]}


def findings(*arguments, **options):
    summary = simkit.audit(*arguments, retune=0, **options).summary
    return {entry["tag"]: entry["finding"] for entry in summary["loops"]}


def test_every_finding_is_named_worst_first_with_its_page_and_its_table(export, tmp_path):
    hostile_tag = "=<b>1"
    export.rename(columns=lambda name: name.replace("L501", hostile_tag)).to_csv(tmp_path / "plant.csv", index=False)
    done = command("audit", tmp_path / "plant.csv", "--out", tmp_path / "r", "--json")
    loops = entries_by_tag(json.loads(done.stdout))
    in_order_of_cases = sorted(loops, key=lambda tag: tag[-1])
    assert [loops[tag]["finding"] for tag in in_order_of_cases] == list(CASES.values())
    worst, *_, best = loops
    assert (worst, best) == (hostile_tag, "L500")
    assert loops["L502"]["oscillation"]["cause"] == "tuning"
    assert loops["L503"]["oscillation"]["cause"] == "upstream"
    page = (tmp_path / "r" / "report.html").read_text()
    assert page.count("<article") == 8
    assert "<b>1" not in page
    assert pd.read_csv(tmp_path / "r" / "loops.csv")["tag"][0] == f"'{hostile_tag}"


@pytest.mark.slow
def test_the_family_is_named_rightly():
    found = [audit.trial(seed) for seed in range(20_000, 20_120)]
    assert np.mean([entry["finding"] == CASES.get(case, "good") for case, entry in found]) >= 0.9
    assert sum(entry["finding"] != "good" for case, entry in found if case == "good") <= 2


def test_long_exports_other_endings_and_a_mapping_give_the_same(export, tmp_path):
    expected = {"L500": "good", "L506": "manual"}
    wide = export.filter(regex="time|L50[06]")[::-1]
    wide.melt("time", var_name="tag").to_csv(tmp_path / "long.csv", index=False, sep=";")
    assert findings(tmp_path / "long.csv") == expected

    def with_other_ending(name):
        return name.replace(".OP", "_mv (%)").replace(".SP", ":Sv").replace(".PV", "/PV.CV")

    assert findings(wide.rename(columns=with_other_ending)) == expected
    mapping = {"L500": {"pv": "a", "sp": "b", "op": "c"}, "L506": {"pv": "e", "sp": "f", "op": "g", "mode": "h"}}
    assert findings(wide.set_axis(list("tabcdefgh"), axis=1), loops=mapping) == expected


def test_what_cannot_be_read_is_listed_and_stops_no_other(export, tmp_path):
    broken = export.filter(regex="time|L50[056]").astype({"L505.PV": object}).drop(columns="L506.OP")
    broken.loc[7, "L505.PV"] = "1.2.3"
    broken.to_csv(tmp_path / "a.csv", index=False)
    loops = entries_by_tag(simkit.audit([tmp_path / "a.csv", tmp_path / "b.csv"]).summary)
    assert loops["L500"]["finding"] == "good"
    assert "line 9" in loops["L505"]["error"]
    assert "its output" in loops["L506"]["error"]
    assert "no such file" in loops["b"]["error"]
    with pytest.raises(simkit.InputError, match="`loops`"):
        simkit.audit(pd.DataFrame({"a": [1, 2], "b": [3, 4]}))


def test_without_a_set_point_a_loop_is_judged_as_far_as_it_can_be(export):
    assert findings(export.filter(regex=r"time|L50[036]\.(PV|OP)")) == {
        "L500": "unknown",
        "L503": "oscillating",
        "L506": "manual",
    }


def sticky_flow(random):
    """A flow under a PI, whose valve slips once its command is 2 away."""
    flow = stem = integral = 0.0
    rows = []
    for noise in random.normal(0, 0.02, 3000):
        error = 0.7 - flow - noise
        integral += 0.1 * error
        command = integral + 0.3 * error
        if abs(command - stem) > 2:
            stem = command
        rows.append((50 + flow + noise, 50.7, 50 + command))
        flow += 0.5 * (stem - flow)
    return pd.DataFrame(rows, columns=["A.PV", "A.SP", "A.OP"])


def test_loops_that_follow_a_sticky_valve_are_sent_to_it():
    random = np.random.default_rng(0)
    source = sticky_flow(random)
    upset = lfilter([0, 0.1], [1, -0.9], source["A.PV"] - 50.7) + random.normal(0, 0.02, 3000)
    error = -lfilter([1, -1.9, 0.9], [1, -1.79, 0.8], upset)
    follower = {"B.PV": 20 - error, "B.SP": 20, "B.OP": 40 + error + 0.1 * error.cumsum()}
    summary = simkit.audit(source.assign(**follower), dt=10).summary
    (group,) = summary["groups"]
    assert group["loops"] == ["A", "B"]
    assert group["source"] == "A"
    assert summary["loops"][0]["stiction"]["band"] == pytest.approx(2, rel=0.15)
    assert "at A" in summary["loops"][1]["action"]


def test_harris_index_has_its_closed_form():
    covariances = 0.9 ** np.arange(300)
    assert harris_index(covariances, dead_time=0) == pytest.approx(1 - 0.9**2)
    assert harris_index(covariances, dead_time=3) == pytest.approx(1 - 0.9**8)


def slow_loop(gain=-0.5):
    """A lag of 40 s behind a dead time of 10 s, at 1 s, under a PI that is ten times too gentle."""
    setpoint = np.repeat([0, 3, 0, -3, 0, 3], 660)
    noise = np.random.default_rng(0).normal(0, 0.02, setpoint.size)
    pole = np.exp(-1 / 40)
    plant_numerator = np.append(np.zeros(11), gain * (1 - pole))
    pi_numerator = np.array([0.205, -0.2]) / gain
    characteristic = np.convolve(plant_numerator, pi_numerator) + np.pad(np.convolve([1, -1], [1, -pole]), (0, 10))
    output = lfilter(np.convolve(pi_numerator, [1, -pole]), characteristic, setpoint - noise)
    reading = lfilter(plant_numerator, [1, -pole], output) + noise
    return pd.DataFrame({"T.PV": 80 + reading, "T.SP": 80 + setpoint, "T.OP": 50 + output})


def test_a_sluggish_loop_gets_settings_to_type_in():
    (entry,) = simkit.audit(slow_loop(), dt=1, dcs="deltav", span=(0, 200)).summary["loops"]
    assert (
        entry["finding"] == "sluggish" and entry["settings"]["pi"]["action"] == "direct" and "RESET" in entry["action"]
    )


def peak_sensitivity(step, scan):
    """Of that plant under an algorithm, from what the loop reads after a pulse on its sensor."""
    y = 0.0
    on_the_way = [0.0] * round(10 / scan)
    state = {"sum": 0.0, "last": 0.0, "filtered": 0.0}
    readings = []
    for tick in range(round(1500 / scan)):
        reading = y + 1.0 if tick == 0 else y
        readings.append(reading)
        state["sum"] += reading * scan
        on_the_way.append(step(reading, state))
        state["last"] = reading
        y += -np.expm1(-scan / 40) * (-0.5 * on_the_way.pop(0) - y)
    return np.abs(np.fft.rfft(readings, 2**16)).max()


def algorithm(name, values, scan, series):
    """Direct acting, in the signals' own units."""
    gain, integral, derivative = values
    if name in ("parallel", "arduino", "klipper"):
        integral = gain / integral
        derivative /= gain
    gain *= {"klipper": 100 / 255, "deltav": 100 / 200, "rockwell": 100 / 200}.get(name, 1)
    if name == "rockwell":  # in minutes
        integral *= 60
        derivative *= 60
    filter_share = {"deltav": 0.125, "siemens": 0.2, "rockwell": 0, "arduino": 0}.get(name, 0.1)
    lag = 1 - scan if name == "klipper" else filter_share * derivative

    def step(read, state):
        state["filtered"] = (lag * state["filtered"] + read - state["last"]) / (lag + scan)
        if not series:
            return gain * (read + state["sum"] / integral + derivative * state["filtered"])
        led = read + (derivative - lag) * state["filtered"]
        state["led"] = state.get("led", 0.0) + led * scan
        return gain * (led + state["led"] / integral)

    return step


@pytest.mark.parametrize(
    "name", ["standard", "series", "parallel", "deltav", "rockwell", "siemens", "arduino", "klipper"]
)
def test_each_systems_settings_keep_their_promise(name):
    scan = {"arduino": 0.1, "klipper": 0.25}.get(name, 1)
    log = slow_loop()
    if name == "klipper":  # which only heats
        output = log.filter(like="OP").columns
        log[output] = 100 - log[output]
    scales = {"span": (0, 200), "limits": (0, 100), "output_range": (0, 100)}
    summary = simkit.identify(log, "PV", "OP", "SP", dt=1, dcs=name, scan=scan, form="lag", **scales).summary
    for settings in summary["settings"].values():
        forms = {"series": [True], "deltav": [False, True]}.get(name, [False])
        peak = max(
            peak_sensitivity(algorithm(name, settings["values"].values(), scan, series), scan) for series in forms
        )
        assert peak == pytest.approx(settings["max_sensitivity"], rel=0.05) and 1.4 < peak < 1.6 * 1.05
    assert [*summary["settings"]] == ["pi", "pid"]
    assert settings["action"] == ("reverse" if name == "klipper" else "direct")
    assert np.all(np.diff([abs(pi["gain"]) / pi["integral_time"] for pi in summary["choices"].values()]) > 0)


def test_a_system_in_per_cent_needs_the_span():
    with pytest.raises(simkit.InputError, match="`span`"):
        simkit.identify(slow_loop(), "PV", "OP", "SP", dt=1, dcs="deltav")


def test_each_loop_has_its_own_span_or_no_scaled_settings():
    log = slow_loop().rename(columns=lambda name: name.rpartition(".")[2])[["PV", "SP", "OP"]]
    sizes = {"A101": 0.01, "B102": 100.0}
    loops = pd.concat([(log * [size, size, 1]).add_prefix(f"{tag}.") for tag, size in sizes.items()], axis=1)

    shared = simkit.audit(loops, dt=1, dcs="deltav", span=(0, 100)).summary
    assert all("tuning" in entry and "settings" not in entry for entry in shared["loops"])
    assert "`span` was not used" in shared["advice"][-1]

    spans = {tag: {"span": (0, 200 * size)} for tag, size in sizes.items()}
    first, second = simkit.audit(loops, dt=1, dcs="deltav", loops=spans).summary["loops"]
    assert first["settings"]["pi"]["values"] == pytest.approx(second["settings"]["pi"]["values"], rel=0.02)


def test_an_averaging_level_strays_as_far_as_it_may():
    u = np.tile([5, -5, -5, 5], 4).repeat(60)
    log = pd.DataFrame(
        {"y": 50 + lfilter([0, 0, 0.01], [1, -1], u) + np.random.default_rng(0).normal(0, 0.02, u.size), "u": 50 + u}
    )
    found = simkit.identify(log, "y", "u", averaging=8, output_range=(0, 100)).summary["choices"]["averaging"]
    plant = {"type": "transfer_function", "denominator": [100, 0], "load": {"jumps": {5: 10}}}
    pi = {"type": "pid", "gain": found["gain"], "integral_time": found["integral_time"]}
    assert simkit.run({"replications": 1, "environment": plant, "agents": {"pi": pi}}).runs["peak_error"][
        0
    ] == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize("dead_time", [15, 20])
def test_harris_index_allows_for_a_dead_time_that_dominates_the_loop(dead_time):
    pole = np.exp(-1 / 10)
    plant_numerator = np.append(np.zeros(dead_time + 1), 1 - pole)
    pi_numerator = 0.6 * np.array([1 + 1 / dead_time, -1])
    open_denominator = np.pad(np.convolve([1, -1], [1, -pole]), (0, dead_time))
    characteristic = np.convolve(plant_numerator, pi_numerator) + open_denominator
    load = lfilter([1], [1, -0.99], np.random.default_rng(dead_time).normal(size=8000))
    error = -lfilter(open_denominator, characteristic, load)
    log = pd.DataFrame({"PV": 50 - error, "SP": 50.0, "OP": 50 + lfilter(pi_numerator, [1, -1], error)})

    least_variance = np.sum(0.99 ** (2 * np.arange(dead_time + 1)))
    (entry,) = simkit.audit(log, dt=1, retune=0).summary["loops"]
    assert entry["harris_index"] == pytest.approx(least_variance / np.mean(error**2), rel=0.25)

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


def findings(*arguments, **options):
    return {own["tag"]: own["finding"] for own in simkit.audit(*arguments, retune=0, **options).summary["loops"]}


def test_every_finding_is_named_worst_first_with_its_page_and_its_table(export, tmp_path):
    export.rename(columns=lambda name: name.replace("L501", "=<b>1")).to_csv(tmp_path / "plant.csv", index=False)
    done = command("audit", tmp_path / "plant.csv", "--out", tmp_path / "r", "--json")
    loops = {own["tag"]: own for own in json.loads(done.stdout)["loops"]}
    assert [loops[tag]["finding"] for tag in sorted(loops, key=lambda tag: tag[-1])] == list(CASES.values())
    assert [*loops][::7] == ["=<b>1", "L500"] and [loops[tag]["oscillation"]["cause"] for tag in ("L502", "L503")] == [
        "tuning",
        "upstream",
    ]
    page = (tmp_path / "r" / "report.html").read_text()
    assert (
        page.count("<article") == 8
        and "<b>1" not in page
        and pd.read_csv(tmp_path / "r" / "loops.csv")["tag"][0] == "'=<b>1"
    )


@pytest.mark.slow
def test_the_family_is_named_rightly():
    found = [audit.trial(seed) for seed in range(20_000, 20_120)]
    assert np.mean([entry["finding"] == CASES.get(case, "good") for case, entry in found]) >= 0.9
    assert sum(entry["finding"] != "good" for case, entry in found if case == "good") <= 2


def test_long_exports_other_endings_and_a_mapping_give_the_same(export, tmp_path):
    wide = export.filter(regex="time|L50[06]")[::-1]
    wide.melt("time", var_name="tag").to_csv(tmp_path / "long.csv", index=False, sep=";")
    odd = wide.rename(
        columns=lambda name: name.replace(".OP", "_mv (%)").replace(".SP", ":Sv").replace(".PV", "/PV.CV")
    )
    named, mapping = (
        wide.set_axis([*"tabcdefgh"], axis=1),
        {"L500": dict(zip(("pv", "sp", "op"), "abc")), "L506": dict(zip(("pv", "sp", "op", "mode"), "efgh"))},
    )
    assert (
        findings(tmp_path / "long.csv")
        == findings(odd)
        == findings(named, loops=mapping)
        == {"L500": "good", "L506": "manual"}
    )


def test_what_cannot_be_read_is_listed_and_stops_no_other(export, tmp_path):
    broken = export.filter(regex="time|L50[056]").astype({"L505.PV": object}).drop(columns="L506.OP")
    broken.loc[7, "L505.PV"] = "1.2.3"
    broken.to_csv(tmp_path / "a.csv", index=False)
    loops = {own["tag"]: own for own in simkit.audit([tmp_path / "a.csv", tmp_path / "b.csv"]).summary["loops"]}
    assert loops["L500"]["finding"] == "good" and "line 9" in loops["L505"]["error"]
    assert "its output" in loops["L506"]["error"] and "no such file" in loops["b"]["error"]
    with pytest.raises(simkit.InputError, match="`loops`"):
        simkit.audit(pd.DataFrame({"a": [1, 2], "b": [3, 4]}))


def test_without_a_set_point_a_loop_is_judged_as_far_as_it_can_be(export):
    assert findings(export.filter(regex=r"time|L50[036]\.(PV|OP)")) == {
        "L500": "unknown",
        "L503": "oscillating",
        "L506": "manual",
    }


def test_loops_that_follow_a_sticky_valve_are_sent_to_it():
    random, (y, stem, summed), rows = np.random.default_rng(0), (0.0, 0.0, 0.0), []
    for noise in random.normal(0, 0.02, 3000):
        summed += 0.1 * (error := 0.7 - y - noise)
        stem = u if abs((u := summed + 0.3 * error) - stem) > 2 else stem
        rows.append((50 + y + noise, 50.7, 50 + u))
        y += 0.5 * (stem - y)
    source = pd.DataFrame(rows, columns=["A.PV", "A.SP", "A.OP"])
    pushed = lfilter([0, 0.1], [1, -0.9], source["A.PV"] - 50.7) + random.normal(0, 0.02, 3000)
    error = -lfilter([1, -1.9, 0.9], [1, -1.79, 0.8], pushed)
    summary = simkit.audit(
        source.assign(**{"B.PV": 20 - error, "B.SP": 20, "B.OP": 40 + error + 0.1 * error.cumsum()}), dt=10
    ).summary
    assert [(own["loops"], own["source"]) for own in summary["groups"]] == [(["A", "B"], "A")]
    assert (
        summary["loops"][0]["stiction"]["band"] == pytest.approx(2, rel=0.15)
        and "at A" in summary["loops"][1]["action"]
    )


def test_harris_index_has_its_closed_form():
    covariances = 0.9 ** np.arange(300)
    assert harris_index(covariances, dead_time=0) == pytest.approx(1 - 0.9**2)
    assert harris_index(covariances, dead_time=3) == pytest.approx(1 - 0.9**8)


def slow_loop(gain=-0.5):
    """A lag of 40 s behind a dead time of 10 s, at 1 s, under a PI that is ten times too gentle."""
    random, setpoint, pole = np.random.default_rng(0), np.repeat([0, 3, 0, -3, 0, 3], 660), np.exp(-1 / 40)
    top, pi, noise = (
        np.append(np.zeros(11), gain * (1 - pole)),
        np.array([0.205, -0.2]) / gain,
        random.normal(0, 0.02, 3960),
    )
    bottom = np.convolve(top, pi) + np.pad(np.convolve([1, -1], [1, -pole]), (0, 10))
    u = lfilter(np.convolve(pi, [1, -pole]), bottom, setpoint - noise)
    return pd.DataFrame({"T.PV": 80 + lfilter(top, [1, -pole], u) + noise, "T.SP": 80 + setpoint, "T.OP": 50 + u})


def test_a_sluggish_loop_gets_settings_to_type_in():
    (entry,) = simkit.audit(slow_loop(), dt=1, dcs="deltav", span=(0, 200)).summary["loops"]
    assert (
        entry["finding"] == "sluggish" and entry["settings"]["pi"]["action"] == "direct" and "RESET" in entry["action"]
    )


def peak_sensitivity(step, scan):
    """Of that plant under an algorithm, from what the loop reads after a pulse on its sensor."""
    y, pipe, state, readings = 0.0, [0.0] * round(10 / scan), {"sum": 0.0, "last": 0.0, "filtered": 0.0}, []
    for tick in range(round(1500 / scan)):
        readings.append(read := y + (tick == 0))
        state["sum"] += read * scan
        pipe.append(step(read, state))
        state["last"] = read
        y += -np.expm1(-scan / 40) * (-0.5 * pipe.pop(0) - y)
    return np.abs(np.fft.rfft(readings, 2**16)).max()


def algorithm(name, values, scan, series):
    """Direct acting, in the signals' own units."""
    gain, integral, derivative = values
    if name in ("parallel", "arduino", "klipper"):
        gain, integral, derivative = gain * (100 / 255 if name == "klipper" else 1), gain / integral, derivative / gain
    if name in ("deltav", "rockwell"):
        gain, integral, derivative = (
            gain * 100 / 200,
            *(own * (60 if name == "rockwell" else 1) for own in (integral, derivative)),
        )
    lag = {"deltav": 0.125, "siemens": 0.2, "rockwell": 0, "arduino": 0, "klipper": 0}.get(name, 0.1) * derivative
    lag += (1 - scan) * (name == "klipper")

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
        peak = max(peak_sensitivity(algorithm(name, settings["values"].values(), scan, own), scan) for own in forms)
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

"""Settings to type in are right or absent, whatever units the log is in."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import mostly_slow

import simkit

STEP = 2.0  # seconds between rows
ROWS = 900
BOUND = 1.6
SYSTEMS = ["standard", "series", "parallel", "deltav", "rockwell", "siemens", "arduino", "klipper"]
TIME_UNITS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
OUTPUT_SCALES = {"%": (0, 100), "counts": (0, 255), "mA": (4, 20), "duty": (0, 1)}


def experiment(random, gain=2.0, lag=40.0, dead_rows=4):
    """The output as a share of its scale, and a measurement that is `gain` times that, in shares of its span."""
    share = 0.18 + 0.04 * np.resize([0, 1, -1, 0.5, -0.5, 0], 12).repeat(ROWS // 12)
    pole = np.exp(-STEP / lag)
    response = lfilter(np.append(np.zeros(dead_rows + 1), gain * (1 - pole)), [1, -pole], share - share[0])
    return share, 0.5 + response + 2e-4 * random.normal(size=ROWS)


def controller(system, fields, s, span, scale):
    """Each maker's algorithm, from shares of the span to shares of the scale. `s` is its backward difference."""
    first, second, third = fields.values()
    if system == "standard":
        return first * (1 + 1 / (second * s) + third * s / (1 + 0.1 * third * s)) * span / scale
    if system == "series":
        return first * (1 + 1 / (second * s)) * (1 + third * s) / (1 + 0.1 * third * s) * span / scale
    if system == "parallel":
        return (first + second / s + third * s / (1 + 0.1 * third / first * s)) * span / scale
    if system == "deltav":
        return first * (1 + 1 / (second * s) + third * s / (1 + 0.125 * third * s))
    if system == "deltav series":
        return first * (1 + 1 / (second * s)) * (1 + third * s) / (1 + 0.125 * third * s)
    if system == "rockwell":
        return first * (1 + 1 / (60 * second * s) + 60 * third * s)
    if system == "siemens":
        return first * (1 + 1 / (second * s) + third * s / (1 + 0.2 * third * s)) * span / 100
    if system == "arduino":
        return (first + second / s + third * s) * span / scale
    return (first + second / s + third * s / (1 + 0.7 * s)) * span / 255


def peak_sensitivity(system, settings, span, scale, gain=2.0, lag=40.0, dead_rows=4):
    z = np.exp(1j * np.geomspace(1e-3, np.pi, 2000))
    pole = np.exp(-STEP / lag)
    plant = gain * (1 - pole) / (z - pole) * z**-dead_rows
    loop = plant * controller(system, settings["values"], (1 - 1 / z) / STEP, span, scale)
    assert np.abs(np.unwrap(np.angle(1 + loop))[-1]) < 1, "the loop is unstable"
    return np.abs(1 / (1 + loop)).max()


def written(random, folder, share, reading, span, scale):
    """The log in a random unit of time and layout. Returns what it leaves unsaid, as the options that would say it."""
    time_unit = random.choice(list(TIME_UNITS))
    output_unit = next(name for name, ends in OUTPUT_SCALES.items() if ends == scale)
    columns = {
        "t": STEP * np.arange(ROWS) / TIME_UNITS[time_unit],
        "heat": scale[0] + np.ptp(scale) * share,
        "temp": span[0] + np.ptp(span) * reading,
    }
    frame = pd.DataFrame(columns)
    layout = random.choice(["header", "row of units", "bare", "long", "no times"])
    unsaid = {} if output_unit == "%" and layout in ("header", "row of units") else {"output_range": scale}
    if layout == "header":
        frame.columns = [f"t ({time_unit})", f"heat [{output_unit}]", "temp"]
    elif layout == "row of units":
        frame = pd.concat([pd.DataFrame([[time_unit, output_unit, "°C"]], columns=frame.columns), frame])
    elif layout == "long":
        frame = frame.melt("t", var_name="tag").rename(columns={"t": f"t ({time_unit})"})
    elif layout == "bare":
        unsaid["time_unit"] = time_unit
    else:
        frame = frame.drop(columns="t")
        unsaid["dt"] = STEP
    frame.to_csv(folder / "log.csv", index=False, sep=random.choice([",", ";", "\t"]))
    return (None if layout == "no times" else "t"), unsaid | {"span": span}


@pytest.mark.parametrize("seed", mostly_slow(range(48), quick=8))
def test_the_printed_numbers_keep_their_promise_or_the_missing_option_is_named(seed, tmp_path):
    random = np.random.default_rng(seed)
    system = SYSTEMS[seed % len(SYSTEMS)]
    scale = list(OUTPUT_SCALES.values())[random.integers(len(OUTPUT_SCALES))]
    span = tuple(10.0 ** random.integers(-2, 5) * np.array([random.choice([-1, 0, 1]), 4]))
    time, unsaid = written(random, tmp_path, *experiment(random), span, scale)
    options = {"limits": scale[0] + np.ptp(scale) * np.array([0.1, 0.6])} if random.random() < 0.5 else {}
    while True:
        try:
            fit = simkit.identify(tmp_path / "log.csv", "temp", "heat", time=time, dcs=system, scan=STEP, **options)
            break
        except simkit.InputError as error:
            key = next(key for key in unsaid if f"`{key}`" in str(error))
            options[key] = unsaid.pop(key)
    assert fit.summary["settings"]
    forms = ["deltav", "deltav series"] if system == "deltav" else [system]  # its promise is for either FORM
    for settings in fit.summary["settings"].values():
        peak = max(peak_sensitivity(form, settings, np.ptp(span), np.ptp(scale)) for form in forms)
        assert peak == pytest.approx(settings["max_sensitivity"], rel=0.05)
        assert peak < 1.05 * BOUND


def in_percent(gain=2.0):
    share, reading = experiment(np.random.default_rng(0), gain)
    return pd.DataFrame({"t (s)": STEP * np.arange(ROWS), "heat (%)": 100 * share, "temp": 200 * reading})


def test_a_clamp_is_no_scale():
    log = in_percent().rename(columns={"heat (%)": "heat"})
    with pytest.raises(simkit.InputError, match="`output_range`"):
        simkit.identify(log, "temp", "heat", time="t", dcs="klipper", limits=(0, 60))


def test_results_in_an_unknown_unit_say_so():
    log = in_percent().rename(columns={"t (s)": "t"})
    summary = simkit.identify(log, "temp", "heat", time="t").summary
    assert any("log's own unit" in sentence for sentence in summary["advice"])
    assert not any(" s" in sentence.split("integral time")[-1][:8] for sentence in summary["advice"])


@pytest.mark.parametrize(
    ("system", "words"),
    [
        ("arduino", ["SetControllerDirection: DIRECT", "SetOutputLimits: 10, 60", "0 to 255", "SetSampleTime"]),
        ("siemens", ["InvertControl: FALSE", "Cycle", "TdFiltRatio", "OutputUpperLimit: 60"]),
        ("rockwell", ["ControlAction: 0", "DependIndepend: 1", "PVEUMax: 200", "CVHLimit: 60"]),
        ("deltav", ["Direct Acting in CONTROL_OPTS: False", "OUT_SCALE: 0 to 100", "OUT_HI_LIM: 60"]),
        ("klipper", ["control: pid", "max_power: 0.6"]),
    ],
)
def test_every_field_is_named_in_the_makers_words(system, words):
    fit = simkit.identify(in_percent(), "temp", "heat", time="t", dcs=system, span=(0, 200), limits=(10, 60))
    text = " ".join(fit.summary["advice"])
    for expected in words:
        assert expected in text


def test_klipper_gets_no_settings_for_a_cooler():
    summary = simkit.identify(in_percent(gain=-2.0), "temp", "heat", time="t", dcs="klipper").summary
    assert not summary["settings"]
    assert any("only heats" in sentence for sentence in summary["advice"])

"""The change detector on random plants, beside river's detectors, ruptures, and one that is told the change."""

import time

import numpy as np
import pandas as pd
from scipy import signal

import simkit

KINDS, SIGNALS = (
    ("gain", "offset", "noise", "stuck"),
    ("Gaussian", "heavy-tailed", "correlated", "seasonal", "quantised"),
)
SETTINGS = ("feedback", "day and night", "closed weekends", "curved")
ROWS, AT = 2000, 1200


def recorded(seed, kind=None, style="Gaussian", rows=ROWS, at=AT):
    """A log of a random plant with one or two poles, and its true errors in deviations before any change."""
    random, after = np.random.default_rng([17, seed]), np.arange(rows) >= at
    A = np.poly([random.uniform(0.3, 0.95), random.uniform(0, 0.6) * random.integers(2)])
    hold, delay, sd = random.integers(3, 25), random.integers(1, 4), random.uniform(0.1, 0.35)
    u = random.normal(size=rows // hold + 1).repeat(hold)[:rows]
    noise = random.standard_t(3, rows) / 1.5 if style == "heavy-tailed" else random.normal(size=rows)
    if style == "correlated":
        noise = signal.lfilter([0.6, 0.3], [1, -0.7], noise)
    effect = signal.lfilter([0] * delay + [1], [1], u)
    errors = noise * (1 + 2 * after * (kind == "noise")) + after * (
        2 * (kind == "offset") - 0.3 * effect / sd * (kind == "gain")
    )
    y = signal.lfilter([1], A, effect + sd * errors)
    if style == "seasonal":
        y += random.uniform(1, 10) * sd * np.sin(2 * np.pi * np.arange(rows) / random.integers(12, 300))
    if style == "quantised":
        y = np.round(y / (quantum := random.uniform(0.5, 4) * sd)) * quantum
    y[at:] = y[at - 1] if kind == "stuck" else y[at:]
    return pd.DataFrame({"y": 10 ** random.uniform(-2, 2) * (y + 50), "u": u}), errors, effect / sd


def in_setting(seed, setting, rows=ROWS, offset=0.0, at=AT):
    """An unchanged plant that a plain regression does not describe, or one with an `offset` in deviations of its
    level."""
    random, ticks = np.random.default_rng([18, seed]), np.arange(rows)
    noise, shift, pole = random.normal(size=rows), offset * (ticks >= at), random.uniform(0.6, 0.95)

    def steps(hold):
        return random.normal(size=rows // hold + 1).repeat(hold)[:rows]

    if setting == "feedback":  # a PI, with set-point steps and a correlated load
        load = 0.02 * signal.lfilter([1], [1, -random.uniform(0.8, 0.98)], random.normal(size=rows))
        plant, gain = np.array([0] * random.integers(1, 4) + [1 - pole]), random.uniform(0.1, 0.2) / (1 - pole)
        law, lags = gain * np.array([1, -pole]), np.convolve([1, -pole], [1, -1])
        closed = np.polynomial.polynomial.polyadd(lags, np.convolve(plant, law))
        setpoint, sensed = (
            steps(random.integers(150, 600)),
            0.03 * noise + signal.lfilter(plant, [1, -pole], load + 0.1 * shift),
        )
        y = setpoint - signal.lfilter(lags, closed, setpoint - sensed)
        return pd.DataFrame({"y": 50 + y, "u": 40 + signal.lfilter(law, [1, -1], setpoint - y)})
    if setting == "curved":  # an equal-percentage valve, or a sensor with a square root
        u = np.clip(0.5 + 0.2 * steps(random.integers(100, 400)) + 0.05 * steps(random.integers(5, 30)), 0.05, 1)
        state = (
            signal.lfilter([0, 1 - pole], [1, -pole], (flow := 20 ** (u - 1) if seed % 2 else u) - flow[0]) + flow[0]
        )
        return pd.DataFrame({"y": (state if seed % 2 else np.sqrt(state)) + 0.003 * (noise + shift), "u": u})
    if setting == "day and night":
        day = random.choice([24, 48, 96, 144, 288])
        return pd.DataFrame({"y": 100 + 50 * (ticks % day < random.uniform(0.3, 0.7) * day) + noise + shift})
    mean = (level := random.uniform(20, 200)) * (1 + random.uniform(0, 0.6) * np.sin(ticks * np.pi / 12))
    return pd.DataFrame({"y": random.poisson(mean + np.sqrt(level) * shift) * (ticks % 168 < 120)})


def close_steps(seed, spacing, count=10, margin=200, driven=False):
    """Return a log with steps of 5 to 10 standard deviations, `spacing` rows apart, and the rows of the steps.

    They are in white noise or, if it is `driven`, in the load of a first-order plant.
    """
    random = np.random.default_rng([19, seed])
    starts = margin + spacing * np.arange(count)
    rows = starts[-1] + max(margin, spacing)
    steps = np.zeros(rows)
    steps[starts] = random.uniform(5, 10, count) * random.choice([-1, 1], count)
    level = steps.cumsum() + random.normal(size=rows)
    if not driven:
        return pd.DataFrame({"y": level}), starts
    u = 5 * random.normal(size=rows // 4 + 1).repeat(4)[:rows]
    return pd.DataFrame({"y": signal.lfilter([1], [1, -0.6], np.append(0, u[:-1]) + level), "u": u}), starts


def steps_found(log, starts):
    """Return how many of the steps are listed within three rows, and how many other changes are."""
    listed = simkit.changes(log, "y", list(log)[1:]).step.to_numpy(int)
    near = np.abs(listed[:, None] - starts) <= 3
    return int(near.any(axis=0).sum()), int((~near.any(axis=1)).sum())


def close_together(seeds=range(1000, 1020)):
    for spacing in (30, 60, 100):
        row = [f"{spacing} rows"]
        for driven in (False, True):
            hits, others = np.sum([steps_found(*close_steps(seed, spacing, driven=driven)) for seed in seeds], axis=0)
            row += [f"{hits / (10 * len(seeds)):.1%}", f"{others}"]
        yield row


def live(log):
    return simkit.make_agent("change_detector", inputs=list(log)[1:]).learn(log)


def found(seed, kind, **keys):
    """Whether the change is rightly named and placed, the delay, and the error in its place."""
    table, at = simkit.changes(recorded(seed, kind, **keys)[0], "y", ["u"]), keys.get("at", AT)
    near = table[(table.detected >= at) & (table.detected < at + 300)]
    if near.empty:
        return False, np.inf, np.inf
    return near.kind.iloc[0] == kind, near.detected.iloc[0] - at, abs(near.step.iloc[0] - at)


def unchanged(seed, style, rows):
    return in_setting(seed, style, rows) if style in SETTINGS else recorded(seed, style=style, rows=rows)[0]


def false_alarms(rows=20_000, logs=100):
    """Live, and then with hindsight."""
    for style in (*SIGNALS, *SETTINGS):
        counts = np.zeros(2)
        for log in (unchanged(seed, style, rows) for seed in range(1000, 1000 + logs)):
            counts += len(live(log)), len(simkit.changes(log, "y", list(log)[1:]))
        yield style, *(f"{count / (rows * logs / 20_000):.2f}" for count in counts)


def _first(detector, errors):
    for tick, error in enumerate(errors):
        detector.update(error)
        if detector.drift_detected and tick >= AT:
            return tick - AT
    return np.inf


def _calibrated(make, settings, rate):
    """The keenest setting whose false alarms on Gaussian errors come no more often."""
    errors = np.random.default_rng(0).normal(size=100_000).tolist()
    for setting in settings:
        detector, count = make(setting), 0
        for error in errors:
            detector.update(error)
            count += detector.drift_detected
        if count <= rate * len(errors):
            break
    return lambda: make(setting)


def _told(errors, effect, kind):
    """Page's test on the true likelihood ratio."""
    shift = -0.3 * effect if kind == "gain" else 2.0
    ratios = np.cumsum(errors**2 * 4 / 9 - np.log(3) if kind == "noise" else shift * (errors - shift / 2))
    return (ratios - np.minimum.accumulate(ratios) > np.log(20_000 / 3))[AT:].argmax()


def table(seeds=range(1000, 1100)):
    import ruptures
    from river import drift

    rivals = [
        _calibrated(lambda delta: drift.ADWIN(delta, clock=4), [0.9, 0.5, 0.1, 0.02, 0.002, 1e-4], 1 / 20_000),
        _calibrated(lambda level: drift.PageHinkley(delta=0.5, threshold=level), [7, 8, 9, 10, 12], 1 / 20_000),
    ]
    for kind in KINDS:
        named, delay, place = np.transpose([found(seed, kind) for seed in seeds])
        others = []
        for seed in seeds[:40]:
            log, errors, effect = recorded(seed, kind)
            rows = np.column_stack(
                [log.y, *(log.y.shift(k) for k in (1, 2)), *(log.u.shift(k) for k in (1, 2, 3)), np.ones(ROWS)]
            )[3:]
            left = np.append(np.zeros(3), rows[:, 0] - rows[:, 1:] @ np.linalg.lstsq(rows[:600, 1:], rows[:600, 0])[0])
            left /= left[:600].std()
            offline = ruptures.Binseg(model="linear", min_size=20, jump=5).fit(rows).predict(n_bkps=1)[0] + 3
            told = np.nan if kind == "stuck" else _told(errors, effect, kind)
            others.append([*(_first(make(), left.tolist()) for make in rivals), told, abs(offline - AT)])
        *delays, offline = (
            f"{own:.0f}".replace("inf", "missed").replace("nan", "–") for own in np.median(others, axis=0)
        )
        yield kind, f"{named.mean():.0%}", f"{np.median(delay):.0f}", *delays, f"{np.median(place):.0f}", offline
    log, began = recorded(0, "gain", rows=10**6, at=600_000)[0], time.perf_counter()
    print(f"A million rows: {len(simkit.changes(log, 'y', ['u']))} found in {time.perf_counter() - began:.1f} s")

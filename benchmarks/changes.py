"""The change detector on random plants, beside river's detectors, ruptures, and one that is told the change."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

import simkit

KINDS = ("gain", "offset", "noise", "stuck")
SIGNALS = ("Gaussian", "heavy-tailed", "correlated", "seasonal", "quantised")
SETTINGS = ("feedback", "day and night", "closed weekends", "curved")
ROWS = 2000
AT = 1200  # the row of the change
GAIN_LOSS = 0.3
OFFSET = 2.0  # in standard deviations of the noise
NOISE_FACTOR = 3
FALSE_ALARM_TICKS = 20_000  # the detector's default time between false alarms
LATEST_DETECTION = 300  # in rows after the change
TRAINING_ROWS = 600  # of the fixed model whose errors the rivals watch
LAGS = 3  # the most that this model has


class Recording(NamedTuple):
    """A log and its truth. The arrays are in standard deviations of the noise before any change."""

    log: pd.DataFrame
    errors: np.ndarray  # of the true model from before the change
    input_effect: np.ndarray


def random_steps(random, hold, rows):
    return random.normal(size=rows // hold + 1).repeat(hold)[:rows]


def draw_noise(random, style, rows):
    if style == "heavy-tailed":
        return random.standard_t(3, rows) / 1.5
    noise = random.normal(size=rows)
    return signal.lfilter([0.6, 0.3], [1, -0.7], noise) if style == "correlated" else noise


def recorded(seed, kind=None, style="Gaussian", rows=ROWS, at=AT):
    """Return a recording of a random plant with one or two poles, which has a change of this kind at the row `at`."""
    random = np.random.default_rng([17, seed])
    slow_pole = random.uniform(0.3, 0.95)
    fast_pole = random.uniform(0, 0.6) * random.integers(2)
    hold = random.integers(3, 25)
    delay = random.integers(1, 4)
    noise_sd = random.uniform(0.1, 0.35)
    u = random_steps(random, hold, rows)
    delayed_input = signal.lfilter([0] * delay + [1], [1], u)

    errors = draw_noise(random, style, rows)
    if kind == "noise":
        errors[at:] *= NOISE_FACTOR
    elif kind == "offset":
        errors[at:] += OFFSET
    elif kind == "gain":
        errors[at:] -= GAIN_LOSS * delayed_input[at:] / noise_sd
    y = signal.lfilter([1], np.poly([slow_pole, fast_pole]), delayed_input + noise_sd * errors)

    if style == "seasonal":
        amplitude = random.uniform(1, 10) * noise_sd
        period = random.integers(12, 300)
        y += amplitude * np.sin(2 * np.pi * np.arange(rows) / period)
    if style == "quantised":
        quantum = random.uniform(0.5, 4) * noise_sd
        y = np.round(y / quantum) * quantum
    if kind == "stuck":
        y[at:] = y[at - 1]
    unit = 10 ** random.uniform(-2, 2)
    return Recording(pd.DataFrame({"y": unit * (y + 50), "u": u}), errors, delayed_input / noise_sd)


def under_feedback(random, pole, noise, shift):
    """A lag under a PI that cancels its pole, with set-point steps and a correlated load."""
    load_pole = random.uniform(0.8, 0.98)
    load = 0.02 * signal.lfilter([1], [1, -load_pole], random.normal(size=noise.size))
    delay = random.integers(1, 4)
    plant_numerator = np.array([0] * delay + [1 - pole])
    controller_gain = random.uniform(0.1, 0.2) / (1 - pole)
    controller_numerator = controller_gain * np.array([1, -pole])
    setpoint = random_steps(random, random.integers(150, 600), noise.size)

    loop_numerator = np.convolve(plant_numerator, controller_numerator)
    loop_denominator = np.convolve([1, -pole], [1, -1])
    characteristic = np.polynomial.polynomial.polyadd(loop_denominator, loop_numerator)
    disturbance = 0.03 * noise + signal.lfilter(plant_numerator, [1, -pole], load + 0.1 * shift)
    y = setpoint - signal.lfilter(loop_denominator, characteristic, setpoint - disturbance)
    u = signal.lfilter(controller_numerator, [1, -1], setpoint - y)
    return pd.DataFrame({"y": 50 + y, "u": 40 + u})


def curved(random, pole, errors, at_the_valve):
    """A lag behind an equal-percentage valve, or before a sensor with a square root."""
    slow_steps = random_steps(random, random.integers(100, 400), errors.size)
    fast_steps = random_steps(random, random.integers(5, 30), errors.size)
    u = np.clip(0.5 + 0.2 * slow_steps + 0.05 * fast_steps, 0.05, 1)
    flow = 20 ** (u - 1) if at_the_valve else u
    state = signal.lfilter([0, 1 - pole], [1, -pole], flow - flow[0]) + flow[0]
    output = state if at_the_valve else np.sqrt(state)
    return pd.DataFrame({"y": output + 0.003 * errors, "u": u})


def day_and_night(random, noise, shift):
    """A square wave, whose period is a day at one of the usual sampling rates."""
    period = random.choice([24, 48, 96, 144, 288])
    is_day = np.arange(noise.size) % period < random.uniform(0.3, 0.7) * period
    return pd.DataFrame({"y": np.where(is_day, 150, 100) + noise + shift})


def closed_weekends(random, shift):
    """Hourly counts with a daily cycle, which are zero on two days in seven."""
    hours = np.arange(shift.size)
    level = random.uniform(20, 200)
    mean = level * (1 + random.uniform(0, 0.6) * np.sin(hours * np.pi / 12))
    counts = random.poisson(mean + np.sqrt(level) * shift)
    is_weekday = hours % (7 * 24) < 5 * 24
    return pd.DataFrame({"y": np.where(is_weekday, counts, 0)})


def in_setting(seed, setting, rows=ROWS, offset=0.0, at=AT):
    """Return the log of a plant that a plain regression does not describe.

    From the row `at`, its level shifts by `offset` standard deviations.
    """
    random = np.random.default_rng([18, seed])
    noise = random.normal(size=rows)
    pole = random.uniform(0.6, 0.95)
    shift = np.where(np.arange(rows) >= at, offset, 0.0)
    if setting == "feedback":
        return under_feedback(random, pole, noise, shift)
    if setting == "curved":
        return curved(random, pole, noise + shift, at_the_valve=seed % 2 == 1)
    if setting == "day and night":
        return day_and_night(random, noise, shift)
    return closed_weekends(random, shift)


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
    u = 5 * random_steps(random, 4, rows)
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


def found(seed, kind, rows=ROWS, at=AT):
    """Return whether the change is rightly named, the delay of its detection, and the error in its place."""
    listed = simkit.changes(recorded(seed, kind, rows=rows, at=at).log, "y", ["u"])
    in_time = listed[(listed.detected >= at) & (listed.detected < at + LATEST_DETECTION)]
    if in_time.empty:
        return False, np.inf, np.inf
    return in_time.kind.iloc[0] == kind, in_time.detected.iloc[0] - at, abs(in_time.step.iloc[0] - at)


def unchanged(seed, style, rows):
    return in_setting(seed, style, rows) if style in SETTINGS else recorded(seed, style=style, rows=rows).log


def false_alarms(rows=20_000, logs=100):
    """The false alarms as multiples of the rate that was set: live, and then with hindsight."""
    allowed = rows * logs / FALSE_ALARM_TICKS
    for style in (*SIGNALS, *SETTINGS):
        live_alarms = 0
        hindsight_alarms = 0
        for seed in range(1000, 1000 + logs):
            log = unchanged(seed, style, rows)
            live_alarms += len(live(log))
            hindsight_alarms += len(simkit.changes(log, "y", list(log)[1:]))
        yield style, f"{live_alarms / allowed:.2f}", f"{hindsight_alarms / allowed:.2f}"


def river_delay(detector, errors):
    """Return the ticks from the change to the next alarm of one of river's detectors."""
    for tick, error in enumerate(errors):
        detector.update(error)
        if detector.drift_detected and tick >= AT:
            return tick - AT
    return np.inf


def calibrated(make_detector, settings):
    """Return a maker of detectors with the first setting that keeps simkit's rate of false alarms on Gaussian noise."""
    errors = np.random.default_rng(0).normal(size=100_000).tolist()
    for setting in settings:
        detector = make_detector(setting)
        alarms = 0
        for error in errors:
            detector.update(error)
            if detector.drift_detected:
                alarms += 1
        if alarms <= len(errors) / FALSE_ALARM_TICKS:
            break
    return lambda: make_detector(setting)


def told_delay(recording, kind):
    """Return the delay of Page's CUSUM test on the true log-likelihood ratio."""
    errors = recording.errors
    if kind == "stuck":
        return np.nan
    if kind == "noise":
        log_ratios = errors**2 * (1 - NOISE_FACTOR**-2) / 2 - np.log(NOISE_FACTOR)
    else:
        shift = -GAIN_LOSS * recording.input_effect if kind == "gain" else OFFSET
        log_ratios = shift * (errors - shift / 2)
    totals = np.cumsum(log_ratios)
    cusum = totals - np.minimum.accumulate(totals)
    return np.argmax(cusum[AT:] > np.log(FALSE_ALARM_TICKS / 3))


def arx_rows(log):
    """Return the output and then its regressors, in each row that has all of its lags."""
    past_outputs = [log.y.shift(lag) for lag in (1, 2)]
    past_inputs = [log.u.shift(lag) for lag in range(1, LAGS + 1)]
    return np.column_stack([log.y, *past_outputs, *past_inputs, np.ones(len(log))])[LAGS:]


def fixed_model_errors(log):
    """Return the standardised errors of an ARX model that is fitted to the start of the log."""
    rows = arx_rows(log)
    outputs = rows[:, 0]
    regressors = rows[:, 1:]
    weights = np.linalg.lstsq(regressors[:TRAINING_ROWS], outputs[:TRAINING_ROWS])[0]
    errors = np.append(np.zeros(LAGS), outputs - regressors @ weights)
    return errors / errors[:TRAINING_ROWS].std()


def ruptures_error(log):
    """Return the error in the change's place by binary segmentation, which is told that there is one."""
    import ruptures

    segmentation = ruptures.Binseg(model="linear", min_size=20, jump=5).fit(arx_rows(log))
    place = segmentation.predict(n_bkps=1)[0] + LAGS
    return abs(place - AT)


def median_cell(ticks):
    return f"{np.median(ticks):.0f}".replace("inf", "missed").replace("nan", "–")


def table(seeds=range(1000, 1100)):
    from river import drift

    adwin = calibrated(lambda delta: drift.ADWIN(delta, clock=4), [0.9, 0.5, 0.1, 0.02, 0.002, 1e-4])
    page_hinkley = calibrated(lambda level: drift.PageHinkley(delta=0.5, threshold=level), [7, 8, 9, 10, 12])
    for kind in KINDS:
        named, delays, place_errors = np.transpose([found(seed, kind) for seed in seeds])
        recordings = [recorded(seed, kind) for seed in seeds[:40]]
        model_errors = [fixed_model_errors(recording.log).tolist() for recording in recordings]
        yield (
            kind,
            f"{named.mean():.0%}",
            median_cell(delays),
            median_cell([river_delay(adwin(), errors) for errors in model_errors]),
            median_cell([river_delay(page_hinkley(), errors) for errors in model_errors]),
            median_cell([told_delay(recording, kind) for recording in recordings]),
            median_cell(place_errors),
            median_cell([ruptures_error(recording.log) for recording in recordings]),
        )
    log = recorded(0, "gain", rows=10**6, at=600_000).log
    began = time.perf_counter()
    listed = simkit.changes(log, "y", ["u"])
    print(f"A million rows: {len(listed)} found in {time.perf_counter() - began:.1f} s")

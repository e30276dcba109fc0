"""Changes in a whole log. The detector's alarms say where to look, and the rows on both sides say what happened."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from simkit.compiling.fields import Floats
from simkit.config.timebase import TimeBase
from simkit.detection.detector import USUAL_INTERVAL, ChangeDetector, new_detector, threshold_for
from simkit.detection.residuals import Lag
from simkit.interfaces.alarms import Change
from simkit.interfaces.context import Context
from simkit.methods.structure import despiked, find_structure, lagged
from simkit.simulation.detector import ChangeWatcher

REACH = 1500  # rows on each side of an alarm
FEWEST_ROWS = 60
SHORT = 400  # rows; the detector has learned too little in them, so hindsight looks by itself
EDGE = 6  # rows that a change leaves on each side, at least


def _lags(values: Floats, context: Context) -> list[Lag]:
    """Those that the first rows call for, with no more than a short log can bear."""
    cycles = context.time.cycles() if context.time.dated else []
    structure = find_structure(despiked(values[:20_000]), [True] * len(context.inputs), cycles)
    lags = [(column, lag) for column, lag, _ in structure.chosen][: max(len(values) // 30, 2 + len(context.inputs))]
    return list(
        dict.fromkeys(
            [
                (0, 1),
                *lags,
                *(
                    (0, period + lag)
                    for period in structure.seasons
                    if period in cycles and 8 * period < len(values)
                    for lag in (0, 1)
                ),
            ]
        )
    )


def _later(values: Floats) -> Floats:
    """The sums from each row on."""
    return np.cumsum(values[::-1], axis=0)[::-1]


def _spread(errors: Floats) -> float:
    return float(max(1.48 * np.median(np.abs(errors)), 0.5 * errors.std(), 1e-150))


def _inflation(errors: Floats) -> float:
    """How many times the variance of a long mean exceeds that of independent errors."""
    if errors.size < 200:
        return 1.0
    return max(
        20
        * float(np.mean(errors[: errors.size // 20 * 20].reshape(-1, 20).mean(axis=1) ** 2))
        / (float(errors.var()) + 1e-300),
        1.0,
    )


class Explanation(NamedTuple):
    score: float  # twice the gain in the log likelihood, less a charge for each number
    row: int
    kind: str
    column: int
    drifts: bool
    signatures: Floats  # (rows, some), whose weights change


class Span:
    """Complete rows about one change, and one regression over them all."""

    def __init__(self, values: Floats, lags: Sequence[Lag], start: int, stop: int) -> None:
        first = max(start - max(lag for _, lag in lags), 0)
        part = values[first:stop]
        table = np.column_stack([part[:, 0], *(lagged(part[:, column], lag) for column, lag in lags)])
        complete = ~np.isnan(table).any(axis=1) & (np.arange(first, stop) >= start)
        self.ticks, self.columns, table = (
            first + np.flatnonzero(complete),
            np.array([own for own, _ in lags]),
            table[complete],
        )
        self.lags, self.y, self.raw = np.array([lag for _, lag in lags]), table[:, 0], table[:, 1:]

    def fit(self, until: float = np.inf) -> None:
        """`theta` comes from the ticks before `until`, if there are enough: a change would bend it."""
        self.X = np.column_stack([self.raw - self.raw.mean(axis=0), np.ones(self.y.size)])
        self.X[:, :-1] /= (sizes := self.raw.std(axis=0) + 1e-150)
        left, singular, _ = np.linalg.svd(self.X, full_matrices=False)
        self.basis = left[:, singular > 1e-8 * singular[0]]
        errors = self.y - self.basis @ (self.basis.T @ self.y)
        limit = 8 * np.quantile(np.abs(errors), 0.8) + 1e-150  # a lone outlier is no change
        self.y = self.y - errors + np.clip(errors, -limit, limit)
        self.errors, self.sizes = self.y - self.basis @ (self.basis.T @ self.y), sizes
        early = self.ticks < until if (self.ticks < until).sum() > 5 * self.X.shape[1] else slice(None)
        self.theta = np.linalg.lstsq(self.X[early], self.y[early], rcond=1e-8)[0][:-1] / sizes

    def _gains(self, signatures: Floats, drifts: bool) -> Floats:
        """By how much the squares fall if the signatures' weights jump, or begin to drift, at each row."""
        products, shared = (
            _later(signatures * self.errors[:, None]),
            _later(signatures[:, :, None] * self.basis[:, None]),
        )
        own = _later(signatures[:, :, None] * signatures[:, None])
        if drifts:
            products, shared, own = _later(products), _later(shared), 2 * _later(_later(own)) - _later(own)
        matrix = (
            own
            - shared @ shared.transpose(0, 2, 1)
            + (1e-7 * np.trace(own[0]) / (len(own) ** 2 if drifts else 1) + 1e-300) * np.eye(own.shape[1])
        )
        return np.asarray(np.einsum("ki,ki->k", products, np.linalg.solve(matrix, products[..., None])[..., 0]))

    def explanations(self, latest: int) -> list[Explanation]:
        """The best onset of each kind, no later than a tick."""
        n, squares, ones = self.y.size, float(self.errors @ self.errors) + 1e-300, np.ones((self.y.size, 1))
        allowed = (np.arange(n) >= EDGE) & (np.arange(n) <= n - EDGE) & (self.ticks <= max(latest, self.ticks[EDGE]))
        effects = {
            k: self.raw[:, self.columns == k] @ self.theta[self.columns == k, None]
            for k in set(self.columns.tolist()) - {0}
        }
        recent = self.raw[:, (self.columns == 0) & (self.lags == 1)]
        moving = np.column_stack([recent, *([sum(effects.values())] if effects else [])])
        moving = (moving - moving.mean(axis=0)) / (moving.std(axis=0) + 1e-150)
        options = [("offset", 0, drifts, ones) for drifts in (False, True)]
        options += [("gain", k, drifts, own) for k, own in effects.items() for drifts in (False, True)]
        options += [("gain", k, False, np.hstack([own - own.mean(), ones * own.std()])) for k, own in effects.items()]
        options += [("dynamics", 0, False, np.hstack([moving, ones]))]
        found = []
        for kind, column, drifts, signatures in options:
            gains = np.where(allowed | (drifts & (np.arange(n) < EDGE)), self._gains(signatures, drifts), 0.0)
            score = -n * math.log(max(1 - gains.max() / squares, 1e-12)) - (signatures.shape[1] - 1) * (math.log(n) + 2)
            found.append(
                Explanation(
                    score - 4 * drifts - 2 * (kind == "gain"), int(gains.argmax()), kind, column, drifts, signatures
                )
            )
        after, count = _later(np.abs(self.errors)), np.arange(n, 0, -1)  # Laplace's likelihood bears heavy tails
        with np.errstate(divide="ignore", invalid="ignore"):
            costs = count * np.log(after / count) + (n - count) * np.log((after[0] - after) / (n - count))
        scores = np.where(allowed & np.isfinite(costs), 3.0 * (n * np.log(after[0] / n + 1e-300) - costs), 0.0)
        return [*found, Explanation(float(scores.max()), int(scores.argmax()), "noise", 0, False, ones)]

    def sized(self, found: Explanation, dt: float) -> tuple[float, float, float, float]:
        """Before, after, the deviation of that, and how far correlated errors inflate the score."""
        n, later, own = self.y.size, np.arange(self.y.size) >= found.row, self.columns == 0
        if found.kind == "noise":
            before, after = (
                _spread(self.errors[side]) if side.sum() > 200 else float(self.errors[side].std())
                for side in (~later, later)
            )
            sizes = np.abs(self.errors) / np.where(later, after, before)
            inflation = _inflation(sizes - sizes.mean())
            return before, after, after * math.sqrt(inflation / (1.5 * later.sum())), inflation
        shape = np.maximum(np.arange(n) - found.row + 1, 0) / (n - found.row) if found.drifts else later
        X = np.hstack([self.X, found.signatures * shape[:, None]])
        inverse = np.linalg.pinv(X / (norms := np.linalg.norm(X, axis=0) + 1e-150), rcond=1e-8) / norms[:, None]
        weights, extra = inverse @ self.y, self.X.shape[1]
        errors, theta = self.y - X @ weights, weights[: extra - 1] / self.sizes
        inflation = _inflation(errors)
        change, spread = weights[extra], float(np.linalg.norm(inverse[extra]) * errors.std()) * math.sqrt(inflation)
        leak = max(1 - theta[own].sum(), 1e-3)
        if found.kind == "offset":
            level = float(self.y[: max(found.row, EDGE)].mean())
            return level, level + change / leak, spread / leak, inflation
        if found.kind == "gain":
            before, pooled = (float(each[self.columns == found.column].sum()) / leak for each in (theta, self.theta))
            return before, before + pooled * change, abs(pooled) * spread, inflation
        size = float(self.raw[:, own & (self.lags == 1)].std()) + 1e-150
        moment = float(theta[own] @ self.lags[own])
        lag, then = ((moment + shift) / max(leak - shift, 1e-3) + 0.5 for shift in (0.0, change / size))
        return dt * lag, dt * then, dt * (then + 0.5) * spread / size / max(leak - change / size, 1e-3), inflation


def find_changes(values: Floats, context: Context, interval: float = USUAL_INTERVAL) -> list[Change]:
    """`values` has the one target of the context, and then its inputs."""
    names, lags = context.signals, _lags(values, context)
    block = new_detector(range(len(names)), lags, interval, context.dt)
    alarms = ChangeWatcher(ChangeDetector(), context, block).learn(values)
    changes, clean = (
        [own for own in alarms if own.kind == "stuck"],
        np.column_stack([despiked(values[:, :1]), values[:, 1:]]),
    )
    repeated = np.append(np.diff(values[:, 0]) == 0, False)
    for own in changes:
        clean[own.step : own.step + int(repeated[own.step - 1 :].argmin()), 0] = np.nan
    alarms, start, place = [own for own in alarms if own.kind != "stuck"], 0, 0
    bar = threshold_for(interval, len(context.inputs))
    if not alarms and len(values) < SHORT:
        alarms, bar = [Change(len(values), len(values) - 1, "", "", 0, 0, 0, 0)], bar + 4
    while place < len(alarms):
        alarm, begin, best = alarms[place], max(start, alarms[place].step - REACH), None
        for last in range(place, min(place + 30, len(alarms))):  # one drift raises several alarms
            stop = max(alarms[last + 1].step, alarms[last].detected + 1) if last + 1 < len(alarms) else len(values)
            span = Span(clean, lags, begin, min(stop, alarms[last].detected + REACH))
            if span.y.size < 2 * EDGE + 2 * len(lags):
                break
            span.fit(alarm.step)
            found = max(span.explanations(alarm.detected), key=lambda own: own.score)
            if best and not (
                found.drifts
                and found.score > 1.2 * best[1].score
                and (best[1].drifts or last == place + 1)
                and alarms[last].kind == alarm.kind
            ):
                break
            best = span, found, last
        place = best[2] + 1 if best else place + 1
        if best:
            span, found, _ = best
            before, after, spread, inflation = span.sized(found, context.dt)
            if found.score / inflation > bar:
                step, end = int(span.ticks[found.row]), int(span.ticks[-1])
                rate = (after - before) / ((end - step + 1) * context.dt) if found.drifts else math.nan
                ends = after - 1.96 * spread, after + 1.96 * spread
                changes.append(
                    Change(
                        step, alarm.detected, found.kind, names[found.column], *map(float, (before, after, *ends, rate))
                    )
                )
                start = end if found.drifts else step
    return sorted(changes)


def _alone(values: Floats, context: Context, place: int) -> tuple[Floats, Context]:
    columns = [place, *range(len(context.targets), len(context.signals))]
    return values[:, columns], dataclasses.replace(context, targets=context.targets[place : place + 1])


def changes_of_targets(values: Floats, context: Context, interval: float = USUAL_INTERVAL) -> list[tuple[str, Change]]:
    """Each with its target, in order of time."""
    found = [
        (name, change)
        for place, name in enumerate(context.targets)
        if np.isfinite(values[:, place]).sum() >= FEWEST_ROWS
        for change in find_changes(*_alone(values, context, place), interval)
    ]
    return sorted(found, key=lambda own: own[1].step)


def told(changes: Sequence[Change], time: TimeBase, most: int) -> list[str]:
    """The first few, in words."""
    rest = [f"There are {len(changes) - most:,} more changes; `simkit changes` lists them all."] * (len(changes) > most)
    return [own.sentence(time) for own in changes[:most]] + rest


def step_responses(values: Floats, context: Context, changes: Sequence[Change]) -> list[tuple[Change, str, Floats]]:
    """The first target's, on each side of its first few changes of gain or dynamics."""
    (values, context), edges, found = _alone(values, context, 0), [0, *(own.step for own in changes), len(values)], []
    shown = [(place, own) for place, own in enumerate(changes) if own.kind in ("gain", "dynamics") and context.inputs][
        :6
    ]
    lags = _lags(values, context) if shown else []
    for place, change in shown:
        column, steps = context.signals.index(change.signal) or 1, []
        for start, stop in (
            (max(edges[place], change.step - REACH), change.step),
            (change.step, min(edges[place + 2], change.step + REACH)),
        ):
            if (span := Span(values, lags, start, stop)).y.size > 3 * len(lags):
                span.fit()
                weights = [np.bincount(span.lags, span.theta * (span.columns == own)) for own in (column, 0)]
                steps.append(signal.lfilter(weights[0], np.eye(1, weights[1].size)[0] - weights[1], np.ones(300)))
        if len(steps) == 2 and np.abs(steps).max() < 1e12:
            moving = np.flatnonzero((np.abs(np.diff(steps)) > 0.01 * np.abs(np.diff(steps)).max()).any(axis=0))
            found.append((change, context.signals[column], np.array(steps)[:, : int(moving.max(initial=10)) + 5]))
    return found

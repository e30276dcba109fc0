"""ALINEA, the classic ramp meter (Papageorgiou, Hadj-Salem and Blosseville, 1991), and one that learns its target.

The learner fits Drake's speed-density curve, ln v = c - (ρ / ρ*)² / 2, to the segment that the ramp joins, by recursive
least squares with forgetting. On that curve the flow ρ v is greatest at ρ*, which becomes the target.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from simkit.agents.controllers.staffing.settings import last_reading
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Positive
from simkit.core.config.times import HOUR, Span, seconds, ticks
from simkit.core.simulation.laws import LoopStatus, steer
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import diagnose, learn
from simkit.interfaces.roles import PolicySettings, Range
from simkit.methods.forgetting import decayed
from simkit.methods.regression import Regression, diffuse, givens_update, member, solve

USUAL_TARGET = 33.5  # vehicles a kilometre in each lane; the learner starts from this textbook critical density
USUAL_SLOPE = -0.5  # of ln v against (ρ / USUAL_TARGET)²
USUAL_MEMORY = 1800.0  # seconds: long enough to hold the onset of a peak, and short against a change of weather
PRIOR_SECONDS = 25.0  # of informative data that the usual slope is worth; it holds the target while traffic is steady
LEAST_TARGET = 15.0  # no motorway's flow peaks outside these densities
GREATEST_TARGET = 60.0
SLOWEST = 1.0  # km/h; a detector that reads less says nothing about the curve
SLOPE, LEVEL = range(2)  # the regression's parameters


class AlineaLaw(NamedTuple):
    gain: float
    period: int  # ticks
    hours: float  # in a period
    learns: bool
    forgetting: float
    prior_weight: float
    # For each ramp:
    density_column: Setting[Ints]
    speed_column: Setting[Ints]
    queue_column: Setting[Ints]
    demand_column: Setting[Ints]
    queue_limit: Setting[Floats]
    target: Floats
    learned: Ints  # the newest tick that its curve has been given
    curves: Regression  # a stack
    row: Scratch[Floats]


@inlined
def _observe_curve(law: AlineaLaw, curve: Regression, density: float, speed: float, prior_weight: float) -> None:
    """The prior is renewed as fast as it is forgotten, so the estimate cannot wind up in steady traffic."""
    for k in range(2):
        curve.precision[k] = decayed(curve.precision[k], curve.peak[k], law.forgetting)
    law.row[SLOPE] = 1.0
    law.row[LEVEL] = 0.0
    givens_update(curve, law.row, USUAL_SLOPE, prior_weight)
    law.row[SLOPE] = (max(density, 0.0) / USUAL_TARGET) ** 2
    law.row[LEVEL] = 1.0
    givens_update(curve, law.row, math.log(speed), 1.0)


@implements(learn, AlineaLaw)
def _learn_targets(law: AlineaLaw, history: History, now: int) -> None:
    for ramp in range(law.target.size if law.learns else 0):
        curve = member(law.curves, ramp)
        for tick in range(history.changed[0], now + 1):
            density = read(history, tick, law.density_column[ramp])
            speed = read(history, tick, law.speed_column[ramp])
            if tick > law.learned[ramp] and not np.isnan(density) and speed > SLOWEST:
                share = 1.0 if law.learned[ramp] < 0 else 1.0 - law.forgetting
                _observe_curve(law, curve, density, speed, share * law.prior_weight)
                law.learned[ramp] = tick
        solve(curve, law.row)
        if law.row[SLOPE] < 0.0:
            peak = USUAL_TARGET * math.sqrt(USUAL_SLOPE / law.row[SLOPE])
            law.target[ramp] = min(max(peak, LEAST_TARGET), GREATEST_TARGET)


@implements(steer, AlineaLaw)
def _meter(law: AlineaLaw, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """r ← r + K (target - ρ), but no less than keeps the ramp's queue within its limit."""
    for ramp in range(inputs.size if now % law.period == 0 else 0):
        density = last_reading(history, now, law.density_column[ramp])
        if not np.isnan(density):
            inputs[ramp] += law.gain * (law.target[ramp] - density)
        room = law.queue_limit[ramp] - last_reading(history, now, law.queue_column[ramp])
        least = last_reading(history, now, law.demand_column[ramp]) - room / law.hours
        if least > inputs[ramp]:
            inputs[ramp] = least


@implements(diagnose, AlineaLaw)
def _diagnose(law: AlineaLaw, diagnostics: Floats) -> None:
    for ramp in range(diagnostics.size):
        diagnostics[ramp] = law.target[ramp]


class Alinea(PolicySettings):
    """Meters each on-ramp of a `motorway`, to hold the density of the segment that it joins at a target. With no
    `target`, it learns the density at which that segment's flow is greatest."""

    target: Positive | None = None
    """Vehicles a kilometre in each lane."""
    gain: Positive = 40.0
    """Vehicles an hour, for each unit of density, in a period."""
    period: Span = 60.0
    """How often the rate changes."""
    memory: Span | None = None
    """Of the estimator that learns the target. By default 30 minutes."""
    segments: dict[str, int] = {}
    """For each ramp, the segment whose density it holds. By default the one that it joins."""
    queue_limits: dict[str, Positive] = {}
    """For any ramp, the longest queue that it allows. By default the ramp's `storage`."""

    @model_validator(mode="after")
    def _learns_or_not(self) -> "Alinea":
        if self.target and self.memory:
            raise InputError("has no effect beside a `target`; remove one of them.", "memory")
        return self

    def knobs(self) -> dict[str, Range]:
        return {"gain": (10.0, 120.0)} | ({"target": (20.0, 50.0)} if self.target else {})

    def completed(self, defaults: Mapping[str, Any]) -> Self:
        """What is given for some ramps leaves the others as the motorway has them."""
        keys = ("segments", "queue_limits")
        return self.model_copy(update={key: {**defaults.get(key, {}), **getattr(self, key)} for key in keys})

    def _columns(self, context: Context, names: list[str]) -> Ints:
        for name in names:
            if name not in context.signals:
                raise InputError(f"reads {name}, which the environment lacks; use it on a motorway.")
        return np.array([context.signals.index(name) for name in names], dtype=np.int64)

    def build(self, context: Context) -> tuple[AlineaLaw, list[str]]:
        ramps = context.moved
        for key in ("segments", "queue_limits"):
            for name in getattr(self, key).keys() - set(ramps):
                raise InputError(f"has {name}, which is not a ramp; {suggest(name, ramps)}", key)
        if missing := [ramp for ramp in ramps if ramp not in self.segments]:
            raise InputError(
                f"does not know which segment {missing[0]} joins; use it on a motorway, or give `segments`."
            )
        dt = context.dt
        period = ticks(self.period, dt)
        memory = seconds(self.memory or USUAL_MEMORY, dt)
        densities = [f"density_{self.segments[ramp]}" for ramp in ramps]
        speeds = [f"speed_{self.segments[ramp]}" for ramp in ramps]
        queues = [f"{ramp}_queue" for ramp in ramps]
        demands = [f"{ramp}_demand" for ramp in ramps]
        queue_limits = [self.queue_limits.get(ramp, np.inf) for ramp in ramps]
        law = AlineaLaw(
            gain=self.gain,
            period=period,
            hours=period * dt / HOUR,
            learns=self.target is None,
            forgetting=math.exp(-dt / memory),
            prior_weight=PRIOR_SECONDS / dt,
            density_column=self._columns(context, densities),
            speed_column=self._columns(context, speeds),
            queue_column=self._columns(context, queues),
            demand_column=self._columns(context, demands),
            queue_limit=np.array(queue_limits),
            target=np.full(len(ramps), self.target or USUAL_TARGET),
            learned=np.full(len(ramps), -1),
            curves=diffuse(2, stack=(len(ramps),)),
            row=np.zeros(2),
        )
        return law, [f"parameter/{ramp}_target" for ramp in ramps] if law.learns else []

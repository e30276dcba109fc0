"""The agent `pid`: feedback, which may have feedforward and a schedule. Whatever is left out is tuned on the plant."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field
from scipy import linalg

from simkit.agents.controllers.design.operating_points import operating_points
from simkit.agents.controllers.design.pid import Design, designed, in_three_forms, pid_feedback, pid_matrices
from simkit.agents.controllers.laws.pid import PidLaw, Tuning, design_of, new_pid, regulate, take_settings
from simkit.agents.controllers.structures.feedforward import (
    Compensators,
    Feedforward,
    compensate,
    compensator_matrices,
    designed_feedforward,
    new_compensators,
    settings_of,
)
from simkit.agents.controllers.structures.overrides import without_overshoot
from simkit.agents.controllers.structures.schedule import NO_TABLE, SETPOINT, GainSchedule, Table, follow_schedule
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.settings import Numbers, as_list
from simkit.core.config.times import seconds
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.environments.plants.schedule import for_each
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read
from simkit.interfaces.roles import ControllerSettings, Range
from simkit.methods.linear import LinearModel
from simkit.methods.margins import FREQUENCIES, margins, worst_of
from simkit.methods.pid_tuning import pid_response
from simkit.methods.reaction_curve import ReactionCurve

SCHEDULED_WEIGHT = 0.8  # a step towards a higher gain overshoots with more


class Compensated(NamedTuple):
    pid: PidLaw
    feedforward: Compensators
    schedule: Table


@implements(observe, Compensated)
def _observe(law: Compensated, status: LoopStatus, history: History, now: int, in_control: bool) -> None:
    """Feedforward acts through the integral, so it shares its anti-windup and its bumpless transfer."""
    law.pid.integral[0] += compensate(law.feedforward, history, now)


@implements(steer, Compensated)
def _steer(law: Compensated, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    table, value = law.schedule, status.sensors.value[0]
    at = read(history, now, table.signal) if table.signal > 0 else value
    if table.points.size and not np.isnan(at + value):
        follow_schedule(table, law.pid, at, setpoints[0, 0], value)
    regulate(law.pid, status, law.pid.limits, setpoints[0], inputs)


def _pid_of(law: PidLaw | Compensated) -> PidLaw:
    return law.pid if isinstance(law, Compensated) else law


def _by_name(given: Any) -> Any:
    return given if isinstance(given, Mapping) else dict.fromkeys(map(str, as_list(given)))


class Pid(Tuning, ControllerSettings):
    """A PID with anti-windup for each output. Without `gain`, it is tuned on the plant's nominal model."""

    gain: Numbers | None = Field(None, min_length=1)  # type: ignore[assignment]
    """Input per unit of error."""
    setpoint_weight: float | None = Field(None, ge=0, le=1)  # type: ignore[assignment]
    """The share of the set point that the proportional term sees. By default 1, or 0.8 if a schedule is tuned."""
    max_sensitivity: float = Field(1.6, gt=1.05, le=10)
    """Without `gain`: the bound under which it is tuned for the best rejection of loads. Lower is more robust."""
    derivative: bool = True
    """Without `gain`: false makes it a PI."""
    feedforward: Annotated[
        dict[str, Feedforward | None],
        BeforeValidator(_by_name, json_schema_input_type=str | list[str] | dict[str, Feedforward]),
    ] = {}
    """For one loop: measured disturbances, whose paths it cancels on the nominal model, or each with its settings."""
    schedule: Annotated[
        GainSchedule | None,
        BeforeValidator(
            lambda given: {"signal": given} if isinstance(given, str) else given,
            json_schema_input_type=str | GainSchedule,
        ),
    ] = None
    """For one loop: the signal that its settings follow, or their table."""

    bumpless = True

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if self.gain is None and not (self.schedule and self.schedule.gain):
            return {}
        cure = "remove it, or leave the gains out to have them tuned"
        return dict.fromkeys(["max_sensitivity", "derivative"], f"beside given gains; {cure}")

    @property
    def is_structure(self) -> bool:
        return bool(self.feedforward or self.schedule)

    def knobs(self) -> dict[str, Range]:
        """Within a factor of four of a single loop's settings."""
        if self.gain is None:
            return {"max_sensitivity": (1.2, 2.4)}
        given = {"gain": self.gain, "integral_time": [seconds(time, 1.0) for time in self.integral_time or []]}
        return {key: (values[0] / 4, values[0] * 4) for key, values in given.items() if len(values) == 1}

    def scheduled_on(self, context: Context, output: str) -> str | None:
        """The signal at whose values the plant has the operating points of the schedule."""
        if self.schedule and self.schedule.signal not in (
            names := [*context.signals, "setpoint", f"{output}_setpoint"]
        ):
            raise InputError(f"is not a signal; {suggest(self.schedule.signal, names)}", "schedule")
        return (
            None if not self.schedule else self.schedule.signal if self.schedule.signal in context.signals else output
        )

    def view(self, context: Context) -> Context:
        if self.is_structure and len(context.controlled) > 1:
            key = "schedule" if self.schedule else "feedforward"
            raise InputError("is for one loop, and there are several set points; give it to one of some `loops`.", key)
        if (signal := self.scheduled_on(context, context.controlled[0])) and self.schedule and not self.schedule.gain:
            moved = self.input[0] if set(self.input) & set(context.moved) else context.moved[0]
            if not context.plant.family:
                family = operating_points(context, context.controlled[0], moved, signal, self.schedule.at)
                context = replace(context, plant=replace(context.plant, family=family))
        return context.narrowed([signal or ""]) if context.loop.measured else context

    def tuned(self, context: Context, inner: bool = False, override: bool = False) -> Self:
        """With all that was left out filled in.

        An `inner` loop need not make the plant stable by itself. An `override` must not overshoot its set point.
        """
        settings = self
        if self.gain is None and (
            self.integral_time or any(seconds(time, context.dt) for time in self.derivative_time)
        ):
            raise InputError("is missing; give it with the times, or leave them all out to have it tuned.", "gain")
        if self.schedule and self.gain:
            raise InputError(
                "has no effect beside a `schedule`; put it in that, or leave it out to have it tuned.", "gain"
            )
        if self.schedule and not self.schedule.gain:
            each = [
                replace(context, plant=replace(context.plant, nominal=model, family=()))
                for _, model in context.plant.family
            ]
            designs = [self._designed(point, inner, override) for point in each]
            table = _written(Design([], *np.concatenate([own[1:] for own in designs], axis=1)), context.dt)
            schedule = GainSchedule(signal=self.schedule.signal, at=[at for at, _ in context.plant.family], **table)
            weight = SCHEDULED_WEIGHT if self.setpoint_weight is None else self.setpoint_weight
            moved = [context.moved[designs[0].inputs[0]]]
            settings = self.model_copy(update={"schedule": schedule, "input": moved, "setpoint_weight": weight})
        elif self.gain is None and not self.schedule:
            design = self._designed(context, inner, override)
            settings = self.model_copy(
                update=_written(design, context.dt) | {"input": [context.moved[k] for k in design.inputs]}
            )
        return settings.model_copy(update={"feedforward": settings._feedforward(context)})

    def _designed(self, context: Context, inner: bool, override: bool) -> Design:
        design = designed(context, self.max_sensitivity, self.derivative, inner)
        return without_overshoot(context.loop_model, design) if override else design

    def _feedforward(self, context: Context) -> dict[str, Feedforward]:
        seen, found = context.inputs[len(context.moved) :], {}
        for name, given in self.feedforward.items():
            if name not in seen:
                raise InputError(
                    f"has {name}, which is not one of the plant's `disturbances`; {suggest(name, seen)}", "feedforward"
                )
            if given is None and context.plant.nominal is None:
                raise InputError(
                    f"needs a model of the plant, or settings such as {{{name}: {{gain: -1}}}}.", "feedforward"
                )
            design = self._usual_design(context)
            feedback = pid_response(FREQUENCIES, design.gains[0], design.resets[0], design.derivatives[0])
            found[name] = given or designed_feedforward(context, name, design.inputs[0], feedback)
        return found

    def _designs(self, context: Context) -> list[Design]:
        """At each point of the schedule."""
        schedule = self.schedule
        if schedule is None:
            return [self.design(context)]
        if not schedule.at or (np.diff(schedule.at) <= 0).any():
            raise InputError("needs two values or more, which rise.", "schedule", "at")
        points, keys = tuple(map(str, schedule.at)), ("gain", "integral_time", "derivative_time")
        with under("schedule"):
            columns = {key: for_each(given, points, key) for key in keys if (given := getattr(schedule, key))}
        rows = [{key: [column[i]] for key, column in columns.items()} for i in range(len(points))]
        return [self.model_copy(update=row).design(context) for row in rows]

    def _usual_design(self, context: Context) -> Design:
        return (designs := self._designs(context))[len(designs) // 2]

    def build(self, context: Context) -> tuple[PidLaw | Compensated, list[str]]:
        if len(context.moved) < len(context.targets):
            raise InputError("needs an input for each set point, and the plant has too few; give `setpoint` by name.")
        settings, table = self.tuned(context), NO_TABLE
        pid = new_pid(
            settings._usual_design(context),
            context,
            1.0 if settings.setpoint_weight is None else settings.setpoint_weight,
        )
        if schedule := settings.schedule:
            column = context.signals.index(schedule.signal) if schedule.signal in context.signals else SETPOINT
            table = Table(
                column, np.array(schedule.at), *np.concatenate([own[1:] for own in settings._designs(context)], axis=1)
            )
        paths: Any = settings.feedforward
        return Compensated(pid, new_compensators(paths, context), table) if self.is_structure else pid, []

    def retune(self, law: Any, context: Context) -> None:
        take_settings(_pid_of(law), _pid_of(self.build(context)[0]))

    def linear(self, law: Any, context: Context) -> LinearModel:
        """A schedule is held where it stands."""
        design, unused = design_of(_pid_of(law)), ((0, 0), (0, context.disturbances))
        A, B, C, D = pid_matrices(design, len(context.moved), _pid_of(law).weight[0]).matrices
        B, D, moves = np.pad(B, unused), np.pad(D, unused), np.eye(len(context.moved))[:, design.inputs[:1]]
        for k, signal in enumerate(law.feedforward.signal if self.feedforward else ()):
            own, takes = (
                compensator_matrices(law.feedforward, k),
                np.eye(1, B.shape[1], int(signal) + 1 - len(context.moved)),
            )
            A, B = linalg.block_diag(A, own.A), np.vstack([B, own.B @ takes])
            C, D = np.hstack([C, moves @ own.C]), D + moves @ own.D @ takes
        return LinearModel(A, B, C, D)

    def margins(self, controller: Any) -> dict[str, float] | None:
        """The worst over the operating points of a schedule, or the valves of a split range."""
        context, law = controller.view, controller.station.law
        if not context.plant.family:
            return super().margins(controller)
        found, design = [], design_of(_pid_of(law))
        for at, model in context.plant.family:
            if self.schedule:
                design = Design(design.inputs, *(np.interp([at], law.schedule.points, own) for own in law.schedule[2:]))
            found.append(
                margins(context.with_nominal(model).loop_model, pid_feedback(design, len(context.moved)), context.dt)
            )
        return worst_of(found)

    def reliance(self, law: Any, context: Context) -> np.ndarray:
        return np.eye(len(context.moved), dtype=bool)[_pid_of(law).input]

    def reaction(self, law: Any, context: Context) -> ReactionCurve:
        """Without a model, that of the slowest plant for which these would be sensible settings.

        Tuning rules make the integral time at least twice the dead time, unless the gain is so low that the input
        needs longer than that to reach a limit. And they make gain times integral time about the plant's time
        constant over its gain, or less.
        """
        curve = super().reaction(law, context)
        if context.plant.nominal:
            return curve
        design = design_of(_pid_of(law))
        for output, k in enumerate(design.inputs):
            if design.resets[output] > 0 and design.gains[output] != 0:
                integral_time = 1 / design.resets[output]
                curve.dead_time[output, k] = integral_time / 2 + context.links.link_delay
                curve.rate[output, k] = 1 / (2 * abs(design.gains[output]) * integral_time)
                curve.direction[output, k] = np.sign(design.gains[output])
                curve.guessed[output, k] = 1
        return curve

    def described(self, law: Any, context: Context) -> dict[str, Any]:
        design = design_of(_pid_of(law))
        found: dict[str, Any] = {"tuning": in_three_forms(design, context.moved, context.dt)}
        if self.schedule:
            table = _written(Design([], *law.schedule[2:]), context.dt)
            found["schedule"] = {"signal": self.schedule.signal, "at": law.schedule.points.tolist(), **table}
            found["tuning"]["setpoint_weight"] = law.pid.weight.item()
        if self.feedforward:
            found["feedforward"] = {
                name: own.model_dump() for name, own in zip(self.feedforward, settings_of(law.feedforward, context.dt))
            }
        wiring = {"type": "pid", "measures": context.targets[0], "moves": [context.moved[design.inputs[0]]]}
        return found | ({"wiring": wiring} if self.is_structure else {})


def _written(design: Design, dt: float) -> dict[str, Any]:
    times = {
        "integral_time": (dt / design.resets).tolist() if design.resets.all() else None,
        "derivative_time": (dt * design.derivatives).tolist(),
    }
    return {"gain": design.gains.tolist(), **times}

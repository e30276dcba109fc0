"""The agent `pid`: feedback, which may have feedforward and a schedule. Whatever is left out is tuned on the plant."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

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
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.environments.plants.schedule import for_each
from simkit.interfaces.context import Context
from simkit.interfaces.descriptions import ControllerDescription, PidKeys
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
    table = law.schedule
    value = status.sensors.value[0]
    operating_point = read(history, now, table.signal) if table.signal > 0 else value
    if table.points.size and not np.isnan(operating_point + value):
        follow_schedule(table, law.pid, operating_point, setpoints[0, 0], value)
    regulate(law.pid, status, law.pid.limits, setpoints[0], inputs)


def _pid_of(law: PidLaw | Compensated) -> PidLaw:
    return law.pid if isinstance(law, Compensated) else law


def _by_name(given: object) -> Mapping[str, object]:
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
        if not self.schedule:
            return None
        signal = self.schedule.signal
        names = [*context.signals, "setpoint", f"{output}_setpoint"]
        if signal not in names:
            raise InputError(f"is not a signal; {suggest(signal, names)}", "schedule")
        return signal if signal in context.signals else output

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
        """Return these settings with all that was left out filled in.

        An `inner` loop need not make the plant stable by itself. An `override` must not overshoot its set point.
        """
        if self.gain is None and self._has_times(context.dt):
            raise InputError("is missing; give it with the times, or leave them all out to have it tuned.", "gain")
        if self.schedule and self.gain:
            message = "has no effect beside a `schedule`; put it in that, or leave it out to have it tuned."
            raise InputError(message, "gain")
        keys: dict[str, object] = {}
        if self.schedule and not self.schedule.gain:
            keys = self._tuned_schedule(self.schedule.signal, context, inner, override)
        elif self.gain is None and not self.schedule:
            design = self._designed(context, inner, override)
            moved = [context.moved[k] for k in design.inputs]
            keys = {**_written(design, context.dt), "input": moved}
        settings = self.model_copy(update=keys)
        return settings.model_copy(update={"feedforward": settings._feedforward(context)})

    def _has_times(self, dt: float) -> bool:
        return bool(self.integral_time) or any(seconds(time, dt) for time in self.derivative_time)

    def _tuned_schedule(self, signal: str, context: Context, inner: bool, override: bool) -> dict[str, object]:
        """Tune the PID at each operating point of the plant, and return the keys that say so."""
        points = []
        designs = []
        for point, model in context.plant.family:
            plant = replace(context.plant, nominal=model, family=())
            points.append(point)
            designs.append(self._designed(replace(context, plant=plant), inner, override))
        return {
            "schedule": GainSchedule(signal=signal, at=points, **_written(_stacked(designs), context.dt)),
            "input": [context.moved[designs[0].inputs[0]]],
            "setpoint_weight": SCHEDULED_WEIGHT if self.setpoint_weight is None else self.setpoint_weight,
        }

    def _designed(self, context: Context, inner: bool, override: bool) -> Design:
        design = designed(context, self.max_sensitivity, self.derivative, inner)
        return without_overshoot(context.loop_model, design) if override else design

    def _feedforward(self, context: Context) -> dict[str, Feedforward]:
        """Return the compensator of each disturbance. One that is not given is designed on the nominal model."""
        disturbances = context.inputs[len(context.moved) :]
        compensators = {}
        for name, given in self.feedforward.items():
            if name not in disturbances:
                message = f"has {name}, which is not one of the plant's `disturbances`; {suggest(name, disturbances)}"
                raise InputError(message, "feedforward")
            if given is None and context.plant.nominal is None:
                message = f"needs a model of the plant, or settings such as {{{name}: {{gain: -1}}}}."
                raise InputError(message, "feedforward")
            design = self._usual_design(context)
            feedback = pid_response(FREQUENCIES, design.gains[0], design.resets[0], design.derivatives[0])
            compensators[name] = given or designed_feedforward(context, name, design.inputs[0], feedback)
        return compensators

    def _designs(self, context: Context) -> list[Design]:
        """Return the design at each point of the schedule, or the only one."""
        schedule = self.schedule
        if schedule is None:
            return [self.design(context)]
        if not schedule.at or (np.diff(schedule.at) <= 0).any():
            raise InputError("needs two values or more, which rise.", "schedule", "at")
        points = tuple(map(str, schedule.at))
        columns = {}
        with under("schedule"):
            for key in ("gain", "integral_time", "derivative_time"):
                if given := getattr(schedule, key):
                    columns[key] = for_each(given, points, key)
        designs = []
        for point in range(len(points)):
            keys = {key: [column[point]] for key, column in columns.items()}
            designs.append(self.model_copy(update=keys).design(context))
        return designs

    def _usual_design(self, context: Context) -> Design:
        designs = self._designs(context)
        return designs[len(designs) // 2]

    def _table(self, context: Context) -> Table:
        if not self.schedule:
            return NO_TABLE
        signal = self.schedule.signal
        design = _stacked(self._designs(context))
        return Table(
            signal=context.signals.index(signal) if signal in context.signals else SETPOINT,
            points=np.array(self.schedule.at),
            gains=design.gains,
            resets=design.resets,
            derivatives=design.derivatives,
        )

    def build(self, context: Context) -> tuple[PidLaw | Compensated, list[str]]:
        if len(context.moved) < len(context.targets):
            raise InputError("needs an input for each set point, and the plant has too few; give `setpoint` by name.")
        settings = self.tuned(context)
        weight = 1.0 if settings.setpoint_weight is None else settings.setpoint_weight
        pid = new_pid(settings._usual_design(context), context, weight)
        if not self.is_structure:
            return pid, []
        compensators = new_compensators(settings._feedforward(context), context)
        return Compensated(pid=pid, feedforward=compensators, schedule=settings._table(context)), []

    def retune(self, law: PidLaw | Compensated, context: Context) -> None:
        take_settings(_pid_of(law), _pid_of(self.build(context)[0]))

    def linear(self, law: PidLaw | Compensated, context: Context) -> LinearModel:
        """A schedule is held where it stands."""
        pid = _pid_of(law)
        design = design_of(pid)
        A, B, C, D = pid_matrices(design, len(context.moved), pid.weight[0]).matrices
        disturbance_columns = ((0, 0), (0, context.disturbances))
        B = np.pad(B, disturbance_columns)
        D = np.pad(D, disturbance_columns)
        if not isinstance(law, Compensated):
            return LinearModel(A, B, C, D)
        to_input = np.eye(len(context.moved))[:, design.inputs[:1]]
        for k, signal in enumerate(law.feedforward.signal):
            compensator = compensator_matrices(law.feedforward, k)
            from_signal = np.eye(1, B.shape[1], int(signal) + 1 - len(context.moved))
            A = linalg.block_diag(A, compensator.A)
            B = np.vstack([B, compensator.B @ from_signal])
            C = np.hstack([C, to_input @ compensator.C])
            D = D + to_input @ compensator.D @ from_signal
        return LinearModel(A, B, C, D)

    def margins(self, controller: Controller) -> dict[str, float] | None:
        """The worst over the operating points of a schedule, or the valves of a split range."""
        context = controller.view
        if not context.plant.family:
            return super().margins(controller)
        law = controller.station.law
        design = design_of(_pid_of(law))
        each = []
        for point, model in context.plant.family:
            if self.schedule:
                design = _interpolated(law.schedule, design.inputs, point)
            feedback = pid_feedback(design, len(context.moved))
            each.append(margins(context.with_nominal(model).loop_model, feedback, context.dt))
        return worst_of(each)

    def reliance(self, law: PidLaw | Compensated, context: Context) -> np.ndarray:
        return np.eye(len(context.moved), dtype=bool)[_pid_of(law).input]

    def reaction(self, law: PidLaw | Compensated, context: Context) -> ReactionCurve:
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

    def described(self, law: PidLaw | Compensated, context: Context) -> ControllerDescription:
        design = design_of(_pid_of(law))
        tuning = in_three_forms(design, context.moved, context.dt)
        description: ControllerDescription = {"tuning": tuning}
        if not isinstance(law, Compensated):
            return description
        if self.schedule:
            table = law.schedule
            keys = _written(Design(design.inputs, table.gains, table.resets, table.derivatives), context.dt)
            description["schedule"] = {"signal": self.schedule.signal, "at": table.points.tolist(), **keys}
            tuning["setpoint_weight"] = law.pid.weight.item()
        if self.feedforward:
            compensators = zip(self.feedforward, settings_of(law.feedforward, context.dt))
            description["feedforward"] = {name: compensator.model_dump() for name, compensator in compensators}
        moved = context.moved[design.inputs[0]]
        description["wiring"] = {"type": "pid", "measures": context.targets[0], "moves": [moved]}
        return description


def _stacked(designs: list[Design]) -> Design:
    """Return a single loop's designs at several operating points as one, with a row for each."""
    return Design(
        inputs=designs[0].inputs,
        gains=np.concatenate([design.gains for design in designs]),
        resets=np.concatenate([design.resets for design in designs]),
        derivatives=np.concatenate([design.derivatives for design in designs]),
    )


def _interpolated(table: Table, inputs: list[int], operating_point: float) -> Design:
    return Design(
        inputs=inputs,
        gains=np.interp([operating_point], table.points, table.gains),
        resets=np.interp([operating_point], table.points, table.resets),
        derivatives=np.interp([operating_point], table.points, table.derivatives),
    )


def _written(design: Design, dt: float) -> PidKeys:
    return {
        "gain": design.gains.tolist(),
        "integral_time": (dt / design.resets).tolist() if design.resets.all() else None,
        "derivative_time": (dt * design.derivatives).tolist(),
    }

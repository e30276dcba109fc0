"""A controller as users hold it. A study runs the same loop, with a plant in it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Block, Parts, copy_state
from simkit.compiling.fields import Floats
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENTS
from simkit.core.simulation.loop import Loop
from simkit.core.simulation.policy_station import PolicyStation, new_policy_station
from simkit.core.simulation.station import Station, faults_told, new_station
from simkit.core.simulation.streaming import Streaming
from simkit.core.simulation.user_storage import copy_user_objects
from simkit.core.simulation.wiring import CONTROLLING, Wired, station_of, wired
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.descriptions import ControllerDescription
from simkit.interfaces.forecaster import named_estimates
from simkit.interfaces.history import slot
from simkit.interfaces.modes import AUTOMATIC, MANUAL, MODES, TRACKING
from simkit.interfaces.ports import operate
from simkit.interfaces.python_parts import (
    Numbered,
    PythonPart,
    in_order,
    number_or_mapping,
    python_parts,
    with_python_parts,
)
from simkit.interfaces.roles import AgentSettings, ControllerSettings
from simkit.methods.linear import LinearModel, to_control

if TYPE_CHECKING:
    import control


def _user_estimators(settings: AgentSettings) -> list[PythonPart]:
    return [part for part in python_parts(settings) if not isinstance(part, ControllerSettings)]


class Controller(Streaming):
    """A controller that is run one tick at a time. Make one with `simkit.make_agent`.

    Examples
    --------
    >>> pid = simkit.make_agent({"type": "pid", "gain": 2.0, "integral_time": 30}, limits={"low": 0, "high": 100})
    >>> pid.act({"y": 20.0}, setpoint=25.0) > 0
    True
    >>> pid.manual(40.0)
    >>> pid.act({"y": 20.5}, setpoint=25.0)
    40.0
    """

    settings: ControllerSettings

    def __init__(self, settings: ControllerSettings, context: Context) -> None:
        if not context.moved:
            raise InputError("is a controller, which needs at least one input to move.")
        self.view = settings.view(context)
        self.controlled = settings.controlled(context)
        law, self.diagnostic_names = settings.build(self.view)
        station = (
            new_station(law, settings, self.view) if settings.watches_sensors else new_policy_station(law, self.view)
        )
        state: Station | PolicyStation | Wired = station
        if self.view.signals != context.signals:
            state = wired(station, self.view, context, [*map(context.targets.index, self.view.targets)])
        self.actuators = context.loop.actuators or unlimited(len(context.moved))
        self._setpoint_columns = context.columns(self.controlled)
        loop = Loop(context, Parts([Block(state)], *CONTROLLING), self.actuators)
        super().__init__(settings, context, loop, setpoints=np.zeros((1, len(context.targets))))

    @property
    def held(self) -> Floats:
        """The inputs that are being applied, in order."""
        return self.loop.state.actuator.held

    @property
    def station(self) -> Station:
        return station_of(self.loop.state.agents[0])

    @property
    def mode(self) -> str:
        """At the last `act`: automatic, manual, tracking, or safe after a sensor has failed."""
        return MODES[self.station.journal.current.item()]

    def manual(self, inputs: Numbered | None = None) -> None:
        """Make `act` give these `inputs`, or by default hold them, until `automatic`. It still watches, and learns."""
        self._operate(MANUAL, inputs)

    def track(self, inputs: Numbered) -> None:
        """Make the next `act` give these `inputs`, which something else has chosen."""
        self._operate(TRACKING, inputs)

    def automatic(self) -> None:
        """Let the law take the inputs back, from where they are."""
        self._operate(AUTOMATIC, None)

    def _operate(self, mode: int, inputs: Numbered | None) -> None:
        self.loop.state.agents[0].step(operate, mode, self.held + np.nan if inputs is None else self._finite(inputs))

    def _finite(self, inputs: Numbered) -> Floats:
        if not np.isfinite(values := in_order(self.context.moved, inputs)).all():
            raise InputError(f"The input is {inputs!r}; it must be finite.")
        return values

    def retuned(self, **changes: object) -> "Controller":
        """A controller with these settings changed, which takes the loop over from this one without a bump.

        A user's estimator goes on with what it has learned. A user's controller is constructed again.
        """
        with Document({}).located():
            settings = self._changed_settings(changes)
            other = Controller(settings, self.context)
        if _user_estimators(self.settings) or _user_estimators(settings):
            self._check_same_estimator(other)
            copy_user_objects(self.loop, other.loop)
        copy_state(self.loop.state, other.loop.state)
        settings.retune(other.station.law, other.view)
        other.station.status.resumed[:] = self.tick >= 0
        return other

    def _changed_settings(self, changes: Mapping[str, object]) -> ControllerSettings:
        """A user's class stands for itself, since it may have no registered name."""
        if isinstance(self.settings, PythonPart):
            given = {**self.settings.given_options(), "type": self.settings.source, **changes}
        else:
            parts = [(part.written(), part) for part in python_parts(self.settings)]
            given = with_python_parts(self.settings.written(), parts) | changes
        return cast(ControllerSettings, AGENTS.parse(given))

    def _check_same_estimator(self, other: "Controller") -> None:
        """The settings of a user's object cannot be told from its state, so it can only go on as it is."""
        before = [id(part) for part in _user_estimators(self.settings)]
        after = [id(part) for part in _user_estimators(other.settings)]
        if before != after or self.diagnostic_names != other.diagnostic_names:
            raise InputError(
                "What an estimator of your own has learned cannot pass to another estimator or model; leave "
                "`estimator` and `model` as they are, or make a new controller."
            )

    def act(self, values: Mapping[str, float | None], setpoint: Numbered = 0.0) -> float | dict[str, float]:
        """Take the next tick's readings, and choose the inputs to hold until the tick after it.

        Parameters
        ----------
        values : mapping
            Each output and measured disturbance, by name. One that is NaN, None or left out is missing.
        setpoint : float, sequence or mapping
            One number for all the outputs that have a set point, or one for each.

        Returns
        -------
        float or dict
            The input, within its limits. If there are several, they come by name.
        """
        self._chunk.setpoints[0, self._setpoint_columns] = in_order(self.controlled, setpoint)
        if not np.isfinite(self._chunk.setpoints).all():
            raise InputError(f"The set point is {setpoint!r}; it must be finite.")
        self._take(values)
        if not self.loop.run(self._chunk):
            raise FloatingPointError(f"The controller's command at tick {self.tick} is not finite.")
        return number_or_mapping(self.context.moved, self.held)

    def _take(self, values: Mapping[str, float | None]) -> None:
        """A measured disturbance that is missing is taken to be as it was."""
        context = self.context
        first_disturbance = len(context.signals) - context.disturbances
        row = self._read(values, context.targets + context.signals[first_disturbance:])
        if not context.disturbances:
            return
        history = self.loop.state.history.values
        before: ArrayLike = context.loop.resting[len(context.moved) :] or 0.0
        if self.tick >= 0:
            before = history[slot(history, self.tick), first_disturbance:]
        disturbances = row[first_disturbance:]
        disturbances[:] = np.where(np.isnan(disturbances), before, disturbances)

    def applied(self, inputs: Numbered) -> None:
        """Say which `inputs` were really applied at this tick, or before the first, if not those that `act` gave."""
        self.held[:] = held = self._finite(inputs)
        if self.tick >= 0:
            self._write(held, self.tick, len(self.context.targets))

    def observe(self, values: Mapping[str, float | None], tick: int) -> None:
        """Deliver outputs, by name, that came too late for the `act` of their own `tick`."""
        self._check_tick(tick, self.context.links.max_delay - 1)
        if tick > self.tick:
            raise InputError(f"Tick {tick} has not been acted on yet; give its values to `act`.")
        self._write(self._read(values, self.context.targets), tick)

    @property
    def parameters(self) -> dict[str, float]:
        """The current estimates of an adaptive controller's model, by name."""
        return named_estimates(self.loop.state.agents[0], self.diagnostic_names)

    def findings(self) -> list[str]:
        """When an adaptive controller tested, took over and backed off, and when a sensor failed."""
        told = self.settings.findings(self.station.law, self.view)
        return told + faults_told(self.station, self.context.time)

    def described(self) -> ControllerDescription:
        """Its `tuning` and its `margins`, where it has them."""
        margins = self.settings.margins(self)
        description = self.settings.described(self.station.law, self.view).copy()
        if margins:
            description["margins"] = margins
        return description

    def linear(self) -> LinearModel | None:
        return self.settings.linear(self.station.law, self.view)

    def to_control(self) -> "control.StateSpace":
        """Return a `pid` or an `lqg` as a discrete system, for python-control.

        Its inputs are the plant's outputs, each `<output>_setpoint`, and any measured disturbances.
        """
        system = self.linear()
        if system is None:
            raise InputError(
                "This controller adapts, plans or has several loops, so it is no one linear system; use pid or lqg."
            )
        view = self.view
        setpoints = [f"{name}_setpoint" for name in view.targets]
        disturbances = view.inputs[len(view.moved) :]
        return to_control(system, self.context.dt, [*view.targets, *setpoints, *disturbances], view.moved)

    def __repr__(self) -> str:
        return f"<{self.settings.type} controller of {', '.join(self.context.targets)}, after {self.tick + 1} ticks>"

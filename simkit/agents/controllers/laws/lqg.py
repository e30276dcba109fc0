"""Linear-quadratic control on a Kalman filter's estimate, or on the model of an estimator that adapts."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.adaptive.settings import AdaptiveSettings
from simkit.agents.controllers.adaptive.supervisor import Supervisor
from simkit.agents.controllers.design.pulse_test import measured_margins
from simkit.agents.controllers.design.weights import signal_scales
from simkit.agents.controllers.laws.adaptive_lqg import LqgOnEstimator
from simkit.agents.forecasters.state_space.filtering import Filter, filter_tick, new_filter, settled_gain, with_load
from simkit.agents.forecasters.state_space.reduction import reduced_model
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AnyAgent
from simkit.core.config.settings import NonNegative, Positive, one_or_many
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.laws import LoopStatus, steer
from simkit.environments.plants.schedule import for_controlled, for_each
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import learn
from simkit.interfaces.roles import Range
from simkit.methods.kalman import dot
from simkit.methods.linear import LinearModel
from simkit.methods.regulator import regulator_gain, steady_targets

INPUT_WEIGHT = 0.1  # against a given weight on the outputs, in the signals' own units
NATURAL_INPUT_WEIGHT = 0.003  # in natural units: less gains little in tracking, and moves the inputs harder


class Regulator(NamedTuple):
    filter: Filter
    feedback: Setting[Floats]  # (inputs, the filter's states)
    feedforward: Setting[Floats]  # (inputs, outputs)
    rejection: Setting[Floats]  # (inputs, measured disturbances)
    exact: Setting[Floats]  # the inputs' variances, which are zero


@implements(learn, Regulator)
def _learn(state: Regulator, history: History, now: int) -> None:
    for tick in range(history.changed[0], now + 1):
        filter_tick(
            state.filter,
            history,
            tick,
            history.values[slot(history.values, tick), state.feedforward.shape[1] :],
            state.exact,
        )


@implements(steer, Regulator)
def _steer(state: Regulator, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    for k in range(inputs.size):
        inputs[k] = dot(state.feedback[k], state.filter.mean) + dot(state.feedforward[k], setpoints[0])
        inputs[k] += dot(
            state.rejection[k], history.values[slot(history.values, now), setpoints.shape[1] + inputs.size :]
        )


class Lqg(AdaptiveSettings):
    """Minimises the weighted squares of the tracking error and of the inputs' distance from their steady values."""

    q: int | None = Field(None, ge=1, le=30)
    """Design on the plant's q-COVER. By default, on its whole nominal model."""
    estimator: AnyAgent | None = None
    """An agent whose model it follows instead, such as `mean_learner` or `q_cover`. It is then supervised as
    `predictive` is, plans within the inputs' limits, and takes `fallback` and `probe`."""
    output_weight: Annotated[list[NonNegative], one_or_many(float)] | None = None
    """One, or one for each output. If neither weight is given, they are 1 and 0.003 in units in which the plant's
    step responses are about 1. If only `input_weight` is, this is 1 in the outputs' own units."""
    input_weight: Annotated[list[Positive], one_or_many(float)] | None = None
    """One, or one for each input. If only `output_weight` is given, this is 0.1 in the inputs' own units."""
    integral: bool = True
    """Whether the filter also follows a load on each input, which removes steady errors."""

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if self.estimator is not None:
            return {}
        return dict.fromkeys(["fallback", "probe"], "without an `estimator`, as the model is known; remove it")

    def knobs(self) -> dict[str, Range]:
        weight = self.input_weight[0] if self.input_weight else INPUT_WEIGHT
        return {"input_weight": (weight / 100, weight * 100)}

    def view(self, context: Context) -> Context:
        return context  # its filter uses every output

    def _weights(self, context: Context) -> tuple[Floats, Floats]:
        """Of each output, which is 0 if it has no set point, and of each input that is moved."""
        output_weight = self.output_weight or [1.0]
        input_weight = self.input_weight or [INPUT_WEIGHT]
        if self.output_weight is None and self.input_weight is None and context.plant.nominal is not None:
            scales = signal_scales(context)
            output_weight = list(1 / scales.outputs**2)
            input_weight = list(NATURAL_INPUT_WEIGHT / scales.inputs**2)
        return (
            for_controlled(output_weight, context, "output_weight", 0.0),
            np.array(for_each(input_weight, context.moved, "input_weight")),
        )

    def build(self, context: Context) -> tuple[Regulator | Supervisor, list[str]]:
        if self.estimator is None:
            return self._on_nominal_model(context), []
        if self.q is not None:
            raise InputError("is for the nominal plant's cover; with an `estimator`, give that its own `q`.", "q")
        output_weights, input_weights = self._weights(context)
        settings = LqgOnEstimator.model_construct(
            output_weights=list(output_weights),
            input_weights=list(input_weights),
            estimator=self.estimator,
            fallback=self.fallback,
            probe=self.probe,
        )
        if not self.integral:
            settings = settings.model_copy(update={"integral": 0.0})
        return settings.build(context)

    def retune(self, law: Regulator | Supervisor, context: Context) -> None:
        if isinstance(law, Supervisor):
            super().retune(law, context)

    def findings(self, law: Regulator | Supervisor, context: Context) -> list[str]:
        return super().findings(law, context) if isinstance(law, Supervisor) else []

    def margins(self, controller: Controller) -> dict[str, float] | None:
        if self.estimator is None:
            return super().margins(controller)
        law = controller.station.law
        return measured_margins(controller, int(law.horizon)) if law.on_agent[0] else None

    def _on_nominal_model(self, context: Context) -> Regulator:
        if context.plant.nominal is None:
            raise InputError("needs a linear plant, whose model it uses; give it an `estimator`, or try predictive.")
        for key in ("fallback", "probe"):
            if getattr(self, key) is not None:
                raise InputError("is for a model that is being learned; remove it, or give an `estimator`.", key)
        model = reduced_model(context, self.q) if self.q else context.plant.nominal
        filtered = with_load(model, context) if self.integral else model
        tracker = new_filter(filtered, replace(context, loop=replace(context.loop, controlling=True)))

        states = len(model.A)
        outputs = len(model.C)
        inputs = len(context.moved)
        B, disturbance_B = np.hsplit(model.B, [inputs])
        D, disturbance_D = np.hsplit(model.D, [inputs])
        plant = LinearModel(model.A, B, model.C, D)
        output_weights, input_weights = self._weights(context)
        try:
            gain = regulator_gain(plant, output_weights, input_weights)
        except (np.linalg.LinAlgError, ValueError):
            raise InputError(
                "cannot stabilise this plant: it has a mode that the inputs or outputs do not reach."
            ) from None

        # The input that leads to the steady state, for a constant forcing of the states and for the set points.
        controlled = np.isin(context.targets, context.controlled)
        steady = steady_targets(plant, controlled, output_weights, input_weights)
        toward_steady = np.hstack([gain, np.eye(inputs) - gain @ B]) @ steady
        for_forcing, for_setpoints = np.hsplit(toward_steady, [states])

        # These are linear maps of the filter's mean, whose last entry is 1.
        next_state_without_input = tracker.propagator.A[:states]
        forcing = next_state_without_input.copy()
        forcing[:, :states] = 0.0
        forcing[:, -1 - outputs : -1] = 0.0
        feedback = for_forcing @ forcing - gain @ next_state_without_input
        feedback[:, -1] -= for_setpoints @ model.output_offset
        return Regulator(
            filter=tracker,
            feedback=feedback,
            feedforward=for_setpoints,
            rejection=(for_forcing - gain) @ disturbance_B - for_setpoints @ disturbance_D,
            exact=np.zeros(len(context.inputs)),
        )

    def linear(self, law: Regulator, context: Context) -> LinearModel | None:
        """Return the controller from readings, set points and disturbances, with the filter's gain as it settles.

        The constant, and the noise that the filter carries, are dropped.
        """
        if self.estimator is not None:
            return None
        tracker = law.filter
        outputs = len(context.targets)
        inputs = len(context.moved)
        states = tracker.mean.size - 1 - outputs
        gain = settled_gain(tracker)

        # The filter's mean after a reading, from its mean before and from the controller's inputs.
        from_prior = (np.eye(states + outputs) - gain @ tracker.C[:, :-1])[:, :states]
        from_setpoints = np.zeros((states + outputs, outputs))
        from_signals = np.hstack([gain, from_setpoints, -gain @ tracker.D[:, inputs:]])

        feedback = law.feedback[:, :-1]
        direct = np.hstack([np.zeros((inputs, outputs)), law.feedforward, law.rejection])
        C = feedback @ from_prior
        D = feedback @ from_signals + direct

        A = tracker.propagator.A[:states, :-1]
        B, disturbance_B = np.hsplit(tracker.B[:states], [inputs])
        from_disturbances = np.pad(disturbance_B, ((0, 0), (2 * outputs, 0)))
        return LinearModel(A @ from_prior + B @ C, A @ from_signals + B @ D + from_disturbances, C, D)

"""The plant as each loop of a structure sees it, with the loops inside it and beside it closed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from simkit.agents.controllers.design.operating_points import operating_points
from simkit.agents.controllers.structures.single_loop import Pid
from simkit.agents.controllers.structures.wiring import Junction, Loop, inner_of, outermost_first
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.methods.linear import LinearModel, first_outputs, restricted
from simkit.methods.margins import FREQUENCIES, delayed, frequency_response

NO_PATH = 1e-9  # of an output's largest response to any input
ROUNDS = 3  # of tuning each loop with the others closed, where loops stand side by side


@dataclass(frozen=True)
class Closed:
    """A plant with some loops closed. Its inputs are the plant's, and then those loops' set points."""

    model: LinearModel
    resting: Floats
    loops: tuple[str, ...] = ()

    def with_loop(self, name: str, controller: LinearModel, output: int, mixing: Floats, ratio: Any) -> "Closed":
        """`mixing` turns the loop's own inputs, of which the first is its command, into the plant's.

        `ratio` is None, or the column among the outputs and the inputs of the signal that multiplies its set point.
        """
        model, (F, G, H, J), outputs = self.model, controller.matrices, first_outputs(self.model, self.resting)
        (A, B, C, D), n = model.matrices, len(model.A)
        # Each signal as a row on the states, the inputs and the new set point, measured from where it rests.
        signals = np.pad(np.block([[C, D], [np.zeros((B.shape[1], n)), np.eye(B.shape[1])]]), ((0, 0), (0, 1)))
        setpoint, level = np.eye(1, signals.shape[1], signals.shape[1] - 1), outputs[output]
        if ratio is not None:
            wild = np.append(outputs, self.resting)[ratio] or 1.0
            level /= wild
            setpoint = wild * setpoint + level * signals[[ratio]]
        seen = np.vstack([signals[[output]], setpoint, mixing[:, 1:].T @ signals[len(C) :]])
        push = np.vstack([B @ mixing[:, :1] @ J, G]) @ seen
        at_rest, extra = np.concatenate([model.initial_mean, self.resting, [level]]), len(F)
        closed = LinearModel(
            np.block([[A, B @ mixing[:, :1] @ H], [np.zeros((extra, n)), F]])
            + np.pad(push[:, :n], ((0, 0), (0, extra))),
            np.pad(B, ((0, extra), (0, 1))) + push[:, n:],
            np.pad(C, ((0, 0), (0, extra))),
            np.pad(D, ((0, 0), (0, 1))),
            linalg.block_diag(model.noise[:n, :n], np.zeros((extra, extra)), model.noise[n:, n:]),
            np.pad(model.state_offset, (0, extra)) - push @ at_rest,
            model.output_offset,
            np.pad(model.initial_mean, (0, extra)),
            np.pad(model.initial_covariance, (0, extra)),
        )
        return Closed(closed, at_rest[n:], (*self.loops, name))


class Structure:
    """Checked wiring, with the settings of each loop and the context in which it is built."""

    def __init__(self, loops: Mapping[str, Loop], context: Context) -> None:
        self.loops, self.context, self.order = loops, context, outermost_first(loops, context)
        self.limits = context.loop.actuators or unlimited(len(context.moved))
        self.resting = np.array(context.loop.resting or [*self.limits.initial, *[0.0] * context.disturbances])
        self.effects: dict[Junction, Floats] = {}  # of the valves of each split range, in the units of its junction
        self.settings: dict[str, Any] = {}
        self.contexts: dict[str, Context] = {}
        self.linear: dict[str, LinearModel] = {}  # each law, or a PID that stands in for it
        side_by_side = len({own.junction for own in loops.values() if not inner_of(own, loops, context)}) > 1
        for name in self.order[::-1]:
            with under("loops", name):
                self._split(loops[name])
        for name in self._innermost_first() * (ROUNDS if side_by_side and context.plant.nominal else 1):
            self._tune(name)
        self.contexts = {name: self._context(name) for name in self.order}

    def _innermost_first(self) -> list[str]:
        return sorted(self.order, key=lambda name: (len(self.chain(name)), bool(self.loops[name].select)))

    def chain(self, name: str) -> list[str]:
        """The loop, and those inside it."""
        inner = inner_of(self.loops[name], self.loops, self.context)
        return [name, *(self.chain(inner) if inner else [])]

    def inputs_of(self, junction: Junction) -> list[int]:
        return [self.context.moved.index(name) for name in junction if name in self.context.moved]

    def _split(self, loop: Loop) -> None:
        """The junction is in the units of the first valve. If the valves oppose each other, it raises the output."""
        inputs, nominal = self.inputs_of(loop.junction), self.context.plant.nominal
        if len(inputs) < 2 or (loop.junction in self.effects and loop.select):
            return
        if not np.isfinite((self.limits.high - self.limits.low)[inputs]).all():
            raise InputError(
                "is a split range, which needs both `limits` of each input; give them to the plant.", "moves"
            )
        if not (loop.valve_gains or nominal):
            raise InputError(
                "is missing, and there is no model of the plant to take them from; give it.", "valve_gains"
            )
        gains = np.array(loop.valve_gains or [])
        if nominal and not loop.valve_gains:
            slow = frequency_response(nominal, FREQUENCIES[:1])[0, self.context.targets.index(loop.measures), inputs]
            gains = np.abs(slow) * np.sign(slow.real - slow.imag)
        for name in np.compress(np.abs(gains) <= NO_PATH * np.abs(gains).max(), loop.moves):
            raise InputError(f"has {name}, which has no lasting effect on {loop.measures}; leave it out.", "moves")
        self.effects[loop.junction] = gains / (abs(gains[0]) if np.ptp(np.sign(gains)) else gains[0])

    def junction_limits(self, name: str) -> Actuators:
        loop, inputs = self.loops[name], self.inputs_of(self.loops[name].junction)
        if len(inputs) == 1:
            return Actuators(*(part[inputs] for part in self.limits))
        if inputs:
            effects, low = self.effects[loop.junction], self.limits.low[inputs]
            reach, now = effects * (self.limits.high[inputs] - low), effects @ (self.limits.initial[inputs] - low)
            return Actuators(*np.array([[reach[reach < 0].sum()], [reach[reach > 0].sum()], [np.inf], [now]]))
        inner, level = self.loops[loop.moves[0]], np.zeros(1)
        if self.context.plant.nominal:
            signals = dict(
                zip(self.context.signals, [*first_outputs(self.context.plant.nominal, self.resting), *self.resting])
            )
            level += signals[inner.measures] / (signals.get(inner.ratio_to or "") or 1.0)
        with under("loops", name):
            return loop.limits.actuators(loop.junction, self.context.dt, level)

    def _seen(self, name: str) -> list[str]:
        """The signals that a loop takes as disturbances."""
        settings, context = self.loops[name].controller, self.context
        if not isinstance(settings, Pid):
            return list(context.inputs[len(context.moved) :])
        seen = [own for own in context.inputs[len(context.moved) :] if own in settings.feedforward]
        signal = settings.scheduled_on(context, self.loops[name].measures)
        return (
            [*seen, signal]
            if signal and signal not in (self.loops[name].measures, *seen, self._command(name))
            else seen
        )

    def _command(self, name: str) -> str:
        loop = self.loops[name]
        return (
            f"{self.loops[loop.moves[0]].measures}_setpoint" if len(self.chain(name)) > 1 else " and ".join(loop.moves)
        )

    def _mixing(self, name: str, plant: Closed, valve: int = 0) -> Floats:
        junction, names = self.loops[name].junction, self.context.inputs
        mixing = np.zeros((plant.resting.size, 1 + len(seen := self._seen(name))))
        if inputs := self.inputs_of(junction):
            mixing[inputs[valve], 0] = 1 / self.effects.get(junction, np.ones(1))[valve]
        else:
            mixing[len(names) + plant.loops.index(junction[0]), 0] = 1.0
        for column, signal in enumerate(seen, 1):
            mixing[: len(names), column] = np.equal(names, signal) * (signal not in self.context.moved)
        return mixing

    def _closed_around(self, name: str, nominal: LinearModel) -> Closed:
        """The loops inside it are closed, and so are the tuned ones beside it that are normally in charge."""
        plant, chain = Closed(nominal, self.resting), self.chain(name)
        taken = {self.loops[own].junction for own in chain}
        for other in self._innermost_first():
            loop, inner = self.loops[other], self.chain(other)[1:]
            beside = loop.junction not in taken and name not in inner and set(inner) <= set(plant.loops)
            if other in chain[1:] or (beside and other in self.linear):
                taken.add(loop.junction)
                ratio = self.context.signals.index(loop.ratio_to) if loop.ratio_to else None
                output, controller = (
                    self.context.targets.index(loop.measures),
                    delayed(self.linear[other], self.context.links.link_delay),
                )
                plant = plant.with_loop(other, controller, output, self._mixing(other, plant), ratio)
        return plant

    def _model(self, name: str, nominal: LinearModel, resting: Floats, valve: int = 0) -> LinearModel:
        plant = self._closed_around(name, nominal)
        mixing, output = self._mixing(name, plant, valve), self.context.targets.index(self.loops[name].measures)
        return restricted(plant.model, [output], mixing, plant.resting - mixing @ resting)

    def _context(self, name: str) -> Context:
        loop, context, limits = self.loops[name], self.context, self.junction_limits(name)
        with under("loops", name):
            seen, family, nominal = self._seen(name), [], None
            resting = np.append(limits.initial, [dict(zip(context.inputs, self.resting)).get(own, 0.0) for own in seen])
            if context.plant.nominal:
                nominal, schedule = (
                    self._model(name, context.plant.nominal, resting),
                    getattr(loop.controller, "schedule", None),
                )
                if np.abs(frequency_response(nominal)[:, 0, 0]).max() <= NO_PATH * self._largest_response(
                    loop.measures
                ):
                    cure = "check what it measures and moves"
                    raise InputError(f"has {loop.moves[0]}, which has no effect on {loop.measures}; {cure}.", "moves")
                if schedule and not schedule.gain:
                    moved, signal = (
                        self.loops[self.chain(name)[-1]].moves[0],
                        loop.controller.scheduled_on(context, loop.measures),
                    )
                    points = operating_points(context, loop.measures, moved, signal, schedule.at)
                    family = [(at, self._model(name, model, resting)) for at, model in points]
                elif len(loop.moves) > 1:
                    family = [
                        (0.0, self._model(name, context.plant.nominal, resting, k)) for k in range(len(loop.moves))
                    ]
        known = replace(
            context.plant,
            nominal=nominal,
            family=tuple(family),
            settings=None,
            curves=(),
            input_sizes=context.plant.input_sizes and (1.0,) * len(resting),
        )
        return replace(
            context,
            targets=(loop.measures,),
            inputs=(self._command(name), *seen),
            disturbances=len(seen),
            certain=not seen,
            plant=known,
            loop=replace(context.loop, measured=(), wired=True, actuators=limits, resting=tuple(resting)),
        )

    def _largest_response(self, output: str) -> float:
        """At a middling frequency, so that an integrator does not dwarf the rest."""
        assert self.context.plant.nominal
        return float(
            np.abs(
                frequency_response(self.context.plant.nominal, np.array([0.1]))[0, self.context.targets.index(output)]
            ).max()
        )

    def _with_reach(self, name: str, context: Context) -> Context:
        """An outer loop is tuned as if its command had the range over which the inner loop's own sweeps its limits."""
        assert context.loop.actuators
        inner = self.chain(name)[1:]
        if (
            not inner
            or inner[0] not in self.linear
            or np.isfinite(context.loop.actuators.high - context.loop.actuators.low).all()
        ):
            return context
        limits = self._with_reach(inner[0], self.contexts[inner[0]]).loop.actuators or unlimited(1)
        reach = (limits.high - limits.low) / (abs(self.linear[inner[0]].D[0, 1]) or 1.0) / 2
        actuators = context.loop.actuators
        actuators = actuators._replace(low=actuators.initial - reach, high=actuators.initial + reach)
        return replace(context, loop=replace(context.loop, actuators=actuators))

    def _is_override(self, name: str) -> bool:
        return self.loops[name].select is not None

    def _tune(self, name: str) -> None:
        given, is_inner = self.loops[name].controller, any(name in self.chain(other)[1:] for other in self.order)
        context = self.contexts[name] = self._context(name)
        try:
            pid = given if isinstance(given, Pid) else Pid(type="pid")
            if context.plant.nominal or pid is given:
                pid = pid.tuned(self._with_reach(name, context), is_inner, override=self._is_override(name))
                self.linear[name] = pid.linear(pid.build(context)[0], context)
        except InputError as error:
            key = ("loops", name, *error.key) if error.key else ()
            raise InputError(str(error) if key else f"has a loop, {name}, that {error}", *key) from None
        self.settings[name] = pid if isinstance(given, Pid) else given

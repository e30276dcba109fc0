"""The plant as each loop of a structure sees it, with the loops inside it and beside it closed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simkit.agents.controllers.design.operating_points import Family, operating_points
from simkit.agents.controllers.design.pid import static_gains
from simkit.agents.controllers.structures.closing import Closed
from simkit.agents.controllers.structures.single_loop import Pid
from simkit.agents.controllers.structures.wiring import Junction, Loop, inner_of, outermost_first
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.interfaces.roles import ControllerSettings
from simkit.methods.linear import LinearModel, first_outputs, restricted
from simkit.methods.margins import FREQUENCIES, delayed, frequency_response

NO_PATH = 1e-9  # of an output's largest response to any input
ROUNDS = 3  # of tuning each loop with the others closed, where loops stand side by side
MIDDLING_FREQUENCY = 0.1  # radians a tick, at which an integrator does not dwarf the other paths


class Structure:
    """Checked wiring, with the settings of each loop and the context in which it is built.

    Attributes
    ----------
    order
        The loops' names, outermost first.
    effects
        For each split range, what a unit of each valve is worth in the units of its junction.
    settings, contexts
        Each loop's controller, tuned if it is a PID, and what that controller may know.
    linear
        Each loop's law as matrices, or a PID that stands in for it.
    """

    def __init__(self, loops: Mapping[str, Loop], context: Context) -> None:
        self.loops = loops
        self.context = context
        self.order = outermost_first(loops, context)
        self.limits = context.loop.actuators or unlimited(len(context.moved))
        self.resting = np.array(context.loop.resting or np.pad(self.limits.initial, (0, context.disturbances)))
        self.effects: dict[Junction, Floats] = {}
        self.settings: dict[str, ControllerSettings] = {}
        self.contexts: dict[str, Context] = {}
        self.linear: dict[str, LinearModel] = {}
        for name in reversed(self.order):
            with under("loops", name):
                self._split(loops[name])

        input_junctions = {loop.junction for loop in loops.values() if not inner_of(loop, loops, context)}
        interacts = len(input_junctions) > 1 and context.plant.nominal
        for _ in range(ROUNDS if interacts else 1):
            for name in self._innermost_first():
                self._tune(name)
        self.contexts = {name: self._context(name) for name in self.order}

    def _innermost_first(self) -> list[str]:
        return sorted(self.order, key=lambda name: (len(self.chain(name)), bool(self.loops[name].select)))

    def chain(self, name: str) -> list[str]:
        """The loop, and those inside it."""
        inner = inner_of(self.loops[name], self.loops, self.context)
        return [name, *(self.chain(inner) if inner else [])]

    def inputs_of(self, junction: Junction) -> list[int]:
        """The plant's inputs at a junction. There are none at an inner loop's set point."""
        return [self.context.moved.index(name) for name in junction if name in self.context.moved]

    def _valve_gains(self, loop: Loop, inputs: list[int]) -> Floats:
        if loop.valve_gains:
            return np.array(loop.valve_gains)
        nominal = self.context.plant.nominal
        if not nominal:
            raise InputError(
                "is missing, and there is no model of the plant to take them from; give it.", "valve_gains"
            )
        slowest_response = frequency_response(nominal, FREQUENCIES[:1])[0]
        return static_gains(slowest_response[self.context.targets.index(loop.measures), inputs])

    def _split(self, loop: Loop) -> None:
        """Find the effects in a split range.

        Its junction is in the units of the first valve. If the valves oppose each other, it raises the output.
        """
        inputs = self.inputs_of(loop.junction)
        if len(inputs) < 2 or (loop.junction in self.effects and loop.select):
            return
        if not np.isfinite((self.limits.high - self.limits.low)[inputs]).all():
            raise InputError(
                "is a split range, which needs both `limits` of each input; give them to the plant.", "moves"
            )
        gains = self._valve_gains(loop, inputs)
        for name, gain in zip(loop.moves, gains):
            if abs(gain) <= NO_PATH * np.abs(gains).max():
                raise InputError(f"has {name}, which has no lasting effect on {loop.measures}; leave it out.", "moves")
        are_opposed = np.ptp(np.sign(gains)) > 0
        self.effects[loop.junction] = gains / (abs(gains[0]) if are_opposed else gains[0])

    def _split_range_limits(self, junction: Junction) -> Actuators:
        inputs = self.inputs_of(junction)
        effects = self.effects[junction]
        low = self.limits.low[inputs]
        full_effects = effects * (self.limits.high[inputs] - low)
        lowest = full_effects[full_effects < 0].sum()
        highest = full_effects[full_effects > 0].sum()
        initial = effects @ (self.limits.initial[inputs] - low)
        return Actuators(np.array([lowest]), np.array([highest]), np.array([np.inf]), np.array([initial]))

    def _resting_setpoint(self, loop: Loop) -> float:
        """The set point that an inner loop has while the plant rests. Without a model it is taken to be 0."""
        nominal = self.context.plant.nominal
        if not nominal:
            return 0.0
        signals = dict(zip(self.context.signals, [*first_outputs(nominal, self.resting), *self.resting]))
        reference = signals[loop.ratio_to] if loop.ratio_to else 1.0
        return signals[loop.measures] / reference if reference else signals[loop.measures]

    def junction_limits(self, name: str) -> Actuators:
        """The limits on a loop's command, and its value at the start."""
        loop = self.loops[name]
        inputs = self.inputs_of(loop.junction)
        if len(inputs) == 1:
            return Actuators(*(limit[inputs] for limit in self.limits))
        if inputs:
            return self._split_range_limits(loop.junction)
        initial = np.array([self._resting_setpoint(self.loops[loop.moves[0]])])
        with under("loops", name):
            return loop.limits.actuators(loop.junction, self.context.dt, initial)

    def _seen(self, name: str) -> list[str]:
        """The signals that a loop takes as disturbances."""
        loop = self.loops[name]
        disturbances = self.context.inputs[len(self.context.moved) :]
        if not isinstance(loop.controller, Pid):
            return list(disturbances)
        seen = [signal for signal in disturbances if signal in loop.controller.feedforward]
        scheduling_signal = loop.controller.scheduled_on(self.context, loop.measures)
        if scheduling_signal and scheduling_signal not in (loop.measures, self._command(name), *seen):
            seen.append(scheduling_signal)
        return seen

    def _command(self, name: str) -> str:
        """The name of what a loop moves, as its controller knows it."""
        loop = self.loops[name]
        if len(self.chain(name)) > 1:
            return f"{self.loops[loop.moves[0]].measures}_setpoint"
        return " and ".join(loop.moves)

    def _mixing(self, name: str, plant: Closed, valve: int = 0) -> Floats:
        """The matrix from a loop's command and disturbances to the inputs of `plant`. A split range uses one valve."""
        junction = self.loops[name].junction
        names = self.context.inputs
        seen = self._seen(name)
        mixing = np.zeros((plant.resting.size, 1 + len(seen)))
        if inputs := self.inputs_of(junction):
            mixing[inputs[valve], 0] = 1 / self.effects.get(junction, np.ones(1))[valve]
        else:
            mixing[len(names) + plant.loops.index(junction[0]), 0] = 1.0
        for column, signal in enumerate(seen, 1):
            if signal in names and signal not in self.context.moved:
                mixing[names.index(signal), column] = 1.0
        return mixing

    def _close(self, plant: Closed, name: str) -> Closed:
        loop = self.loops[name]
        controller = delayed(self.linear[name], self.context.links.link_delay)
        output = self.context.targets.index(loop.measures)
        ratio = self.context.signals.index(loop.ratio_to) if loop.ratio_to else None
        return plant.with_loop(name, controller, output, self._mixing(name, plant), ratio)

    def _closed_around(self, name: str, nominal: LinearModel) -> Closed:
        """The loops inside it are closed, and so are the tuned ones beside it that are normally in charge."""
        plant = Closed(nominal, self.resting)
        chain = self.chain(name)
        taken_junctions = {self.loops[link].junction for link in chain}
        for other in self._innermost_first():
            junction = self.loops[other].junction
            its_inner_loops = self.chain(other)[1:]
            is_beside = junction not in taken_junctions and name not in its_inner_loops
            can_close = other in self.linear and set(its_inner_loops) <= set(plant.loops)
            if other in chain[1:] or (is_beside and can_close):
                taken_junctions.add(junction)
                plant = self._close(plant, other)
        return plant

    def _model(self, name: str, nominal: LinearModel, resting: Floats, valve: int = 0) -> LinearModel:
        """The plant as one loop sees it: from its command and its disturbances to its output."""
        plant = self._closed_around(name, nominal)
        mixing = self._mixing(name, plant, valve)
        output = self.context.targets.index(self.loops[name].measures)
        return restricted(plant.model, [output], mixing, plant.resting - mixing @ resting)

    def _check_path(self, loop: Loop, model: LinearModel, nominal: LinearModel) -> None:
        """Refuse a loop whose `model` shows that its command does nothing."""
        responses = frequency_response(nominal, np.array([MIDDLING_FREQUENCY]))[0]
        largest_response = np.abs(responses[self.context.targets.index(loop.measures)]).max()
        if np.abs(frequency_response(model)[:, 0, 0]).max() <= NO_PATH * largest_response:
            cure = "check what it measures and moves"
            raise InputError(f"has {loop.moves[0]}, which has no effect on {loop.measures}; {cure}.", "moves")

    def _family(self, name: str, nominal: LinearModel, resting: Floats) -> Family:
        """The other plants that a loop must suit: its schedule's operating points, or each valve of a split range."""
        loop = self.loops[name]
        schedule = getattr(loop.controller, "schedule", None)
        if schedule and not schedule.gain:
            innermost = self.loops[self.chain(name)[-1]]
            signal = loop.controller.scheduled_on(self.context, loop.measures)
            points = operating_points(self.context, loop.measures, innermost.moves[0], signal, schedule.at)
            return tuple((value, self._model(name, model, resting)) for value, model in points)
        if len(loop.moves) > 1:
            return tuple((0.0, self._model(name, nominal, resting, valve)) for valve in range(len(loop.moves)))
        return ()

    def _context(self, name: str) -> Context:
        """What one loop's controller may know, as if it were alone on a plant of one input and one output."""
        loop = self.loops[name]
        context = self.context
        limits = self.junction_limits(name)
        model = None
        family: Family = ()
        with under("loops", name):
            seen = self._seen(name)
            resting_inputs = dict(zip(context.inputs, self.resting))
            resting = np.append(limits.initial, [resting_inputs.get(signal, 0.0) for signal in seen])
            if nominal := context.plant.nominal:
                model = self._model(name, nominal, resting)
                self._check_path(loop, model, nominal)
                family = self._family(name, nominal, resting)
        known_plant = replace(
            context.plant,
            nominal=model,
            family=family,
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
            plant=known_plant,
            loop=replace(context.loop, measured=(), wired=True, actuators=limits, resting=tuple(resting)),
        )

    def _with_reach(self, name: str, context: Context) -> Context:
        """An outer loop is tuned as if its command had the range over which the inner loop's own sweeps its limits."""
        actuators = context.loop.actuators
        assert actuators
        chain = self.chain(name)
        has_limits = np.isfinite(actuators.high - actuators.low).all()
        if has_limits or len(chain) == 1 or chain[1] not in self.linear:
            return context
        inner = chain[1]
        inner_limits = self._with_reach(inner, self.contexts[inner]).loop.actuators or unlimited(1)
        setpoint_gain = abs(self.linear[inner].D[0, 1]) or 1.0
        half_range = (inner_limits.high - inner_limits.low) / setpoint_gain / 2
        actuators = actuators._replace(low=actuators.initial - half_range, high=actuators.initial + half_range)
        return replace(context, loop=replace(context.loop, actuators=actuators))

    def _is_override(self, name: str) -> bool:
        return self.loops[name].select is not None

    def _tune(self, name: str) -> None:
        """Tune a loop's PID. Another kind of controller gets one too, to stand in for it while the others are tuned."""
        given = self.loops[name].controller
        is_inner = any(name in self.chain(other)[1:] for other in self.order)
        context = self._context(name)
        self.contexts[name] = context
        pid = given if isinstance(given, Pid) else Pid(type="pid")
        try:
            if context.plant.nominal or pid is given:
                pid = pid.tuned(self._with_reach(name, context), is_inner, override=self._is_override(name))
                law, _ = pid.build(context)
                self.linear[name] = pid.linear(law, context)
        except InputError as error:
            if error.key:
                raise InputError(str(error), "loops", name, *error.key) from None
            raise InputError(f"has a loop, {name}, that {error}") from None
        self.settings[name] = pid if isinstance(given, Pid) else given

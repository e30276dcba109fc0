"""What the linear plants share: dead time, a changing gain and load, modes, noise, and where they start."""

import dataclasses
import itertools
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers, Positive
from simkit.environments.plants.dead_time import DeadTime, in_ticks, lags_of, resolved, tap_weights
from simkit.environments.plants.oracle import oracle_forecast
from simkit.environments.plants.plant import OVERFLOW, PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import PerSignal, Schedule, Track, count_modes, for_each, nominal
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.environments.plants.sparse_model import Weights, as_matrices, assemble, schedule_of
from simkit.environments.plants.switching import Modes, Switching
from simkit.interfaces.environment import CHUNK_TICKS, Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Issued, Places, new_issued
from simkit.methods.gramians import stationary_covariance
from simkit.methods.linear import LinearModel, rescaled, root, scales_of, steady_state
from simkit.methods.scaling import spectral_radius

MOST_CHANGING_WEIGHTS = 2**17  # each is a column of the table that is drawn for a chunk of ticks
CHUNK_NUMBERS = 2**21  # in that table, which then takes 16 MB
FEWEST_CHUNK_TICKS = 16
REST_TOLERANCE = 1e-8  # the relative error within which an input holds the plant at `initial_output`
STABILITY_MARGIN = 1e-9  # a pole that is nearer the unit circle has no stationary distribution
# Gives a matrix its present values: (rows, columns) if all are constant, and otherwise (ticks, rows, columns).
Fill = Callable[[Sequence[Sequence[float | Schedule]]], Floats]


class Matrices(NamedTuple):
    """y = C x + D v + offset + E e, x⁺ = A x + B v + F y + G w, and the measurement is y + L e.

    A matrix that changes has a leading axis of ticks.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    G: Floats
    L: Floats
    E: Floats | None = None
    F: Floats | None = None
    offset: Floats | None = None
    rates: tuple[Floats, Floats] | None = None  # A and B in continuous time, if the plant is given so

    @property
    def discrete(self) -> list[Floats]:
        """The matrices that the plant has, without the `rates`."""
        return [matrix for matrix in self if isinstance(matrix, np.ndarray)]


class LinearSettings(PlantSettings):
    dead_time: DeadTime = 0.0
    """How long an input takes to reach the plant: a time, or a schedule in seconds. It is exact on a continuous plant,
    and otherwise rounded up to whole ticks."""
    gain: PerSignal = [1.0]
    """Multiplies the input: one number or schedule, or one for each input."""
    load: PerSignal = [0.0]
    """A disturbance that is added to the input, after the gain."""
    noise: Noise = Noise()
    """The shape of the noise at the output."""
    process_shape: Noise = Noise()
    """The shape of the process noise."""
    switching: Switching | None = None
    """How the plant moves between the `modes` that its schedules list."""
    initial_output: Numbers | None = None
    """Start exactly at rest at this output. By default a stable plant starts from its stationary law."""

    sample_time: Positive | None = None
    """The period that a discrete model was made for. It is the default `dt`, and any other is refused."""

    def usual_dt(self, folder: Path) -> float:
        return self.sample_time or 1.0

    @abstractmethod
    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of the outputs and of the inputs."""

    @abstractmethod
    def numbers(self) -> Mapping[str, float | Schedule]:
        """Every number of its own that may be a schedule, by name. Names that agents estimate must match theirs."""

    @abstractmethod
    def matrices(self, fill: Fill, dt: float) -> Matrices: ...

    def channels(self) -> list[tuple[str, float | str | Schedule]]:
        """For each column of B, the input that it takes and its dead time."""
        return [(name, self.dead_time) for name in self.signals()[1]]

    def state_names(self) -> tuple[str, ...]:
        """Of the plant's states, if they mean something to the user. Estimates of those are scored."""
        return ()

    def initial_distribution(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of the first state, given the default."""
        return mean, covariance

    def truth(self, fill: Fill) -> dict[str, Floats]:
        """The true value of each parameter that a regression would estimate."""
        return {}

    def open(self, timing: Timing) -> Simulator:
        if self.sample_time and not math.isclose(self.sample_time, timing.dt):
            cure = f"set dt: {self.sample_time:g}"
            raise InputError(f"is {self.sample_time:g}, but `dt` is {timing.dt:g}; {cure}.", "sample_time")
        return LinearSimulator(self, timing)


class Channel(NamedTuple):
    """The way from an input to one column of B."""

    input: int
    dead_time: float | Schedule  # in seconds
    lags: range  # of the input that can act on the plant


def _numbered(key: str, values: Sequence[float | Schedule]) -> dict[str, float | Schedule]:
    """Name one value by its key, and several as `key 1`, `key 2`, …."""
    if len(values) == 1:
        return {key: values[0]}
    return {f"{key} {number}": value for number, value in enumerate(values, 1)}


def _as_schedules(values: Sequence[float | Schedule]) -> list[float | Schedule]:
    return [value if isinstance(value, Schedule) else Schedule(start=value) for value in values]


def _filler(values: Mapping[int, Floats]) -> Fill:
    """`values` is keyed by the identity of each schedule."""

    def fill(entries: Sequence[Sequence[float | Schedule]]) -> Floats:
        cells = [values[id(entry)] if isinstance(entry, Schedule) else entry for row in entries for entry in row]
        tick_shapes = [cell.shape for cell in cells if isinstance(cell, np.ndarray)]
        if not tick_shapes:
            return np.array(cells, dtype=float).reshape(len(entries), -1 if cells else 0)
        table = np.empty((*tick_shapes[0], len(cells)))
        for place, cell in enumerate(cells):
            table[..., place] = cell
        return table.reshape(*tick_shapes[0], len(entries), -1)

    return fill


class LinearSimulator(Simulator):
    """A linear plant as sparse equations, whose changing weights are drawn for each chunk of ticks."""

    controllable = has_oracle = True

    def __init__(self, settings: LinearSettings, timing: Timing) -> None:
        self.settings = settings
        self.timing = timing
        self.steps = timing.steps
        self._models: dict[int, Model] = {}
        outputs, inputs = settings.signals()
        self.moved = settings.moved(inputs)
        self.inputs = (*self.moved, *settings.disturbances)
        self.gains = self._for_every_input("gain", usual=1.0)
        self.loads = self._for_every_input("load", usual=0.0)
        self.channels = self._channels()
        self.delay = self._longest_delay()
        self.schedules = self._named_schedules()
        self.modes = count_modes(self.schedules.values(), settings.switching)

        fill = _filler({id(schedule): np.array([nominal(schedule)]) for schedule in self.schedules.values()})
        self.nominal_matrices = self._checked_matrices(fill)
        self.matrices_change = any(matrix.ndim == 3 for matrix in self.nominal_matrices.discrete)
        self.knows_parameters = bool(settings.truth(fill))
        self.at = self._places()
        self.equations = assemble(self.at, self.blocks(self.nominal_matrices, fill))
        self.chunk_ticks = self._chunk_ticks()

        model = as_matrices(self.equations, self.at)
        if timing.closed and model.D[:, : len(self.moved)].any():
            raise InputError("responds within the same tick, which a closed loop cannot; add `dead_time` or a lag.")
        context = settings.context(outputs, self.moved, timing, self._resting_input(model, outputs))
        self.model = self._started(model, settings.resting_flows(context))
        self.initial_root = root(self.model.initial_covariance)
        known_plant = dataclasses.replace(
            context.plant,
            nominal=settings.with_valves(self.model, context),
            states=settings.state_names(),
        )
        self.context = dataclasses.replace(context, plant=known_plant)

    def _for_every_input(self, key: str, usual: float) -> list[float | Schedule]:
        """The gains or the loads. A disturbance has the `usual` one."""
        values = for_each(getattr(self.settings, key), self.moved, key)
        if self.settings.processes:  # a process may set them, so they must be parameters of the model
            values = _as_schedules(values)
        return values + [usual] * len(self.settings.disturbances)

    def _channels(self) -> list[Channel]:
        is_continuous = getattr(self.settings, "time", "") == "continuous"
        channels = []
        for name, written in self.settings.channels():
            dead_time = resolved(written, self.timing.dt)
            lags = lags_of(dead_time, self.timing, is_continuous)
            channels.append(Channel(self.inputs.index(name), dead_time, lags))
        return channels

    def _longest_delay(self) -> int:
        """For how many ticks the inputs must be remembered."""
        delay = max((channel.lags[-1] for channel in self.channels), default=0)
        if delay * len(self.inputs) > limits.DELAY:
            most = limits.DELAY // len(self.inputs)
            raise InputError(f"is {delay} ticks, and the limit is {most}; use a longer `dt`.", "dead_time")
        return delay

    def _named_schedules(self) -> dict[str, Schedule]:
        """Every schedule of the plant. Its name chooses its random stream."""
        settings = self.settings
        named = {**settings.numbers(), **_numbered("gain", settings.gain), **_numbered("load", settings.load)}
        if settings.processes:
            for k in range(len(self.moved)):
                named[self._settable_name("gain", k)] = self.gains[k]
                named[self._settable_name("load", k)] = self.loads[k]
        distinct_dead_times = {id(channel.dead_time): channel.dead_time for channel in self.channels}
        named |= _numbered("dead_time", list(distinct_dead_times.values()))
        return {name: value for name, value in named.items() if isinstance(value, Schedule)}

    def _checked_matrices(self, fill: Fill) -> Matrices:
        with np.errstate(all="ignore"):
            matrices = self.settings.matrices(fill, self.timing.dt)
        if not all(np.all(np.abs(matrix) < OVERFLOW) for matrix in matrices.discrete):
            raise InputError("overflows within one tick; check its numbers and `dt`.")
        return matrices

    def _chunk_ticks(self) -> int:
        changing = self.equations.changing.size
        if changing > MOST_CHANGING_WEIGHTS:
            raise InputError("has too many weights that change; shorten the dead time's range, or use a longer `dt`.")
        numbers_per_tick = 1 + changing + self.at.noise
        return int(np.clip(CHUNK_NUMBERS // numbers_per_tick, FEWEST_CHUNK_TICKS, CHUNK_TICKS))

    def _settable_name(self, key: str, k: int) -> str:
        """What a process calls the gain or the load of input k."""
        return key if len(self.moved) == 1 else f"{key} {self.moved[k]}"

    def _places(self) -> Places:
        """Lay out the model's vector.

        The inputs on their way follow the plant's state, oldest first. The inner values are the taps: the lags of the
        inputs that act on the plant, each after its gain and load.
        """
        matrices = self.nominal_matrices
        return Places.of(
            inputs=len(self.inputs),
            outputs=matrices.D.shape[-2],
            noises=matrices.G.shape[-1] + matrices.L.shape[-1],
            states=matrices.A.shape[-1] + self.delay * len(self.inputs),
            inner=sum(len(channel.lags) for channel in self.channels),
        )

    def _first_taps(self) -> list[int]:
        """Where the taps of each channel begin in the vector."""
        counts = [len(channel.lags) for channel in self.channels]
        return list(itertools.accumulate(counts, initial=self.at.inner))

    def _tap_effects(self, matrices: Matrices, fill: Fill, constants: bool) -> list[Weights]:
        """How the taps move the next state and the outputs."""
        dt = self.timing.dt
        matrices_change = any(matrix.ndim == 3 for matrix in (matrices.A, matrices.B, matrices.D))
        blocks = []
        for column, (channel, first_tap) in enumerate(zip(self.channels, self._first_taps())):
            if not (constants or matrices_change or isinstance(channel.dead_time, Schedule)):
                continue
            only_this = np.s_[..., column : column + 1]
            B = matrices.B[only_this]
            D = matrices.D[only_this]
            rates = matrices.rates and (matrices.rates[0], matrices.rates[1][only_this])
            delay = in_ticks(fill([[channel.dead_time]])[..., 0, 0], dt, continuous=rates is not None)
            into_state, into_output = tap_weights(B, D, rates, delay, channel.lags, dt)
            blocks.append(Weights(self.at.following, first_tap, into_state))
            if D.any() or D.ndim == 3:
                blocks.append(Weights(self.at.true, first_tap, into_output))
        return blocks

    def _tap_values(self, plant_states: int, fill: Fill) -> list[Weights]:
        """Each tap is a past input times its gain, plus its load."""
        blocks = []
        for channel, first_tap in zip(self.channels, self._first_taps()):
            for tap, lag in enumerate(channel.lags, first_tap):
                past_input = plant_states + (self.delay - lag) * len(self.inputs) + channel.input
                blocks.append(Weights(tap, past_input, fill([[self.gains[channel.input]]])))
                blocks.append(Weights(tap, self.at.one, fill([[self.loads[channel.input]]])))
        return blocks

    def blocks(self, matrices: Matrices, fill: Fill, constants: bool = True) -> list[Weights]:
        """The plant's equations, as blocks of one matrix. Without `constants`, some that never change are left out."""
        at = self.at
        inputs = len(self.inputs)
        states = matrices.A.shape[-1]
        output_noise = at.noise + matrices.G.shape[-1]
        copy_outputs = np.eye(matrices.D.shape[-2]) if constants else None
        shift_inputs = np.eye(self.delay * inputs) if constants else None
        candidates = [
            (at.true, 0, matrices.C),
            (at.following, at.noise, matrices.G),
            *self._tap_effects(matrices, fill, constants),
            (at.true, at.one, matrices.offset),
            (at.true, output_noise, matrices.E),
            (at.measured, at.true, copy_outputs),
            (at.measured, output_noise, matrices.L),
            (at.following, 0, matrices.A),
            (at.following, at.true, matrices.F),
            (at.following + states, states + inputs, shift_inputs),
            *self._tap_values(states, fill),
        ]
        return [Weights(row, column, matrix) for row, column, matrix in candidates if matrix is not None]

    def places_of_settable(self) -> dict[str, list[int]]:
        """Where each gain and load stands among the parameters. They are the last, a pair for each tap."""
        moved_channels = [channel for channel in self.channels if channel.input < len(self.moved)]
        input_of_tap = [channel.input for channel in moved_channels for _ in channel.lags]
        first = self.equations.changing.size - 2 * len(input_of_tap)
        places = {}
        for k in range(len(self.moved)):
            gain_places = [first + 2 * tap for tap, source in enumerate(input_of_tap) if source == k]
            places[self._settable_name("gain", k)] = gain_places
            places[self._settable_name("load", k)] = [place + 1 for place in gain_places]
        return places

    def _rest(self, model: LinearModel, outputs: Floats) -> Floats:
        """The state and the inputs that hold these outputs."""
        moved = len(self.moved)
        disturbances = self.settings.resting_disturbances
        forcing = model.state_offset + model.B[:, moved:] @ disturbances
        outputs = outputs - model.output_offset - model.D[:, moved:] @ disturbances

        plant = LinearModel(model.A, model.B[:, :moved], model.C, model.D[:, :moved])
        scales = scales_of(plant)
        A, B, C, D = rescaled(plant, scales).matrices
        equations = np.block([[np.eye(len(A)) - A, -B], [C, D]])
        wanted = np.append(forcing / scales.states, outputs / scales.outputs)
        solution = np.linalg.lstsq(equations, wanted)[0]
        if not np.allclose(equations @ solution, wanted, atol=REST_TOLERANCE * np.abs(wanted).max()):
            raise InputError("is not an output at which any input holds the plant; leave it out.", "initial_output")
        return np.asarray(solution * np.append(scales.states, scales.inputs))

    def _resting_input(self, model: LinearModel, outputs: tuple[str, ...]) -> Floats:
        if self.settings.initial_output is None:
            return self.settings.resting_input(self.moved, self.timing)
        if self.settings.initial_input:
            raise InputError("follows from `initial_output`; keep one of them.", "initial_input")
        initial_outputs = np.array(for_each(self.settings.initial_output, outputs, "initial_output"))
        self.rest = self._rest(model, initial_outputs)
        flows = self.rest[len(model.A) :]
        return np.array([curve.inverse()(flow) for curve, flow in zip(self.settings.curves(self.moved), flows)])

    def _started(self, model: LinearModel, inputs: Floats) -> LinearModel:
        """The model with the distribution of its first state, after these inputs have been held for long."""
        n = self.nominal_matrices.A.shape[-1]
        A = model.A[:n, :n]
        past_inputs = np.tile(inputs, self.delay)
        mean: Floats = np.zeros(n)
        covariance: Floats = np.zeros((n, n))
        if self.settings.initial_output is not None:
            mean = self.rest[:n]
        elif spectral_radius(A) < 1 - STABILITY_MARGIN:
            forcing = model.A[:n, n:] @ past_inputs + model.B[:n] @ inputs + model.state_offset[:n]
            mean = steady_state(A, forcing)
            if model.noise[:n, :n].any():
                covariance = stationary_covariance(A, model.noise[:n, :n], model.C[:, :n])
        mean, covariance = self.settings.initial_distribution(mean, (covariance + covariance.T) / 2)
        return dataclasses.replace(
            model,
            initial_mean=np.append(mean, past_inputs),
            initial_covariance=np.pad(covariance, (0, past_inputs.size)),
        )

    def start(self, replication: Replication) -> PlantSimulation:
        return LinearSimulation(self, replication)

    def compiled_model(self) -> Model:
        """A model holds nothing from one call to the next, so a thread's runs share one."""
        if (thread := threading.get_ident()) not in self._models:
            nominal = self.equations.weight[self.equations.changing]
            self._models[thread] = Model(self.equations, self.at, self.model.initial_mean, nominal)
        return self._models[thread]

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        forecasts = new_issued(origins, len(horizons), 1)
        actual = truth["signals"][:, target].copy()
        model = self.compiled_model()
        dof = float(self.settings.noise.dof or np.inf)
        noise = truth["noise"]
        oracle_forecast(
            model.state, model.point(), noise, truth["parameters"], actual, target, horizons, dof, forecasts
        )
        return forecasts


class LinearSimulation(PlantSimulation):
    """One run of a linear plant."""

    def __init__(self, simulator: LinearSimulator, replication: Replication) -> None:
        settings = simulator.settings
        timing = simulator.timing
        streams = replication.streams
        model = simulator.compiled_model()
        mean = simulator.model.initial_mean
        deviation = simulator.initial_root @ streams("initial state").standard_normal(mean.size)
        point = model.point(mean + deviation)
        settable = simulator.places_of_settable() if settings.processes else {}
        super().__init__(settings, simulator.context, timing, replication, model, point, parameters=settable)

        self.simulator = simulator
        if states := simulator.context.plant.states:
            self.hidden = [f"state/{name}" for name in states] + [""] * point.parameters.size
        self.tracks = [Track(schedule, name, timing, replication) for name, schedule in simulator.schedules.items()]
        self.modes = settings.switching and Modes(settings.switching, simulator.modes, timing.dt, replication)
        matrices = simulator.nominal_matrices
        self.noises = (
            NoiseSource(settings.process_shape, "process noise", matrices.G.shape[-1], streams),
            NoiseSource(settings.noise, "output noise", matrices.L.shape[-1], streams),
        )

    def draws(self, start: int, stop: int) -> Truth:
        simulator = self.simulator
        ticks = stop - start
        modes = self.modes.values(start, stop) if self.modes else None
        fill = _filler({id(track.schedule): track.values(start, stop, modes) for track in self.tracks})
        matrices = simulator.nominal_matrices
        if simulator.matrices_change:
            matrices = simulator.settings.matrices(fill, simulator.timing.dt)
        blocks = simulator.blocks(matrices, fill, constants=False) if self.tracks else []

        truth = {}
        for name, values in simulator.settings.truth(fill).items():
            truth[f"truth/parameter/{name}"] = values if values.ndim else np.broadcast_to(values, ticks)
        if modes is not None:
            truth["truth/mode/"] = modes + 1.0
        truth["noise"] = np.hstack([source.values(ticks) for source in self.noises])
        truth["parameters"] = schedule_of(blocks, ticks)
        return truth

"""What the linear plants share: dead time, a changing gain and load, modes, noise, and where they start."""

import dataclasses
import itertools
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers, Positive
from simkit.environments.plants.dead_time import DeadTime, in_ticks, lags_of, resolved, tap_weights
from simkit.environments.plants.oracle import oracle_forecast
from simkit.environments.plants.plant import PlantSettings, PlantSimulation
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

# Gives a matrix its present values: (rows, columns) if all are constant, and otherwise (ticks, rows, columns).
Fill = Callable[[list[list[Any]]], Floats]


class Matrices(NamedTuple):
    """y = C x + D v + offset + E e, x⁺ = A x + B v + F y + G w, and the measurement is y + L e."""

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
    def numbers(self) -> Mapping[str, Any]:
        """Every number of its own that may be a schedule, by name. Names that agents estimate must match theirs."""

    @abstractmethod
    def matrices(self, fill: Fill, dt: float) -> Matrices: ...

    def channels(self) -> list[tuple[str, Any]]:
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


def _filler(values: Mapping[int, Any]) -> Fill:
    """`values` is keyed by the identity of each schedule."""

    def fill(entries: list[list[Any]]) -> Floats:
        cells = [values[id(entry)] if isinstance(entry, Schedule) else entry for row in entries for entry in row]
        lengths = [cell.shape for cell in cells if isinstance(cell, np.ndarray)]
        if not lengths:
            return np.array(cells, dtype=float).reshape(len(entries), -1 if cells else 0)
        table = np.empty((*lengths[0], len(cells)))
        for place, cell in enumerate(cells):
            table[..., place] = cell
        return table.reshape(*lengths[0], len(entries), -1)

    return fill


class LinearSimulator(Simulator):
    controllable = has_oracle = True

    def __init__(self, settings: LinearSettings, timing: Timing) -> None:
        self.settings, self.timing, self.steps = settings, timing, timing.steps
        self._models: dict[int, Model] = {}
        outputs, inputs = settings.signals()
        self.moved = settings.moved(inputs)
        self.inputs, still = (*self.moved, *settings.disturbances), len(settings.disturbances)
        self.gains, self.loads = (for_each(getattr(settings, key), self.moved, key) for key in ("gain", "load"))
        named = dict(settings.numbers())
        for key, values in (("gain", settings.gain), ("load", settings.load)):
            named |= {key + f" {i}" * (len(values) > 1): value for i, value in enumerate(values, 1)}
        if settings.processes:  # which may set the gains and loads, so these must be parameters
            self.gains, self.loads = (
                [Schedule(start=own) if isinstance(own, float) else own for own in values]
                for values in (self.gains, self.loads)
            )
            named |= dict(zip(self.settable, itertools.chain(*zip(self.gains, self.loads))))
        self.gains, self.loads = self.gains + [1.0] * still, self.loads + [0.0] * still
        continuous = getattr(settings, "time", "") == "continuous"
        self.channels = [
            (self.inputs.index(name), own, lags_of(own, timing, continuous))
            for name, given in settings.channels()
            for own in [resolved(given, timing.dt)]
        ]
        self.delay = max((lags[-1] for *_, lags in self.channels), default=0)
        if self.delay * len(self.inputs) > limits.DELAY:
            most = limits.DELAY // len(self.inputs)
            raise InputError(f"is {self.delay} ticks, and the limit is {most}; use a longer `dt`.", "dead_time")
        delays = {id(own): own for _, own, _ in self.channels}.values()
        named |= {"dead_time" + f" {i}" * (len(delays) > 1): own for i, own in enumerate(delays, 1)}
        self.schedules = {name: value for name, value in named.items() if isinstance(value, Schedule)}
        self.modes = count_modes(self.schedules.values(), settings.switching)
        fill = _filler({id(schedule): np.array([nominal(schedule)]) for schedule in self.schedules.values()})
        with np.errstate(all="ignore"):
            self.first = settings.matrices(fill, timing.dt)
        if not all(part is None or np.all(np.abs(part) < 1e100) for part in self.first[:-1]):
            raise InputError("overflows within one tick; check its numbers and `dt`.")
        self.own_changes = any(part is not None and part.ndim == 3 for part in self.first[:-1])
        self.knows_parameters = bool(settings.truth(fill))
        self.at = self._places()
        self.equations = assemble(self.at, self.blocks(self.first, fill))
        if self.equations.changing.size > 2**17:
            raise InputError("has too many weights that change; shorten the dead time's range, or use a longer `dt`.")
        self.chunk_ticks = int(np.clip(2**21 // (1 + self.equations.changing.size + self.at.noise), 16, CHUNK_TICKS))
        model = as_matrices(self.equations, self.at)
        if timing.closed and model.D[:, : len(self.moved)].any():
            raise InputError("responds within the same tick, which a closed loop cannot; add `dead_time` or a lag.")
        context = settings.context(outputs, self.moved, timing, self._resting_input(model, outputs))
        self.model = self._started(model, settings.resting_flows(context))
        self.initial_root = root(self.model.initial_covariance)
        with_valves = settings.with_valves(self.model, context)
        self.context = dataclasses.replace(
            context, plant=dataclasses.replace(context.plant, nominal=with_valves, states=settings.state_names())
        )

    @property
    def settable(self) -> list[str]:
        """The last parameters, as a process names them."""
        return [key + f" {name}" * (len(self.moved) > 1) for name in self.moved for key in ("gain", "load")]

    def _places(self) -> Places:
        """The inputs on their way follow the plant's state, oldest first. The inner values are the lags of the
        inputs that act on the plant, each after its gain and load."""
        first, m, taps = self.first, len(self.inputs), sum(len(lags) for *_, lags in self.channels)
        p, states = first.D.shape[-2], first.A.shape[-1] + self.delay * m
        sizes = [states, m, 1, first.G.shape[-1] + first.L.shape[-1], taps, p, p, states]
        return Places(*itertools.accumulate(sizes))

    def blocks(self, matrices: Matrices, fill: Fill, constants: bool = True) -> list[Weights]:
        """Without `constants`, some weights that never change are left out."""
        A, B, C, D, G, L, E, F, offset, rates = matrices
        at, m, n, dt = self.at, len(self.inputs), A.shape[-1], self.timing.dt
        output_noise, tap, scaling = at.noise + G.shape[-1], at.inner, []
        blocks: list[tuple[int, int, Floats | None]] = [(at.true, 0, C), (at.following, at.noise, G)]
        for column, (k, dead_time, lags) in enumerate(self.channels):
            if constants or isinstance(dead_time, Schedule) or 3 in (A.ndim, B.ndim, D.ndim):
                own, delay = slice(column, column + 1), in_ticks(fill([[dead_time]])[..., 0, 0], dt, rates is not None)
                into_state, into_output = tap_weights(
                    B[..., own], D[..., own], rates and (rates[0], rates[1][..., own]), delay, lags, dt
                )
                blocks += [
                    (at.following, tap, into_state),
                    (at.true, tap, into_output if D[..., own].any() or D.ndim == 3 else None),
                ]
            for lag in lags:
                scaling += [
                    (tap, n + (self.delay - lag) * m + k, fill([[self.gains[k]]])),
                    (tap, at.one, fill([[self.loads[k]]])),
                ]
                tap += 1
        blocks += [
            (at.true, at.one, offset),
            (at.true, output_noise, E),
            (at.measured, at.true, np.eye(D.shape[-2]) if constants else None),
            (at.measured, output_noise, L),
            (at.following, 0, A),
            (at.following, at.true, F),
            (at.following + n, n + m, np.eye(self.delay * m) if constants else None),
        ]
        return [(row, column, block) for row, column, block in [*blocks, *scaling] if block is not None]

    def places_of_settable(self) -> dict[str, list[int]]:
        """Each gain and load stands among the last parameters, once for each lag of its input."""
        inputs = [k for k, _, lags in self.channels for _ in lags if k < len(self.moved)]
        first = self.equations.changing.size - 2 * len(inputs)
        return {
            name: [first + 2 * tap + place % 2 for tap, k in enumerate(inputs) if k == place // 2]
            for place, name in enumerate(self.settable)
        }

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
        if not np.allclose(equations @ solution, wanted, atol=1e-8 * np.abs(wanted).max()):
            raise InputError("is not an output at which any input holds the plant; leave it out.", "initial_output")
        return np.asarray(solution * np.append(scales.states, scales.inputs))

    def _resting_input(self, model: LinearModel, outputs: tuple[str, ...]) -> Floats:
        if self.settings.initial_output is None:
            return self.settings.resting_input(self.moved, self.timing)
        if self.settings.initial_input:
            raise InputError("follows from `initial_output`; keep one of them.", "initial_input")
        self.rest = self._rest(model, np.array(for_each(self.settings.initial_output, outputs, "initial_output")))
        flows = self.rest[len(model.A) :]
        return np.array([curve.inverse()(own) for curve, own in zip(self.settings.curves(self.moved), flows)])

    def _started(self, model: LinearModel, inputs: Floats) -> LinearModel:
        n = self.first.A.shape[-1]
        A, waiting = model.A[:n, :n], np.tile(inputs, self.delay)
        mean: Floats = np.zeros(n)
        covariance: Floats = np.zeros((n, n))
        if self.settings.initial_output is not None:
            mean = self.rest[:n]
        elif spectral_radius(A) < 1 - 1e-9:
            forcing = model.A[:n, n:] @ waiting + model.B[:n] @ inputs + model.state_offset[:n]
            mean = steady_state(A, forcing)
            if model.noise[:n, :n].any():
                covariance = stationary_covariance(A, model.noise[:n, :n], model.C[:, :n])
        mean, covariance = self.settings.initial_distribution(mean, (covariance + covariance.T) / 2)
        padded = np.pad(covariance, (0, waiting.size))
        return dataclasses.replace(model, initial_mean=np.append(mean, waiting), initial_covariance=padded)

    def start(self, replication: Replication) -> PlantSimulation:
        return LinearSimulation(self, replication)

    def compiled_model(self) -> Model:
        """A model holds nothing from one call to the next, so a thread's runs share one."""
        if (thread := threading.get_ident()) not in self._models:
            nominal = self.equations.weight[self.equations.changing]
            self._models[thread] = Model(self.equations, self.at, self.model.initial_mean, nominal)
        return self._models[thread]

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        out, actual = new_issued(origins, len(horizons), 1), truth["signals"][:, target].copy()
        model, dof = self.compiled_model(), float(self.settings.noise.dof or np.inf)
        oracle_forecast(
            model.state, model.point(), truth["noise"], truth["parameters"], actual, target, horizons, dof, out
        )
        return out


class LinearSimulation(PlantSimulation):
    def __init__(self, simulator: LinearSimulator, replication: Replication) -> None:
        settings, streams = simulator.settings, replication.streams
        model, mean = simulator.compiled_model(), simulator.model.initial_mean
        point = model.point(mean + simulator.initial_root @ streams("initial state").standard_normal(mean.size))
        settable = simulator.places_of_settable() if settings.processes else {}
        super().__init__(settings, simulator.context, simulator.timing, replication, model, point, {}, settable)
        self.simulator = simulator
        if states := simulator.context.plant.states:
            self.hidden = [f"state/{name}" for name in states] + [""] * point.parameters.size
        self.tracks = [
            Track(schedule, name, simulator.timing, replication) for name, schedule in simulator.schedules.items()
        ]
        self.modes = settings.switching and Modes(settings.switching, simulator.modes, simulator.timing.dt, replication)
        self.noises = (
            NoiseSource(settings.process_shape, "process noise", simulator.first.G.shape[-1], streams),
            NoiseSource(settings.noise, "output noise", simulator.first.L.shape[-1], streams),
        )

    def draws(self, start: int, stop: int) -> Truth:
        simulator, count = self.simulator, stop - start
        modes = self.modes.values(start, stop) if self.modes else None
        fill = _filler({id(track.schedule): track.values(start, stop, modes) for track in self.tracks})
        matrices = simulator.settings.matrices(fill, simulator.timing.dt) if simulator.own_changes else simulator.first
        schedule = schedule_of(simulator.blocks(matrices, fill, constants=False) if self.tracks else [], count)
        noise = np.hstack([source.values(count) for source in self.noises])
        truth = {
            f"truth/parameter/{name}": values if values.ndim else np.broadcast_to(values, count)
            for name, values in simulator.settings.truth(fill).items()
        }
        if modes is not None:
            truth["truth/mode/"] = modes + 1.0
        return {**truth, "noise": noise, "parameters": schedule}

"""`ekf` and `ukf`: filters on a plant's own model, which can also follow its parameters."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from simkit.agents.forecasters.arx.window import (
    INPUT_ORDER,
    InputModels,
    Window,
    extend_inputs,
    new_input_models,
    new_window,
    note_value,
    take_inputs,
)
from simkit.agents.forecasters.state_space.drift import COLUMNS, FIRST_DRIFT, new_drift
from simkit.agents.forecasters.state_space.sigma_points import (
    NOISE_REFRESH,
    Estimate,
    SigmaFilter,
    add_scatter,
    correct,
    expect_outputs,
    first_drifting,
    linearise_noise,
    propagate_estimate,
    renew_guess,
    simulate_mean,
    variance_of,
)
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, indices
from simkit.compiling.kernels import implements, inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.registry import ENVIRONMENTS
from simkit.core.config.settings import one_or_many
from simkit.core.simulation.plant import copy_values
from simkit.environments.plants.sparse_model import compiled
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.environment import Timing
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.interfaces.model import Model
from simkit.interfaces.ports import (
    Issued,
    diagnose,
    f,
    free_response,
    h,
    issue,
    learn,
    least_scale,
    predict,
    step_response,
)
from simkit.interfaces.roles import ForecasterSettings
from simkit.methods.linear import root
from simkit.methods.regression import diffuse
from simkit.signals.wild_readings import RevisedGate, new_revised_gate

FIRST_DEVIATION = 0.2  # of a parameter's size
TRIAL_STEP = 1e-3  # of an input's size, for the step response


class Tracking(NamedTuple):
    """The state of an extended or an unscented Kalman filter."""

    sigma: SigmaFilter
    priors: Estimate  # with a ring of slots in front: each tick's, before its outputs are known
    current: Estimate  # the newest tick's, after them
    trial: Scratch[Estimate]
    gate: RevisedGate
    window: Window
    inputs: InputModels
    output: int
    named: int  # how many of the states are reported
    sizes: Setting[Floats]  # of a small step in each input
    outputs: Scratch[Floats]
    held: Floats  # the inputs at the newest tick
    response: Scratch[Floats]  # (2, ticks): with the inputs held, and with one of them stepped


@inlined
def _at(ring: Estimate, tick: int) -> Estimate:
    at = slot(ring.mean, tick)
    return Estimate(ring.mean[at], ring.factor[at], ring.variances[at], ring.drift[at])


@inlined
def _assign(target: Estimate, source: Estimate) -> None:
    copy_values(source.mean, 0, target.mean, 0, source.mean.size)
    for k in range(source.variances.size):
        target.variances[k] = source.variances[k]
        copy_values(source.factor[k], 0, target.factor[k], 0, k)
    for k in range(len(source.drift)):
        copy_values(source.drift[k], 0, target.drift[k], 0, COLUMNS)


@inlined
def _persistence(inputs: InputModels, column: int) -> float:
    """The share of a guessed input's error that its next guess keeps."""
    total = 0.0
    for lag in range(INPUT_ORDER):
        total += inputs.theta[column, lag]
    return min(max(total, -1.0), 1.0)


@inlined
def _take_inputs(state: Tracking, estimate: Estimate, tick: int) -> None:
    """Give the filter a tick's inputs, and the uncertainty of those that are guesses."""
    window = state.window
    at = slot(window.value, tick)
    first_guess = estimate.variances.size - state.sigma.inputs.size
    for k in range(state.sigma.inputs.size):
        state.sigma.inputs[k] = window.value[at, k + 1]
        variance = window.shock[at, k + 1]
        if variance > 0.0 or estimate.variances[first_guess + k] > 0.0:
            kept = _persistence(state.inputs, k + 1) if variance > 0.0 else 0.0
            renew_guess(state.sigma, estimate, k, kept, variance)


@implements(learn, Tracking)
def _learn(state: Tracking, history: History, now: int) -> None:
    sigma = state.sigma
    current = state.current
    for tick in range(history.changed[0], now + 1):
        take_inputs(state.window, state.inputs, history, tick)
        for k in range(state.outputs.size):
            state.outputs[k] = read(history, tick, k)
        if not np.isnan(state.outputs[state.output]):
            note_value(state.window, tick, 0, state.outputs[state.output])
        _assign(current, _at(state.priors, tick))
        _take_inputs(state, current, tick)
        if tick % NOISE_REFRESH == 0:
            linearise_noise(sigma, current)
        correct(sigma, current, state.gate, tick, state.outputs)
        _assign(state.trial, current)
        propagate_estimate(sigma, state.trial)
        _assign(_at(state.priors, tick + 1), state.trial)
    copy_values(sigma.inputs, 0, state.held, 0, state.held.size)


@implements(predict, Tracking)
def _predict(state: Tracking, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    sigma = state.sigma
    trial = state.trial
    window = state.window
    place = sigma.sample.size + state.output
    _assign(trial, _at(state.priors, now + 1))
    j = 0
    for horizon in range(1, horizons[-1] + 1):
        extend_inputs(window, state.inputs, now + horizon, ahead[horizon - 1])
        _take_inputs(state, trial, now + horizon)
        if horizon == horizons[j]:
            expect_outputs(sigma, trial)
            deviation = math.sqrt(variance_of(sigma.sums.factor, sigma.sums.precision, place))
            scale = max(deviation, least_scale(window.low[0], window.high[0]))
            issue(out, row, j, 0, 1.0, sigma.images[0, place], scale, np.inf)
            j += 1
        if horizon < horizons[-1]:
            propagate_estimate(sigma, trial)


@implements(diagnose, Tracking)
def _diagnose(state: Tracking, diagnostics: Floats) -> None:
    """The states and the parameters, and then the standard deviation of each."""
    current = state.current
    count = state.named + state.sigma.estimated.size
    for k in range(count):
        place = k if k < state.named else first_drifting(state.sigma) + k - state.named
        diagnostics[k] = current.mean[place]
        diagnostics[count + k] = math.sqrt(variance_of(current.factor, current.variances, place))


@implements(free_response, Tracking)
def _free_response(state: Tracking, history: History, now: int, bias: Floats, response: Floats) -> None:
    """The filter follows a load of its own, so `bias` is not needed."""
    copy_values(state.held, 0, state.sigma.inputs, 0, state.held.size)
    simulate_mean(state.sigma, state.current, state.output, response)


@implements(step_response, Tracking)
def _step_response(state: Tracking, response: Floats, gain_variance: Floats) -> bool:
    """The model is linearised anew, along the path that it would take if nothing moved."""
    sigma = state.sigma
    free = state.response[0, : len(response)]
    stepped = state.response[1, : len(response)]
    copy_values(state.held, 0, sigma.inputs, 0, state.held.size)
    simulate_mean(sigma, state.current, state.output, free)
    for k in range(gain_variance.size):
        copy_values(state.held, 0, sigma.inputs, 0, state.held.size)
        sigma.inputs[k] += state.sizes[k]
        simulate_mean(sigma, state.current, state.output, stepped)
        gain_variance[k] = 0.0
        for j in range(len(response)):
            response[j, k] = (stepped[j] - free[j]) / state.sizes[k]
    return True


def _new_sigma_filter(model: Model, context: Context, estimated: list[int], unscented: bool) -> SigmaFilter:
    outputs = len(context.targets)
    inputs = len(context.inputs)
    noises = model.at.inner - model.at.noise
    shared = _shared_noises(model, context.loop.resting or 0.0)
    loads = len(context.moved) if context.loop.integrating else 0
    size = model.uncertain + shared.size + len(estimated) + loads + inputs
    return SigmaFilter(
        model=Parts([model], f, h),
        point=model.point(),
        unscented=unscented,
        states=model.uncertain,
        shared=indices(shared),
        estimated=indices(estimated),
        loads=loads,
        turns=context.turns,
        process=np.zeros((noises, model.uncertain)),
        sensing=np.zeros((noises, outputs)),
        inputs=np.zeros(inputs),
        sums=diffuse(size + outputs),
        images=np.zeros((2 * size + 2, size + outputs)),
        sample=np.zeros(size),
    )


def _first_estimate(sigma: SigmaFilter, model: Model, context: Context) -> Estimate:
    """A plant given by equations starts at a known state, and a linear one from its initial distribution."""
    states = sigma.states
    inputs = sigma.inputs.size
    parameters = model.parameters[sigma.estimated]
    parameter_sizes = np.where(parameters, np.abs(parameters), 1.0)
    load_sizes = _input_sizes(context)[: sigma.loads]
    state_covariance: Floats = np.zeros((states, states))
    if context.plant.nominal and not context.plant.settings:
        state_covariance = context.plant.nominal.initial_covariance

    covariance_root = linalg.block_diag(
        root(state_covariance),
        np.eye(sigma.shared.size),
        np.diag(np.append(FIRST_DEVIATION * parameter_sizes, FIRST_DRIFT * load_sizes)),
        np.zeros((inputs, inputs)),
    )
    covariance = diffuse(sigma.sample.size)
    for row in covariance_root.T:
        add_scatter(covariance, row.copy(), 1.0)
    means = [
        model.initial[:states],
        np.zeros(sigma.shared.size),
        parameters,
        np.zeros(sigma.loads + inputs),
        model.initial[states:],
    ]
    return Estimate(
        mean=np.concatenate(means),
        factor=covariance.factor,
        variances=covariance.precision,
        drift=new_drift(np.append(parameter_sizes, load_sizes)),
    )


class NonlinearForecaster(Forecaster):
    """Forecasts one target with the plant's own model, and follows the parameters that `estimate` names."""

    def __init__(self, unscented: bool, estimate: list[str], context: Context, target: str) -> None:
        model, names = _model_of(context)
        for name in set(estimate) - set(names):
            raise InputError(f"has {name}, which is not a parameter of the plant; {suggest(name, names)}", "estimate")
        self.context = context
        self.target = target
        dead_time = (model.at.inputs - model.uncertain) // max(len(context.inputs), 1)
        self.order = model.uncertain + dead_time

        sigma = _new_sigma_filter(model, context, [names.index(name) for name in estimate], unscented)
        first = _first_estimate(sigma, model, context)
        slots = ring_size(context.links.max_delay + 1)
        signals = [target, *context.inputs]
        outputs = len(context.targets)
        priors = Estimate(*(np.repeat(array[None], slots, axis=0) for array in first))
        window = new_window(context, signals, features=0, reach=0)
        state = Tracking(
            sigma=sigma,
            priors=priors,
            current=first,
            trial=first,
            gate=new_revised_gate(outputs, slots, context.loop.controlling),
            window=window,
            inputs=new_input_models(context, signals),
            output=context.targets.index(target),
            named=len(context.plant.states),
            sizes=TRIAL_STEP * _input_sizes(context),
            outputs=np.zeros(outputs),
            held=np.zeros(len(context.inputs)),
            response=np.zeros((2, limits.HORIZON + 1)),
        )
        labels = [f"state/{name}" for name in context.plant.states]
        labels += [f"parameter/{name}" for name in estimate]
        labels += [f"deviation/{name}" for name in (*context.plant.states, *estimate)]
        super().__init__(state, labels)

    def check_controllable(self) -> None:
        """Accept any controller, since the plant's model includes the inputs."""


def _model_of(context: Context) -> tuple[Model, list[str]]:
    if context.plant.settings:
        simulator: Any = ENVIRONMENTS.parse(context.plant.settings).open(Timing(context.dt, 1))  # type: ignore[attr-defined]
        return simulator.model, list(simulator.settings.parameters)
    if context.plant.nominal is None:
        raise InputError("needs a simulated plant, whose model it uses; for a log, try auto.")
    return compiled(context.plant.nominal), []


def _input_sizes(context: Context) -> Floats:
    """A tenth of each input's range, or else of its resting value, or else 1."""
    resting = np.abs(context.loop.resting or np.zeros(len(context.inputs)))
    limits = context.loop.actuators or unlimited(0)
    ranges = np.pad(limits.high - limits.low, (0, resting.size - limits.low.size), constant_values=np.inf)
    by_level = np.where(resting, resting / 10, 1.0)
    return np.where(np.isfinite(ranges), ranges / 10, by_level)


def _shared_noises(model: Model, inputs: ArrayLike) -> Ints:
    """The noises that move both the next state and the outputs."""
    quiet_state = model.f(model.initial, inputs)
    quiet_outputs = model.h(model.initial, inputs)
    shared = []
    for source, noise in enumerate(np.eye(model.at.inner - model.at.noise)):
        moves_state = np.any(model.f(model.initial, inputs, w=noise) != quiet_state)
        moves_outputs = np.any(model.h(model.initial, inputs, w=noise) != quiet_outputs)
        if moves_state and moves_outputs:
            shared.append(source)
    return np.array(shared, np.int64)


class Ekf(ForecasterSettings):
    """The extended Kalman filter, on the plant's own equations."""

    estimate: Annotated[list[str], one_or_many(str)] = []
    """Parameters of the plant to follow. It learns how fast each drifts."""

    def build(self, context: Context, target: str) -> Forecaster:
        return NonlinearForecaster(self.type == "ukf", list(dict.fromkeys(self.estimate)), context, target)


class Ukf(Ekf):
    """The unscented Kalman filter, for a plant that curves within the uncertainty of its state."""

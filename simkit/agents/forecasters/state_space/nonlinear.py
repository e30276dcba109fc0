"""`ekf` and `ukf`: filters on a plant's own model, which can also follow its parameters."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from simkit.agents.forecasters.arx.window import (
    InputModels,
    Window,
    extend_inputs,
    new_input_models,
    new_window,
    note_value,
    take_inputs,
)
from simkit.agents.forecasters.state_space.sigma_points import (
    NOISE_REFRESH,
    Estimate,
    SigmaFilter,
    add_scatter,
    correct,
    expect_outputs,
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

FIRST_DOUBT, FIRST_DRIFT = 0.2, 2e-3  # of a parameter's size: its deviation at the start, and its drift in a tick


class Tracking(NamedTuple):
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
    response: Scratch[Floats]  # (2, ticks)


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
        copy_values(source.drift[k], 0, target.drift[k], 0, 4)


@inlined
def _take_inputs(state: Tracking, estimate: Estimate, tick: int) -> None:
    window, first = state.window, estimate.variances.size - state.sigma.inputs.size
    for k in range(state.sigma.inputs.size):
        state.sigma.inputs[k], shock = (
            window.value[slot(window.value, tick), k + 1],
            window.shock[slot(window.value, tick), k + 1],
        )
        if shock > 0.0 or estimate.variances[first + k] > 0.0:
            theta = state.inputs.theta[k + 1]
            renew_guess(
                state.sigma, estimate, k, min(max(theta[0] + theta[1] + theta[2], -1.0), 1.0) * (shock > 0.0), shock
            )


@implements(learn, Tracking)
def _learn(state: Tracking, history: History, now: int) -> None:
    sigma, current = state.sigma, state.current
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
    sigma, trial, window, j = state.sigma, state.trial, state.window, 0
    _assign(trial, _at(state.priors, now + 1))
    for horizon in range(1, horizons[-1] + 1):
        extend_inputs(window, state.inputs, now + horizon, ahead[horizon - 1])
        _take_inputs(state, trial, now + horizon)
        if horizon == horizons[j]:
            expect_outputs(sigma, trial)
            place = sigma.sample.size + state.output
            scale = math.sqrt(variance_of(sigma.sums.factor, sigma.sums.precision, place))
            issue(
                out,
                row,
                j,
                0,
                1.0,
                sigma.images[0, place],
                max(scale, least_scale(window.low[0], window.high[0])),
                np.inf,
            )
            j += 1
        if horizon < horizons[-1]:
            propagate_estimate(sigma, trial)


@implements(diagnose, Tracking)
def _diagnose(state: Tracking, diagnostics: Floats) -> None:
    """The states and the parameters, and then the deviation of each."""
    sigma, current, count = state.sigma, state.current, state.named + state.sigma.estimated.size
    for k in range(count):
        place = k if k < state.named else sigma.states + sigma.shared.size + k - state.named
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
    free, stepped = state.response[0, : len(response)], state.response[1, : len(response)]
    for k in range(-1, gain_variance.size):
        for i in range(state.held.size):
            state.sigma.inputs[i] = state.held[i] + state.sizes[i] * (i == k)
        simulate_mean(state.sigma, state.current, state.output, free if k < 0 else stepped)
        for j in range(len(response) if k >= 0 else 0):
            response[j, k], gain_variance[k] = (stepped[j] - free[j]) / state.sizes[k], 0.0
    return True


class NonlinearForecaster(Forecaster):
    def __init__(self, unscented: bool, estimate: list[str], context: Context, target: str) -> None:
        model, names = _model_of(context)
        for name in set(estimate) - set(names):
            raise InputError(f"has {name}, which is not a parameter of the plant; {suggest(name, names)}", "estimate")
        self.context, self.target, self.order = (
            context,
            target,
            (model.at.inputs - model.uncertain) // max(len(context.inputs), 1) + model.uncertain,
        )
        at, states, p, m = model.at, model.uncertain, len(context.targets), len(context.inputs)
        estimated, loads, sizes = (
            [names.index(name) for name in estimate],
            len(context.moved) * context.loop.integrating,
            _input_sizes(context),
        )
        shared = _shared_noises(model, context.loop.resting or 0.0)
        scales = np.append(
            np.where(model.parameters[estimated], np.abs(model.parameters[estimated]), 1.0), sizes[:loads]
        )
        first = (
            np.zeros((states, states))
            if context.plant.settings or not context.plant.nominal
            else context.plant.nominal.initial_covariance
        )
        mean = np.concatenate(
            [model.initial[:states], np.zeros(shared.size), model.parameters[estimated], np.zeros(loads + m)]
        )
        n, doubts = mean.size, np.append(np.full(len(estimated), FIRST_DOUBT), np.full(loads, FIRST_DRIFT)) * scales
        start = diffuse(n)
        for row in linalg.block_diag(root(first), np.eye(shared.size), np.diag(doubts), np.zeros((m, m))).T:
            add_scatter(start, row.copy(), 1.0)
        drift = np.column_stack([(FIRST_DRIFT * scales) ** 2, 0 * scales, 0 * scales, scales])
        current = Estimate(np.append(mean, model.initial[states:]), start.factor, start.precision, drift)
        priors = Estimate(*(np.repeat(part[None], ring_size(context.links.max_delay + 1), axis=0) for part in current))
        noise: Any = np.zeros((at.inner - at.noise, states)), np.zeros((at.inner - at.noise, p))
        work: Any = np.zeros(m), diffuse(n + p), np.zeros((2 * n + 2, n + p)), np.zeros(n)
        sigma = SigmaFilter(
            Parts([model], f, h),
            model.point(),
            unscented,
            states,
            indices(shared),
            indices(estimated),
            loads,
            context.turns,
            *noise,
            *work,
        )
        signals, labels = (
            [target, *context.inputs],
            [*(f"state/{name}" for name in context.plant.states), *(f"parameter/{name}" for name in estimate)],
        )
        guessing = new_window(context, signals, 0, 0), new_input_models(context, signals)
        buffers = 1e-3 * sizes, np.zeros(p), np.zeros(m), np.zeros((2, limits.HORIZON + 1))
        state = Tracking(
            sigma,
            priors,
            current,
            current,
            new_revised_gate(p, len(priors.mean), context.loop.controlling),
            *guessing,
            context.targets.index(target),
            len(context.plant.states),
            *buffers,
        )
        super().__init__(state, [*labels, *(f"deviation/{label.partition('/')[2]}" for label in labels)])

    def check_controllable(self) -> None:
        """The plant's model has the inputs."""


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
    return np.where(np.isfinite(ranges), ranges / 10, np.where(resting, resting / 10, 1.0))


def _shared_noises(model: Model, inputs: ArrayLike) -> Ints:
    usual, sources = (
        [port(model.initial, inputs) for port in (model.f, model.h)],
        np.eye(model.at.inner - model.at.noise),
    )
    reaching = [
        [(port(model.initial, inputs, w=w) != own).any() for port, own in zip((model.f, model.h), usual)]
        for w in sources
    ]
    return np.flatnonzero(np.reshape(reaching, (-1, 2)).all(axis=1))


class Ekf(ForecasterSettings):
    """The extended Kalman filter, on the plant's own equations."""

    estimate: Annotated[list[str], one_or_many(str)] = []
    """Parameters of the plant to follow. It learns how fast each drifts."""

    def build(self, context: Context, target: str) -> Forecaster:
        return NonlinearForecaster(self.type == "ukf", list(dict.fromkeys(self.estimate)), context, target)


class Ukf(Ekf):
    """The unscented Kalman filter, for a plant that curves within the uncertainty of its state."""

"""What every regression agent shares. An estimator adds only how it updates its weights."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from simkit.agents.forecasters.arx.estimator import Estimator, noise, update
from simkit.agents.forecasters.arx.horizons import (
    NO_SHORT_CUT,
    Horizons,
    extend_response,
    gap_before,
    horizon_variance,
    invert_factor,
    new_horizons,
    note_gap,
    note_row,
    respond_to_inputs,
)
from simkit.agents.forecasters.arx.lags import (
    LEAST_DOF,
    UNLEARNED,
    Lags,
    NoHorizons,
    error_variance,
    look_ahead,
    new_lags,
    restored,
    restrained,
    take,
    uncertainty,
    usable_scale,
    write_parameters,
)
from simkit.agents.forecasters.arx.noise_model import NoNoiseModel
from simkit.agents.forecasters.arx.nominal import nominal_structure
from simkit.agents.forecasters.arx.prediction_error import (
    activate_when_warm,
    coast_with_noise_model,
    forecast_with_noise_model,
    learn_with_noise_model,
)
from simkit.agents.forecasters.arx.responses import arx_free_response, respond_to_steps
from simkit.agents.forecasters.arx.window import Window
from simkit.agents.forecasters.rls.posterior import Factorised, inflated_uncertainty
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import generic, implementation, implements, inlined
from simkit.compiling.simd import rare
from simkit.core.config.errors import InputError, suggest
from simkit.interfaces.arx import ArxModel, Term
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import (
    Issued,
    diagnose,
    free_response,
    issue,
    learn,
    output_weights,
    predict,
    step_response,
)
from simkit.interfaces.roles import ForecasterSettings
from simkit.methods.linear import observer_form, to_control

if TYPE_CHECKING:
    import control

StateClass = TypeVar("StateClass", bound=type)


class Regressor(NamedTuple):
    lags: Lags
    estimator: Estimator


@inlined
def learn_tick(state: Regressor, history: History, tick: int) -> None:
    lags = state.lags
    if learn_with_noise_model(lags.noise_model, lags, state.estimator, history, tick):
        return
    variance, dof = noise(state.estimator)
    target = take(lags, history, tick, state.estimator.theta, variance if dof > 0.0 else -1.0)
    if not np.isnan(target):
        update(state.estimator, lags.row, target)
        activate_when_warm(lags.noise_model, lags, state.estimator, tick)


def _learn(state: Regressor, history: History, now: int) -> None:
    for tick in range(history.changed[0], now + 1):
        learn_tick(state, history, tick)


@inlined
def forecast_component(
    lags: Lags,
    estimator: Estimator,
    history: History,
    now: int,
    ahead: Floats,
    horizons: Ints,
    out: Issued,
    row: int,
    component: int,
) -> None:
    """Multi-step forecast by iterating the estimator's model, as a Student t for each of the rising `horizons`.

    The forecasts go to `out[row, :, component]`, in the transformed units. `ahead` has the signals that are known for
    the ticks after `now`. The component's weight is set to the share of the variance that does not come from guessed
    inputs, for the caller to use and replace.
    """
    if forecast_with_noise_model(lags.noise_model, lags, estimator, history, now, ahead, horizons, out, row, component):
        return
    window = lags.window
    theta = estimator.theta
    variance, dof = noise(estimator)
    if _forecast_by_short_cut(lags.horizons, lags, estimator, history, now, ahead, horizons, out, row):
        return
    reached = 0  # ticks after `now`, to which the model has been iterated
    for j in range(horizons.size):
        # Until the estimate can be used, the forecast is the newest value, with no variance known.
        mean = window.value[slot(window.value, now), 0]
        total = np.inf  # the variance of the forecast's error
        from_inputs = 0.0  # the part of it that comes from guessed inputs
        if dof > 0.0:
            complete = False
            while reached < horizons[j]:
                reached += 1
                complete = look_ahead(lags, history, now + reached, ahead[reached - 1], theta, variance)
            if complete and reached == 1:  # no regressor was guessed, so only the noise and θ are uncertain
                leverage, drift = uncertainty(estimator, lags.row)
                total = variance * (1.0 + leverage + drift)
            else:
                tick = now + reached
                total, from_inputs, _, leverage = error_variance(lags, window, now, tick, theta, variance, estimator)
            mean = _forecast_mean(window, now, reached, leverage, variance)
        scale = usable_scale(window, total, variance)
        issue(out, row, j, component, _own_share(total, from_inputs), mean, scale, max(dof, LEAST_DOF))


@inlined
def _forecast_mean(window: Window, now: int, horizon: int, leverage: float, variance: float) -> float:
    mean = window.value[slot(window.value, now + horizon), 0]
    if rare(leverage > UNLEARNED):
        return restrained(window, mean, window.value[slot(window.value, now), 0], variance * leverage)
    return mean


@inlined
def _own_share(total: float, from_inputs: float) -> float:
    """The share of a forecast's variance that does not come from guessed inputs."""
    return 1.0 - from_inputs / total if from_inputs > 0.0 else 1.0


@generic
def _forecast_by_short_cut(
    room: Horizons | NoHorizons,
    lags: Lags,
    estimator: Estimator,
    history: History,
    now: int,
    ahead: Floats,
    horizons: Ints,
    out: Issued,
    row: int,
) -> bool:
    """Do as `forecast_component` does, by the impulse response, and return whether that was possible."""
    return False


@implements(_forecast_by_short_cut, Horizons)
def _forecast_by_impulse_response(
    room: Horizons,
    lags: Lags,
    estimator: Factorised,
    history: History,
    now: int,
    ahead: Floats,
    horizons: Ints,
    out: Issued,
    row: int,
) -> bool:
    theta = estimator.theta
    variance, dof = noise(estimator)
    longest = horizons[horizons.size - 1]
    if longest == 1 or longest > room.from_noise.size or not dof > 0.0:
        return False
    gap = gap_before(lags, now)
    if gap == NO_SHORT_CUT or not invert_factor(lags, estimator.posterior, estimator.inflation):
        return False
    if rare(gap > 0):
        note_gap(lags, now, gap, longest)
    response_length = 1
    for step in range(longest):
        look_ahead(lags, history, now + 1 + step, ahead[step], theta, variance)
        note_row(lags, longest - 1 - step)
        if extend_response(lags, theta, step):
            response_length = step + 1
    if not respond_to_inputs(lags, theta, now, longest):
        return False
    for j in range(horizons.size - 1, -1, -1):
        horizon = horizons[j]
        relative, leverage = horizon_variance(lags, theta, now, gap, horizon, longest, response_length)
        from_inputs = room.from_inputs[horizon - 1]
        total = variance * relative + from_inputs
        mean = _forecast_mean(lags.window, now, horizon, leverage, variance)
        scale = usable_scale(lags.window, total, variance)
        issue(out, row, j, 0, _own_share(total, from_inputs), mean, scale, max(dof, LEAST_DOF))
    return True


@inlined
def finish(transform: int, out: Issued, row: int, j: int, component: int, weight: float) -> None:
    """Give a component its weight, and the target's own units."""
    out.weight[row, j, component] = weight
    if transform:
        mean, scale = restored(transform, out.mean[row, j, component], out.scale[row, j, component])
        out.mean[row, j, component] = mean
        out.scale[row, j, component] = scale


@implements(predict, Regressor)
def _predict(
    state: Regressor, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    forecast_component(state.lags, state.estimator, history, now, ahead, horizons, out, row, 0)
    for j in range(horizons.size):
        finish(state.lags.design.transform, out, row, j, 0, 1.0)


def _diagnose(state: Regressor, diagnostics: Floats) -> None:
    write_parameters(state.lags.design, state.estimator.theta, diagnostics)
    diagnose(state.estimator, diagnostics[state.estimator.theta.size :])


def _free_response(state: Regressor, history: History, now: int, bias: Floats, response: Floats) -> None:
    lags = state.lags
    if not coast_with_noise_model(lags.noise_model, lags, state.estimator.theta, history, now, bias, response):
        arx_free_response(lags, state.estimator.theta, history, now, bias, response)


def _step_response(state: Regressor, response: Floats, gain_variance: Floats) -> bool:
    variance, dof = noise(state.estimator)
    respond_to_steps(state.lags, state.estimator, variance, response, gain_variance)
    return dof >= LEAST_DOF


def _output_weights(state: Regressor, weights: Floats) -> None:
    design = state.lags.design
    source = state.lags.window.source
    for i in range(state.estimator.theta.size):
        if design.column[i] < source.size and source[design.column[i]] < len(weights):
            weights[source[design.column[i]], design.lag[i]] = state.estimator.theta[i]


def regression(state: StateClass) -> StateClass:
    """Implement all but `predict` for a state class that has `lags` and an `estimator`."""
    implements(learn, state)(_learn)
    implements(diagnose, state)(_diagnose)
    implements(free_response, state)(_free_response)
    implements(step_response, state)(_step_response)
    implements(output_weights, state)(_output_weights)
    return state


regression(Regressor)


class RegressionForecaster(Forecaster):
    """Its first diagnostics are the parameters, in the estimator's order; `terms` has them in the user's."""

    gains_by_unrolling = True  # enough to be worth compiling again for each number of regressors

    def __init__(
        self,
        state: Any,
        context: Context,
        target: str,
        terms: list[Term],
        order: list[Term],
        diagnostics: Sequence[str] = (),
        components: int = 1,
    ) -> None:
        names = [*(f"parameter/{term.name}" for term in order), *diagnostics]
        lags = state.lags
        is_inflating = implementation(uncertainty, type(state.estimator)) is inflated_uncertainty
        if is_inflating and context.horizon > 1 and not lags.design.curved:
            state = state._replace(lags=lags._replace(horizons=new_horizons(lags, context.horizon)))
        is_unrolled = self.gains_by_unrolling and isinstance(lags.noise_model, NoNoiseModel)
        super().__init__(state, names, components, unrolled=len(terms) if is_unrolled else 0)
        self.context = context
        self.target = target
        self.terms = terms
        self.order = max(term.lag for term in terms)

    def check_controllable(self) -> None:
        if self.state.lags.design.transform or any(term.power > 1 for term in self.terms):
            raise InputError("must be linear for a controller; leave out `transform` and `degree`.", "model")
        if not {term.source for term in self.terms} & set(self.context.inputs):
            raise InputError("has no input, so a controller cannot act on it; raise `nb`.", "model")

    def parameters(self) -> dict[str, float]:
        estimates = super().parameters()
        return {term.name: estimates[term.name] for term in self.terms}

    def _operating_point(self, at: Mapping[str, float]) -> dict[str, float]:
        """Return each signal's value in `at`, or else the middle of the range that it has had."""
        window = self.state.lags.window
        point = {}
        for source, low, high in zip(window.source, window.low.tolist(), window.high.tolist()):
            point[self.context.signals[source]] = low / 2 + high / 2 if low <= high else 0.0
        return point | dict(at)

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
        """Powers of an input are linearised about `at`, or else the middle of the range that it has had."""
        if self.state.lags.design.transform:
            raise InputError("The model is not linear in its target; leave out `transform` to convert it.")
        estimates = self.parameters()
        point = self._operating_point(at)
        weights = defaultdict[tuple[str, int], float](float)
        for name, kind, source, lag, power in self.terms:
            if kind == "signal":
                weights[source, lag] += estimates[name] * power * point[source] ** (power - 1)
        others = [source for source, _ in weights if source != self.target]
        inputs = list(dict.fromkeys([*self.context.inputs, *others]))
        system = to_control(observer_form(weights, self.target, inputs), self.context.dt, inputs, [self.target])
        system.operating_point = {name: point[name] for name in inputs if name in point}
        return system


class RegressionSettings(ForecasterSettings):
    model: ArxModel | None = None
    """What to regress on. By default, the scenario's `model`, or else the order and the delays of the nominal plant,
    with a noise model if that needs one."""

    def chosen_model(self, context: Context, target: str) -> ArxModel:
        return self.model or context.model or nominal_structure(context, target)

    def structure(self, context: Context, target: str) -> tuple[ArxModel, list[Term]]:
        model = self.chosen_model(context, target)
        return model, model.terms(target, context.inputs, [name for name in context.targets if name != target])

    def estimator(self, terms: list[Term]) -> Estimator:
        raise NotImplementedError

    def build(self, context: Context, target: str) -> Forecaster:
        model, terms = self.structure(context, target)
        state = Regressor(new_lags(context, target, terms, model.transform), self.estimator(terms))
        return RegressionForecaster(state, context, target, terms, terms, ["covariance growth/"])


def by_parameter(given: float | Mapping[str, float], terms: list[Term], default: float, key: str) -> Floats:
    """A value for each term, from one number or from a mapping of parameters' and signals' names."""
    if not isinstance(given, Mapping):
        return np.full(len(terms), given, dtype=float)
    names = [term.name for term in terms] + [term.source for term in terms if term.kind == "signal"]
    for name in given.keys() - set(names):
        raise InputError(f"is not a parameter of the model; {suggest(name, names)}", key, name)
    return np.array([given.get(term.name, given.get(term.source, default)) for term in terms], dtype=float)

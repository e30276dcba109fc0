"""The estimator that needs no tuning."""

import functools
from typing import Annotated

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import Lags, new_lags
from simkit.agents.forecasters.arx.regressor import RegressionForecaster, RegressionSettings
from simkit.agents.forecasters.auto.bank import EVERYTHING, JUMP, MOST_SINGLES, NOTHING, Bank, new_bank
from simkit.agents.forecasters.auto.calibration import calibrated
from simkit.agents.forecasters.auto.restructuring import Moments, Restructuring
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import one_or_many
from simkit.interfaces.arx import ArxModel, Period, Term, lag_term, season_term
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.methods.structure import Structure

MOST_MODELS = 10  # nested in one another
SEASON_LAGS = 3


class _AutoForecaster(RegressionForecaster):
    gains_by_unrolling = False

    def __init__(
        self, lags: Lags, bank: Bank, context: Context, target: str, order: list[Term], singles: list[Term]
    ) -> None:
        self.kinds = ["nothing", "everything", "a jump", *(term.name for term in singles)]
        terms = sorted(
            order, key=lambda term: (term.kind == "offset", term.source != target, str(term.source), term.lag)
        )
        diagnostics = [f"drift/{kind}" for kind in self.kinds]
        super().__init__(calibrated(lags, bank, context), context, target, terms, order, diagnostics)

    def findings(self) -> list[str]:
        """From the weights' recent average, which is steadier than their present values."""
        bank: Bank = self.state.estimator
        weights = bank.usual.sum(axis=0) / bank.usual.sum()
        chances = np.bincount(bank.hypotheses.changing, weights)
        kind = int(chances.argmax())
        if chances[kind] < 0.5:
            return []
        probability = f"(probability {chances[kind]:.2f})"
        if kind == NOTHING:
            return [f"The parameters are constant of late {probability}."]
        if kind == JUMP:
            return [f"The parameters have jumped, and been constant since {probability}."]
        lanes = bank.hypotheses.changing == kind
        log_memories = -np.log(1 - bank.hypotheses.factors[-1, lanes])
        memory = np.exp(np.average(log_memories, weights=weights[lanes]))
        rounded_ticks = round(float(f"{memory:.2g}"))
        lasting = f"with a memory of about {self.context.time.duration_text(rounded_ticks)}"
        if kind == EVERYTHING:
            return [f"All the parameters drift, {lasting} {probability}."]
        name = "The offset" if self.kinds[kind] == "offset" else f"The weight {self.kinds[kind]}"
        return [f"{name} drifts, {lasting}; the others are constant {probability}."]


def _bank_for(terms: list[Term], variances: Floats, singles: list[Term], cuts: list[int]) -> Bank:
    offset = next((place for place, term in enumerate(terms) if term.kind == "offset"), -1)
    return new_bank(variances, offset, [terms.index(term) for term in singles], cuts)


def _nested_models(size: int, essential: int, spare: int) -> list[int]:
    """Return how many of its `size` terms each nested model leaves out.

    Their sizes grow geometrically from the `essential` terms. One has all but the `spare` terms, and one only the last.
    """
    sizes = np.geomspace(1, size - essential + 1, MOST_MODELS - 1).round().astype(int) + essential - 1
    return sorted({size - kept for kept in sizes.tolist()} | {spare, size - 1})


def _from_structure(context: Context, target: str, structure: Structure, moments: Moments) -> _AutoForecaster:
    """The terms that matter most stand last, so that each nested model leaves out the least important."""
    names = [target, *context.inputs]
    chosen = [lag_term(names[column], lag, power) for column, lag, power in structure.chosen]
    spare = [lag_term(names[column], lag, power) for column, lag, power in structure.spare]
    order = min(sum(term.source == target for term in chosen), SEASON_LAGS)
    seasonal = [season_term(period, lag) for lag in range(order + 1) for period in reversed(structure.seasons)]
    offset = Term("offset", "offset")
    essential = [offset, *chosen[:1], *seasonal]
    terms = [*essential, *chosen[1:], *spare][::-1]

    def of_each_term(of_signals: Floats) -> Floats:
        """A season counts as the target, and the offset gets 0."""
        values = [of_signals[names.index(term.source) if term.kind == "signal" else 0] ** term.power for term in terms]
        return np.array([*values[:-1], 0.0])

    lags = new_lags(context, target, terms, "none")
    if moments.means.any():  # a gain then drifts about the operating point, wherever the signal's zero is
        lags.design.centred[:] = 0
        lags.design.centre[:] = of_each_term(moments.means)
    singles = [offset, *chosen][:MOST_SINGLES]
    cuts = _nested_models(len(terms), len(essential), len(spare))
    # The variances scale a faint prior, which only spare lags need.
    variances = of_each_term(moments.variances) if spare else np.zeros(len(terms))
    bank = _bank_for(terms, variances, singles, cuts)
    return _AutoForecaster(lags, bank, context, target, terms, singles)


class Auto(RegressionSettings):
    """Learns which parameters change and how fast, follows jumps and changing noise, resists outliers, and keeps its
    intervals honest. With no `model` it also finds the orders, delays and seasons."""

    seasons: Annotated[list[Period], one_or_many(int)] = Field([], max_length=4)
    """Periods, in ticks, to include from the start when it finds its own structure."""

    def chosen_model(self, context: Context, target: str) -> ArxModel:
        return (self.model or context.model or ArxModel()).without_noise_model()

    def build(self, context: Context, target: str) -> Forecaster:
        if self.model or context.model:
            if self.seasons:
                raise InputError("is for when there is no `model`; put the seasons in the model.", "seasons")
        elif not context.loop.controlling:
            return Restructuring(
                functools.partial(_from_structure, context, target), context, target, sorted(set(self.seasons))
            )
        model, terms = self.structure(context, target)
        ranked = sorted(
            terms, key=lambda term: (term.kind != "offset", term.kind != "signal", term.power, term.source == target)
        )
        lags = new_lags(context, target, terms, model.transform, centre=False)
        singles = ranked[:MOST_SINGLES]
        bank = _bank_for(terms, np.zeros(len(terms)), singles, cuts=[0])
        return _AutoForecaster(lags, bank, context, target, terms, singles)

"""The estimator that needs no tuning."""

import functools
from typing import Annotated

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import Lags, new_lags
from simkit.agents.forecasters.arx.regressor import RegressionForecaster, RegressionSettings
from simkit.agents.forecasters.auto.bank import EVERYTHING, JUMP, MOST_SINGLES, NOTHING, Bank, new_bank
from simkit.agents.forecasters.auto.calibration import calibrated
from simkit.agents.forecasters.auto.restructuring import Restructuring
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
        self, lags: Lags, context: Context, target: str, order: list[Term], singles: list[Term], cuts: list[int]
    ) -> None:
        self.kinds = ["nothing", "everything", "a jump", *(term.name for term in singles)]
        offset = next((place for place, term in enumerate(order) if term.kind == "offset"), -1)
        state = calibrated(lags, new_bank(len(order), offset, [order.index(term) for term in singles], cuts), context)
        terms = sorted(
            order, key=lambda term: (term.kind == "offset", term.source != target, str(term.source), term.lag)
        )
        super().__init__(state, context, target, terms, order, [f"drift/{kind}" for kind in self.kinds])

    def findings(self) -> list[str]:
        """From the weights' recent average, which is steadier than their present values."""
        bank: Bank = self.state.estimator
        weights = bank.usual.sum(axis=0) / bank.usual.sum()
        chances = np.bincount(bank.hypotheses.changing, weights)
        kind = int(chances.argmax())
        sure = f"(probability {chances[kind]:.2f})"
        if chances[kind] < 0.5:
            return []
        if kind == NOTHING:
            return [f"The parameters are constant of late {sure}."]
        if kind == JUMP:
            return [f"The parameters have jumped, and been constant since {sure}."]
        own = bank.hypotheses.changing == kind
        memory = np.exp(np.average(-np.log(1 - bank.hypotheses.factors[-1, own]), weights=weights[own]))
        lasting = f"with a memory of about {self.context.time.duration_text(round(float(f'{memory:.2g}')))}"
        if kind == EVERYTHING:
            return [f"All the parameters drift, {lasting} {sure}."]
        name = "The offset" if self.kinds[kind] == "offset" else f"The weight {self.kinds[kind]}"
        return [f"{name} drifts, {lasting}; the others are constant {sure}."]


def _from_structure(context: Context, target: str, structure: Structure, centre: Floats) -> _AutoForecaster:
    """The terms that matter most stand last, so that each nested model leaves out the least important."""
    names = [target, *context.inputs]
    chosen, spare = ([lag_term(names[column], lag, power) for column, lag, power in part] for part in structure[:2])
    order = min(sum(term.source == target for term in chosen), SEASON_LAGS)
    seasonal = [season_term(period, lag) for lag in range(order + 1) for period in reversed(structure.seasons)]
    first = [Term("offset", "offset"), *chosen[:1], *seasonal]
    terms = [*first, *chosen[1:], *spare][::-1]
    lags = new_lags(context, target, terms, "none")
    if centre.any():  # a gain then drifts about the operating point, wherever the signal's zero is
        lags.design.centred[:] = 0
        lags.design.centre[:] = [
            centre[names.index(term.source) if term.kind == "signal" else 0] ** term.power for term in terms
        ]
        lags.design.centre[-1] = 0.0
    sizes = np.geomspace(1, len(terms) - len(first) + 1, MOST_MODELS - 1).round().astype(int) + len(first) - 1
    cuts = sorted({len(terms) - int(size) for size in sizes} | {len(spare), len(terms) - 1})
    return _AutoForecaster(lags, context, target, terms, [terms[-1], *chosen][:MOST_SINGLES], cuts)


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
        return _AutoForecaster(lags, context, target, terms, ranked[:MOST_SINGLES], [0])

"""What the report shows of replication 0's forecasts."""

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.interfaces.ports import Issued
from simkit.studies.records import Details

SHOWN = 150  # the last forecasts, which are drawn with their bands
RESIDUALS = 100_000  # the first errors, whose autocorrelation is drawn
LAGS = 30


def forecast_chart(signal: str, first_signal: str) -> str:
    """The name of the chart that holds a signal's last forecasts."""
    return "forecast" if signal == first_signal else f"forecast/{signal}"


class ForecastDetails:
    """Each signal's last forecasts and the first signal's errors, at the horizon whose place is `headline`."""

    def __init__(self, details: Details, warmup: int, steps: int, horizons: Ints, headline: int) -> None:
        self.details = details
        self.warmup = warmup
        self.steps = steps
        self.horizons = horizons
        self.headline = headline
        self.first_signal = ""
        self.last: dict[tuple[str, str], dict[str, Floats]] = {}  # by agent and signal
        self.residuals: dict[str, Floats] = {}

    def add(self, agent: str, signal: str, issued: Issued, start: int, actual: Floats, floor: Floats) -> None:
        self.first_signal = self.first_signal or signal
        if not self.details.keep_forecasts:
            return
        for place, horizon in enumerate(self.horizons.tolist()):
            steps = start + horizon + np.arange(len(floor))
            scored = np.flatnonzero((steps >= self.warmup) & (steps < self.steps) & ~np.isnan(actual[steps - start]))
            if not scored.size:
                continue
            forecasts = Issued(*(np.ascontiguousarray(part[scored, place : place + 1]) for part in issued))
            rows = self.details.add_forecasts(
                agent, signal, horizon, steps[scored], actual[scored + horizon], forecasts, floor[scored, place]
            )
            if place == self.headline:
                self._keep_last(agent, signal, rows)
                if signal == self.first_signal:
                    self._keep_residuals(agent, rows)

    def _keep_last(self, agent: str, signal: str, rows: dict[str, np.ndarray]) -> None:
        kept = self.last.setdefault((agent, signal), {})
        for key, values in rows.items():
            kept[key] = np.append(kept.get(key, []), values[-SHOWN:])[-SHOWN:]

    def _keep_residuals(self, agent: str, rows: dict[str, np.ndarray]) -> None:
        residuals = self.residuals.setdefault(agent, np.full(min(RESIDUALS, self.steps), np.nan))
        early = rows["step"] - self.warmup < residuals.size
        errors = rows["actual"] - rows["mean"]
        width = np.maximum(rows["high_90"] - rows["low_90"], 1e-300)
        residuals[rows["step"][early] - self.warmup] = (np.clip(errors, -3 * width, 3 * width) / width)[early]

    def finish(self) -> None:
        for (agent, signal), rows in self.last.items():
            chart = forecast_chart(signal, self.first_signal)
            for key in ("actual", "mean", "low_90", "high_90"):
                self.details.line(chart, agent, key, rows["step"], rows[key])
        for agent, residuals in self.residuals.items():
            if (count := int((~np.isnan(residuals)).sum())) > LAGS:
                centred = np.nan_to_num(residuals - np.nanmean(residuals))
                products = np.array([(centred[lag:] * centred[: centred.size - lag]).sum() for lag in range(LAGS + 1)])
                self.details.line(
                    "autocorrelation", agent, "", np.arange(1, LAGS + 1), products[1:] / max(products[0], 1e-300)
                )
                self.details.facts["residuals"] = count

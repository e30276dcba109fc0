"""What the report shows of replication 0's forecasts."""

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.interfaces.ports import Issued
from simkit.studies.records import Details

SHOWN = 150  # the last forecasts, which are drawn with their bands
RESIDUALS = 100_000  # the first errors, whose autocorrelation is drawn
LAGS = 30


class ForecastDetails:
    def __init__(self, details: Details, warmup: int, steps: int, horizons: Ints, headline: int) -> None:
        self.details, self.warmup, self.steps, self.horizons, self.headline = details, warmup, steps, horizons, headline
        self.signal: str | None = None
        self.last: dict[str, dict[str, Floats]] = {}
        self.residuals: dict[str, Floats] = {}

    def add(self, agent: str, signal: str, issued: Issued, start: int, actual: Floats, floor: Floats) -> None:
        self.signal = self.signal or signal
        for j, horizon in enumerate(self.horizons.tolist() if self.details.keep_forecasts else []):
            steps = start + horizon + np.arange(len(floor))
            scored = np.flatnonzero((steps >= self.warmup) & (steps < self.steps) & ~np.isnan(actual[steps - start]))
            if scored.size:
                own = Issued(*(np.ascontiguousarray(part[scored, j : j + 1]) for part in issued))
                rows = self.details.add_forecasts(
                    agent, signal, horizon, steps[scored], actual[scored + horizon], own, floor[scored, j]
                )
                if (signal, j) == (self.signal, self.headline):
                    self._remember(agent, rows)

    def _remember(self, agent: str, rows: dict[str, np.ndarray]) -> None:
        before = self.last.get(agent, {})
        self.last[agent] = {key: np.append(before.get(key, []), own[-SHOWN:])[-SHOWN:] for key, own in rows.items()}
        residuals = self.residuals.setdefault(agent, np.full(min(RESIDUALS, self.steps), np.nan))
        early = rows["step"] - self.warmup < residuals.size
        errors, width = rows["actual"] - rows["mean"], np.maximum(rows["high_90"] - rows["low_90"], 1e-300)
        residuals[rows["step"][early] - self.warmup] = (np.clip(errors, -3 * width, 3 * width) / width)[early]

    def finish(self) -> None:
        for agent, rows in self.last.items():
            for key in ("actual", "mean", "low_90", "high_90"):
                self.details.line("forecast", agent, key, rows["step"], rows[key])
        for agent, residuals in self.residuals.items():
            if (count := int((~np.isnan(residuals)).sum())) > LAGS:
                centred = np.nan_to_num(residuals - np.nanmean(residuals))
                products = np.array([(centred[lag:] * centred[: centred.size - lag]).sum() for lag in range(LAGS + 1)])
                self.details.line(
                    "autocorrelation", agent, "", np.arange(1, LAGS + 1), products[1:] / max(products[0], 1e-300)
                )
                self.details.facts["residuals"] = count

"""The report of forecasts past the end of a log."""

import pandas as pd
from matplotlib.axes import Axes

from simkit.core.config.timebase import TimeBase
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Page, Picture
from simkit.reports.style import panels, short
from simkit.reports.summaries import ForecastSummary
from simkit.reports.time_axis import label_time

MOST_SERIES = 6


def _fans(summary: ForecastSummary, forecasts: pd.DataFrame, recent: pd.DataFrame) -> list[Axes]:
    starts_series = forecasts["horizon"] == 1
    series = forecasts.groupby(starts_series.cumsum().to_numpy())
    grid = panels(min(series.ngroups, MOST_SERIES), height=2.0, top=0.3)
    for axes, (_, rows) in zip(grid, series):
        name = rows.iloc[0, 0]
        if name in recent:
            axes.plot(recent[name], color=FAINT, linewidth=0.8)
        axes.fill_between(rows["step"], rows["low_90"], rows["high_90"], color=COLOURS[0], alpha=0.25)
        axes.plot(rows["step"], rows["mean"], color=COLOURS[0], marker="." if len(rows) < 30 else "")
        axes.set_title(short(str(name)))
        label_time(axes, TimeBase.of(summary), titled=axes is grid[-1])
    return grid


def forecast_page(summary: ForecastSummary, forecasts: pd.DataFrame, recent: pd.DataFrame) -> Page:
    caption = f"With 90% intervals, for up to {MOST_SERIES} series. forecasts.csv has them all."
    return Page([Picture("forecasts", "Forecasts", caption, lambda: _fans(summary, forecasts, recent))])

"""The report of forecasts past the end of a log."""

import pandas as pd
from matplotlib.axes import Axes

from simkit.core.config.timebase import TimeBase
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Page, Picture
from simkit.reports.style import Look, legend, panels, short
from simkit.reports.summaries import ForecastSummary
from simkit.reports.time_axis import label_time

MOST_SERIES = 6
MOST_MARKED = 30  # ticks of a forecast, beyond which its points get no marks
_LOOKS: dict[str, Look] = {
    "log": {"color": FAINT, "linewidth": 0.8},
    "forecast": {"color": COLOURS[0]},
    "90% interval": {"color": COLOURS[0], "alpha": 0.25, "linewidth": 8},
}


def _draw_fan(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the forecasts of one series."""
    steps = rows["step"]
    is_lone_point = rows["mean"].count() == 1
    if is_lone_point:  # a band would have no width
        axes.vlines(steps, rows["low_90"], rows["high_90"], color=COLOURS[0], alpha=0.25, linewidth=6)
    else:
        axes.fill_between(steps, rows["low_90"], rows["high_90"], color=COLOURS[0], alpha=0.25, linewidth=0)
    axes.plot(steps, rows["mean"], marker="." if is_lone_point or len(rows) < MOST_MARKED else "", color=COLOURS[0])
    axes.update_datalim([(steps.iloc[-1], 0)], updatey=False)  # closed hours are part of the horizon too
    axes.autoscale_view()


def _fans(summary: ForecastSummary, forecasts: pd.DataFrame, recent: pd.DataFrame) -> list[Axes]:
    starts_series = forecasts["horizon"] == 1
    series = forecasts.groupby(starts_series.cumsum().to_numpy())
    grid = panels(min(series.ngroups, MOST_SERIES), height=2.0)
    for axes, (_, rows) in zip(grid, series):
        name = rows.iloc[0, 0]
        if name in recent:
            axes.plot(recent[name], **_LOOKS["log"])
        _draw_fan(axes, rows)
        axes.set_title(short(str(name)))
        label_time(axes, TimeBase.of(summary), titled=axes is grid[-1])
    legend(grid[0], [(label, look) for label, look in _LOOKS.items() if label != "log" or not recent.empty])
    return grid


def forecast_page(summary: ForecastSummary, forecasts: pd.DataFrame, recent: pd.DataFrame) -> Page:
    caption = f"With 90% intervals, for up to {MOST_SERIES} series. forecasts.csv has them all."
    return Page([Picture("forecasts", "Forecasts", caption, lambda: _fans(summary, forecasts, recent))])

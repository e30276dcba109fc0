"""Bringing a result that release 0.3.0 or an earlier one stored into today's layout."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_METRICS = {
    "forecasting": ["crps", "rmse", "mae", "log_score", "coverage_90", "parameter_rmse", "state_rmse"],
    "control": ["tracking_mse", "peak_error", "overshoot", "settling_time", "valve_travel", "saturation"],
    "staffing": ["server_hours", "service_level", "mean_wait", "wait_p90", "worst_hour", "days_met"],
    "detection": ["ticks_lost", "delay", "missed", "false_alarms"],
    "tomography": ["flow_error", "flow_forecast_error"],
}
# A queue's lines: each earlier chart, with its chart and label of today.
_QUEUE_CHARTS = {
    "demand": ("output", "arrivals"),
    "demand forecast": ("note/forecast", "arrivals"),
    "servers": ("extra", "billed"),
}


def upgrade_result(summary: dict[str, Any], tables: "dict[str, pd.DataFrame]") -> None:
    if "shown_metrics" in summary:
        return
    summary["shown_metrics"] = list(dict.fromkeys([summary["rank_by"], *_SHOWN_METRICS[summary["kind"]]]))
    if summary["kind"] != "staffing":
        return
    series = tables["series"]
    staffed = set(series.loc[series["chart"] == "servers", "agent"])
    series.loc[series["chart"] == "demand", "agent"] = next((name for name in summary["agents"] if name in staffed), "")
    for earlier, (chart, label) in _QUEUE_CHARTS.items():
        series.loc[series["chart"] == earlier, ["chart", "label"]] = chart, label

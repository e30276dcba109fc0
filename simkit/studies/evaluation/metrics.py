"""Every metric: what it is called, and which way is better."""

from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    meaning: str
    rooted: bool = False  # its square is what is averaged
    ideal: float | None = None  # closest to this is best; by default, lowest is
    share: bool = False
    relative: bool = True  # whether a ratio of two values means anything


METRICS = {
    "crps": Metric("CRPS", "Continuous ranked probability score: the error of the whole forecast, in its units."),
    "rmse": Metric("RMSE", "Root mean squared error of the forecast's mean.", rooted=True),
    "mae": Metric("MAE", "Mean absolute error of the forecast's mean."),
    "log_score": Metric("log score", "Negative log density of the outcome.", relative=False),
    "coverage_90": Metric("90% coverage", "Share of outcomes inside the 90% interval.", False, 0.9, True, False),
    "parameter_rmse": Metric("parameter error", "Root mean squared error of the estimated weights.", rooted=True),
    "state_rmse": Metric(
        "state error",
        "Root mean squared error of the estimate of a state: in the summary, the first that is not an output.",
        rooted=True,
    ),
    "tracking_mse": Metric("tracking MSE", "Mean squared distance of the true output from its set point."),
    "peak_error": Metric("peak error", "Largest distance of the true output from its set point, in a run."),
    "tracking_mae": Metric("tracking MAE", "Mean distance of the true output from its set point."),
    "overshoot": Metric("overshoot", "Furthest that an output passes a step of its set point, as a share of the step."),
    "settling_time": Metric(
        "settling time",
        (
            "Longest time, in seconds, for an output to stay within 2% of such a step. If a run does not settle "
            "there is no mean, and `unsettled` counts such runs."
        ),
    ),
    "valve_travel": Metric("valve travel", "Total distance that the inputs move in a run."),
    "reversals": Metric("reversals", "How many times in a run an input changes direction."),
    "effort": Metric("effort", "Mean squared change of the applied inputs from tick to tick."),
    "input_power": Metric("input power", "Mean squared distance of the applied inputs from where they began."),
    "saturation": Metric("saturation", "Share of ticks with an input at a limit.", share=True),
    "max_sensitivity": Metric(
        "peak sensitivity", "The most that a loop amplifies a disturbance, on the nominal model."
    ),
    "gain_margin": Metric(
        "gain margin", "The factor on the gain that makes the loop unstable.", ideal=1e6, relative=False
    ),
    "phase_margin": Metric("phase margin", "In degrees.", ideal=1e6, relative=False),
    "delay_margin": Metric(
        "delay margin", "The added dead time, in seconds, that makes the loop unstable.", ideal=1e6, relative=False
    ),
    "mean_wait": Metric("mean wait", "Seconds from arrival until service begins, or the customer gives up."),
    "service_level": Metric("service level", "Share of arrivals served within the target.", False, 1.0, True, False),
    "server_hours": Metric("server-hours", "Billed time of servers, booting and draining included."),
    "wait_p50": Metric("median wait", "In seconds."),
    "wait_p90": Metric("90th percentile wait", "In seconds."),
    "wait_p99": Metric("99th percentile wait", "In seconds."),
    "worst_hour": Metric("worst hour", "Service level of the worst hour of a run.", False, 1.0, True, False),
    "days_met": Metric("days met", "Share of days that meet the service level.", False, 1.0, True, False),
    "blocked": Metric("blocked", "Share of arrivals turned away by a full buffer.", share=True),
    "abandoned": Metric("abandoned", "Share of arrivals who gave up waiting.", share=True),
    "mean_queue": Metric("mean queue", "Customers waiting, averaged over time."),
    "ticks_lost": Metric(
        "ticks lost", "In a run: the delays of the alarms, and 200 ticks for each miss or false alarm."
    ),
    "delay": Metric("delay", "Mean ticks from an event to its alarm, and 200 for a miss."),
    "missed": Metric("missed", "Share of events with no alarm within 200 ticks.", share=True),
    "false_alarms": Metric("false alarms", "In a run: alarms with no event in the 200 ticks before them."),
    "flow_error": Metric("flow error", "Relative L1 error of the estimated flows."),
    "flow_forecast_error": Metric("flow forecast error", "Relative L1 error of the flows forecast for the next tick."),
}


class Cell(NamedTuple):
    """One column of scores. An empty signal or window, or a horizon of 0, means that it has none."""

    metric: str
    signal: str = ""
    horizon: int = 0
    window: str = ""

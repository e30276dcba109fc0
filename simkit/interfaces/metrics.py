"""Every built-in metric: what it is called, which way is better, and how several outputs count together."""

from enum import Enum, auto
from typing import NamedTuple


class Pooling(Enum):
    """How a metric's values on several outputs become one score, in which their units cancel."""

    NONE = auto()  # it is not measured for each output
    MEAN = auto()  # a change of units moves every agent's value alike, or none
    WORST = auto()
    OVER_BEST = auto()  # the mean of each output's value over the best agent's
    OVER_PEAK = auto()  # the mean of each output's value over the typical agent's peak error
    OVER_SQUARED_PEAK = auto()

    @property
    def rescales(self) -> bool:
        return self in (Pooling.OVER_BEST, Pooling.OVER_PEAK, Pooling.OVER_SQUARED_PEAK)


class Metric(NamedTuple):
    label: str
    meaning: str
    rooted: bool = False  # its square is what is averaged
    higher_is_better: bool = False
    ideal: float | None = None  # closest to this is best
    share: bool = False  # it lies between 0 and 1, and is shown in per cent
    relative: bool = True  # a ratio of two values means something, so gains are in per cent
    pooling: Pooling = Pooling.NONE


def _share_to_raise(label: str, meaning: str) -> Metric:
    return Metric(label, meaning, higher_is_better=True, share=True, relative=False)


def _margin(label: str, meaning: str) -> Metric:
    return Metric(label, meaning, higher_is_better=True, relative=False)


METRICS = {
    "crps": Metric(
        "CRPS",
        "Continuous ranked probability score: the error of the whole forecast, in its units.",
        pooling=Pooling.OVER_BEST,
    ),
    "rmse": Metric("RMSE", "Root mean squared error of the forecast's mean.", rooted=True, pooling=Pooling.OVER_BEST),
    "mae": Metric("MAE", "Mean absolute error of the forecast's mean.", pooling=Pooling.OVER_BEST),
    "log_score": Metric("log score", "Negative log density of the outcome.", relative=False, pooling=Pooling.MEAN),
    "coverage_90": Metric(
        "90% coverage",
        "Share of outcomes inside the 90% interval.",
        ideal=0.9,
        share=True,
        relative=False,
        pooling=Pooling.MEAN,
    ),
    "parameter_rmse": Metric("parameter error", "Root mean squared error of the estimated weights.", rooted=True),
    "state_rmse": Metric(
        "state error",
        "Root mean squared error of the estimate of a state: in the summary, the first that is not an output.",
        rooted=True,
    ),
    "tracking_mse": Metric(
        "tracking MSE",
        "Mean squared distance of the true output from its set point.",
        pooling=Pooling.OVER_SQUARED_PEAK,
    ),
    "peak_error": Metric(
        "peak error",
        "Largest distance of the true output from its set point, in a run.",
        pooling=Pooling.OVER_PEAK,
    ),
    "tracking_mae": Metric(
        "tracking MAE",
        "Mean distance of the true output from its set point.",
        pooling=Pooling.OVER_PEAK,
    ),
    "overshoot": Metric(
        "overshoot",
        "Furthest that an output passes a step of its set point, as a share of the step.",
        pooling=Pooling.WORST,
    ),
    "settling_time": Metric(
        "settling time",
        "Longest time, in seconds, for an output to stay within 2% of a step of its set point, or within four standard "
        "deviations of its noise if that is more. A step that is lost in the noise is not timed. If a run does not "
        "settle there is no mean, and `unsettled` counts such runs.",
        pooling=Pooling.WORST,
    ),
    "valve_travel": Metric("valve travel", "Total distance that the inputs move in a run."),
    "reversals": Metric("reversals", "How many times in a run an input changes direction."),
    "effort": Metric("effort", "Mean squared change of the applied inputs from tick to tick."),
    "input_power": Metric("input power", "Mean squared distance of the applied inputs from where they began."),
    "saturation": Metric("saturation", "Share of ticks with an input at a limit.", share=True),
    "max_sensitivity": Metric(
        "peak sensitivity", "The most that a loop amplifies a disturbance, on the nominal model."
    ),
    "gain_margin": _margin("gain margin", "The factor on the gain that makes the loop unstable."),
    "phase_margin": _margin("phase margin", "In degrees."),
    "delay_margin": _margin("delay margin", "The added dead time, in seconds, that makes the loop unstable."),
    "mean_wait": Metric("mean wait", "Seconds from arrival until service begins, or the customer gives up."),
    "service_level": _share_to_raise("service level", "Share of arrivals served within the target."),
    "server_hours": Metric("server-hours", "Billed time of servers, booting and draining included."),
    "wait_p50": Metric("median wait", "In seconds."),
    "wait_p90": Metric("90th percentile wait", "In seconds."),
    "wait_p99": Metric("99th percentile wait", "In seconds."),
    "worst_hour": _share_to_raise("worst hour", "Service level of the worst hour of a run."),
    "days_met": _share_to_raise("days met", "Share of days that meet the service level."),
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

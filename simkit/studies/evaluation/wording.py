"""A summary in words and figures, as the terminal, the report and a notebook all show it."""

import math
from typing import Any

from simkit.core.config.timebase import TimeBase
from simkit.studies.evaluation.metrics import METRICS

_HEADLINES = {
    "forecasting": ("crps", "rmse", "mae", "log_score", "coverage_90", "parameter_rmse", "state_rmse"),
    "control": ("tracking_mse", "peak_error", "overshoot", "settling_time", "valve_travel", "saturation"),
    "staffing": ("server_hours", "service_level", "mean_wait", "wait_p90", "worst_hour", "days_met"),
    "detection": ("ticks_lost", "delay", "missed", "false_alarms"),
    "tomography": ("flow_error", "flow_forecast_error"),
}


def headline_metrics(summary: dict[str, Any]) -> list[str]:
    shown = dict.fromkeys([summary["rank_by"], *_HEADLINES[summary["kind"]]])
    return [metric for metric in shown if any(metric in entry["metrics"] for entry in summary["agents"].values())]


def figure(value: float | None, share: bool = False, digits: int = 4) -> str:
    if value is None:
        return "–"
    if share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}"


def interval(metric: str, score: dict[str, Any] | None) -> str:
    if not score or score["low"] is None:
        return ""
    width, share = score["high"] - score["low"], METRICS[metric].share
    digits = min(max(3, math.ceil(math.log10(abs(score["mean"]) / width + 1)) + 1), 5) if width else 4
    return f"{figure(score['low'], share, digits)} to {figure(score['high'], share, digits)}"


def mean_text(metric: str, score: dict[str, Any] | None) -> str:
    if score and "unsettled" in score:
        return "does not settle" if score["median"] is None else f"unsettled in {score['unsettled']}"
    return figure(score["mean"] if score else None, METRICS[metric].share)


def with_interval(metric: str, score: dict[str, Any] | None) -> str:
    mean, span = mean_text(metric, score), interval(metric, score)
    return f"{mean} ({span})" if span else mean


def listed(names: list[str]) -> str:
    shown = [*names[:4], f"{len(names) - 4} more"] if len(names) > 5 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def unmet(entry: dict[str, Any]) -> bool:
    return not all(requirement["met"] for requirement in entry["requirements"])


def standing(summary: dict[str, Any], name: str) -> str:
    entry = summary["agents"][name]
    if entry["oracle"]:
        return "oracle"
    if entry["failed"]:
        return f"{entry['rank']}, failed {entry['failed']} of {summary['replications']}"
    return f"{entry['rank']}" + (
        ", best" if name in summary["best"] else ", breaks a requirement" if unmet(entry) else ""
    )


def verdict_sentence(summary: dict[str, Any]) -> str:
    best, label = summary["best"], METRICS[summary["rank_by"]].label
    entries = [entry for entry in summary["agents"].values() if not entry["oracle"]]
    among = " among the agents that meet the requirements" * any(map(unmet, entries))
    if not best and all("unsettled" in entry["metrics"].get(summary["rank_by"], ()) for entry in entries):
        return "No agent settles in every run."
    if not best:
        return (
            "Every agent failed." if all(entry["failed"] for entry in entries) else "No agent meets the requirements."
        )
    if len(entries) == 1:
        return f"{best[0]} is the only agent, so nothing is compared."
    if needed := summary.get("needed"):
        more = f"{needed['replications']} replications"
        if "scored_ticks" in needed:
            more = f"{needed['scored_ticks']:,} scored ticks" + f", or {more}," * (summary["data_hash"] is None)
        return f"Too few data to tell {listed(best)} apart; {more} would do. So far {best[0]} leads by {label}{among}."
    if len(best) == 1:
        return f"{best[0]} is best by {label}{among}."
    return f"Cannot tell {listed(best)} apart by {label}{among}; {best[0]} leads."


def action_sentence(summary: dict[str, Any]) -> str:
    """What to do, with the leader's score in the reader's own units."""
    if not summary["best"] or summary.get("needed"):
        return ""
    leader, target = summary["best"][0], summary["targets"][0]
    scores = {key: own["mean"] for key, own in summary["agents"][leader]["metrics"].items() if own["mean"] is not None}
    outcomes = {
        "mae": "its forecasts of {1} are off by {0:.3g} on average",
        "tracking_mae": "it stays {0:.3g} from the set point on average",
        "server_hours": "it takes {0:,.0f} server-hours",
        "delay": "its alarms come {0:.0f} ticks after a change",
    }
    outcome = next((": " + text.format(scores[key], target) for key, text in outcomes.items() if key in scores), "")
    return f"Use {leader}{outcome}."


def failure_sentences(summary: dict[str, Any]) -> list[str]:
    """Who failed or ran away, how often, and when it first happened."""
    sentences, runs = [], summary["replications"]
    for name, entry in summary["agents"].items():
        counts = {"ran away": entry.get("runaways", 0), "failed": entry["failed"] - entry.get("runaways", 0)}
        if entry["failed"]:
            what = " and ".join(f"{verb} in {count}" for verb, count in counts.items() if count)
            flattered = "; its scores are for the rest, and flatter it" * (entry["failed"] < runs)
            sentences.append(f"{name} {what} of {runs} run{'s' * (runs > 1)}{flattered}. {entry['error']}")
    return sentences


def gain_text(gain: dict[str, Any] | None, bounds: bool = True) -> str:
    if not gain or gain["mean"] is None:
        return "–"
    mean, low, high = (figure(gain[key], gain["relative"], 3) for key in ("mean", "low", "high"))
    return f"{mean} ({low} to {high})" if bounds and gain["low"] is not None else mean


def gain_sentence(summary: dict[str, Any]) -> str:
    leader = next(iter(summary["best"]), None)
    gain = leader and summary["agents"][leader]["gain"]
    if not gain or gain["mean"] is None:
        return ""
    span = (
        " (95% interval " + gain_text(gain).partition("(")[2]
        if gain["low"] is not None
        else "; too few data for an interval"
    )
    label = METRICS[summary["rank_by"]].label
    return f"{leader} gains {gain_text(gain, False)} in {label} over {summary['baseline']}{span}."


def structure_sentences(summary: dict[str, Any]) -> list[str]:
    """What each structure gains over the single loop."""
    agents, label = summary["agents"], METRICS[summary["rank_by"]].label
    structures = [name for name, entry in agents.items() if {"loops", "wiring"} & entry.keys() and not entry["failed"]]
    singles = [name for name, entry in agents.items() if entry["type"] == "pid" and "wiring" not in entry]
    if structures and summary["baseline"] not in singles:
        return ["To see what a structure gains over a single loop, add a plain pid, and make it the baseline."]
    gains = {name: gain_text(agents[name]["gain"]) for name in structures}
    return [
        f"Over the single loop, {summary['baseline']}, {name} gains {gain} in {label}." for name, gain in gains.items()
    ]


def findings(summary: dict[str, Any]) -> dict[str, str]:
    """What each agent found, beyond the changes that head the report."""
    told = summary.get("changes", [])
    found = {name: [own for own in entry["findings"] if own not in told] for name, entry in summary["agents"].items()}
    return {name: " ".join(own) for name, own in found.items() if own}


def evidence_sentence(summary: dict[str, Any]) -> str:
    runs, scored = summary["replications"], summary.get("scored", summary["steps"] - summary["warmup"])
    source = f"{runs:,} replications of {scored:,} scored ticks" if runs > 1 else f"one run of {scored:,} scored ticks"
    horizon = summary["horizons"][0]
    ahead = f", forecasting {summary['targets'][0]} {TimeBase.of(summary).duration_text(horizon)} ahead"
    return f"From {source}{ahead * (summary['kind'] == 'forecasting')}."

"""A study's verdict in sentences."""

from simkit.core.config.timebase import TimeBase
from simkit.studies.evaluation.summary import NO_SCORE, Gain, OtherWinner, Shortfall, StudySummary
from simkit.studies.evaluation.wording import (
    breaks_a_requirement,
    figure,
    gain_interval,
    gain_mean,
    is_not_scored,
    listed,
    metric_of,
    ranking_metric,
    ranking_score,
)

MOST_OTHER_WINNERS = 4  # that get a sentence; the summary has all

# The first of these that the winner has is put into words.
_OUTCOMES = {
    "mae": "{leader}'s forecasts of {target} are off by {value:.3g} on average.",
    "tracking_mae": "{leader} stays {value:.3g} from the set point on average.",
    "server_hours": "{leader} takes {figure} server-hours.",
    "ticks_lost": "{leader} loses {value:.0f} ticks in a run.",
}


def verdict_sentence(summary: StudySummary) -> str:
    """Who is best, and by how much over the runner-up; or why nobody can be named."""
    best = summary["best"]
    if not best:
        return _why_none_is_best(summary)
    leader = best[0]
    contenders = [entry for entry in summary["agents"].values() if not entry["oracle"]]
    if len(contenders) == 1:
        return f"{leader} is the only agent, so nothing is compared."

    criterion = _criterion(summary)
    if any(breaks_a_requirement(entry) for entry in contenders):
        criterion += " among the agents that meet the requirements"
    if needed := summary.get("needed"):
        shortfall = f"Too few data to tell {listed(best)} apart; {_enough_data(summary, needed)} would do."
        return f"{shortfall} So far {leader} leads by {criterion}."
    lead = _gain_clause(summary.get("lead"), f"{summary.get('runner_up')}, the runner-up")
    if len(best) > 1:
        tie = f"Cannot tell {listed(best)} apart by {criterion}"
        return f"{tie}: {leader} {lead}, which may be chance." if lead else f"{tie}; {leader} leads."
    return f"{leader} is best by {criterion}: it {lead}." if lead else f"{leader} is best by {criterion}."


def _criterion(summary: StudySummary) -> str:
    """A user's metric comes with its direction, so that a wrong one is seen at once."""
    metric = ranking_metric(summary)
    if metric.label not in summary.get("metric_definitions", {}):
        return metric.label
    return f"{metric.label} ({'higher' if metric.higher_is_better else 'lower'} is better)"


def _why_none_is_best(summary: StudySummary) -> str:
    finished = [entry for entry in summary["agents"].values() if not entry["oracle"] and not entry["failed"]]
    scored = [entry for entry in finished if not is_not_scored(entry)]
    if not finished:
        return "Every agent failed."
    if not scored:
        return f"No agent has a value for {ranking_metric(summary).label}, so none is ranked."
    if all("unsettled" in ranking_score(summary, entry) for entry in scored):
        return "No agent settles in every run."
    return "No agent meets the requirements."


def _enough_data(summary: StudySummary, needed: Shortfall) -> str:
    replications = f"{needed['replications']} replications"
    if "scored_ticks" not in needed:
        return replications
    ticks = f"{needed['scored_ticks']:,} scored ticks"
    is_simulated = summary["data_hash"] is None
    return f"{ticks}, or {replications}," if is_simulated else ticks


def _gain_clause(gain: Gain | None, rival: str) -> str:
    if not gain or gain["mean"] is None:
        return ""
    is_loss = gain["mean"] < 0
    amount = _as_loss(gain) if is_loss else gain
    span = gain_interval(amount)
    uncertainty = f"95% interval {span}" if span else "too few data for an interval"
    if is_loss:
        return f"loses {gain_mean(amount)} to {rival} ({uncertainty})"
    return f"gains {gain_mean(amount)} over {rival} ({uncertainty})"


def _negated(value: float | None) -> float | None:
    return None if value is None else -value


def _as_loss(gain: Gain) -> Gain:
    """Return a negative gain with its sign changed, and the ends of its interval swapped."""
    return Gain(
        mean=_negated(gain["mean"]),
        low=_negated(gain["high"]),
        high=_negated(gain["low"]),
        relative=gain["relative"],
    )


def supporting_sentences(summary: StudySummary) -> list[str]:
    """The winner's score in the reader's own units, its gain over the baseline, and what the verdict rests on."""
    sentences = [_outcome_sentence(summary), _baseline_sentence(summary), _evidence_sentence(summary)]
    return [sentence for sentence in sentences if sentence]


def _outcome_sentence(summary: StudySummary) -> str:
    if len(summary["best"]) != 1 or summary.get("rank_on"):
        return ""
    scores = summary["agents"][summary["best"][0]]["metrics"]
    for metric, sentence in _OUTCOMES.items():
        is_built_in = metric not in summary.get("metric_definitions", {})
        if is_built_in and (value := scores.get(metric, NO_SCORE)["mean"]) is not None:
            return sentence.format(
                leader=summary["best"][0],
                value=value,
                figure=figure(value, digits=3),
                target=summary["targets"][0],
            )
    return ""


def _baseline_sentence(summary: StudySummary) -> str:
    baseline = summary["baseline"]
    if not summary["best"] or baseline is None or baseline == summary.get("runner_up"):
        return ""
    leader = summary["best"][0]
    gain = _gain_clause(summary["agents"][leader]["gain"], f"{baseline}, the baseline")
    if not gain:
        return ""
    if breaks_a_requirement(summary["agents"][baseline]):
        return f"{leader} {gain}, but {baseline} breaks a requirement."
    return f"{leader} {gain}."


def _evidence_sentence(summary: StudySummary) -> str:
    runs = summary["replications"]
    scored = summary.get("scored", summary["steps"] - summary["warmup"])
    source = f"{runs:,} replications" if runs > 1 else "one run"
    evidence = f"From {source} of {scored:,} scored ticks"
    outputs = summary.get("rank_on")
    if summary["kind"] == "forecasting":
        ahead = TimeBase.of(summary).duration_text(summary["horizons"][0])
        if outputs and len(outputs) > 1:
            return f"{evidence}, forecasting {listed(outputs)}, each {ahead} ahead."
        return f"{evidence}, forecasting {(outputs or summary['targets'])[0]} {ahead} ahead."
    return f"{evidence}, controlling {listed(outputs)}." if outputs else f"{evidence}."


def caveat_sentences(summary: StudySummary) -> list[str]:
    """What the headline leaves out: other winners, and agents that failed or were not scored."""
    others = summary.get("other_winners", [])
    sentences = [_other_winner_sentence(summary, other) for other in others[:MOST_OTHER_WINNERS]]
    if len(others) > MOST_OTHER_WINNERS:
        sentences.append(f"The summary lists {len(others) - MOST_OTHER_WINNERS} more parts with another winner.")
    label = metric_of(summary, summary["rank_by"]).label
    for name, entry in summary["agents"].items():
        if is_not_scored(entry):
            sentences.append(f"{name} is not scored, since it has no value for {label}.")
    return sentences + _unmeasured_sentences(summary) + failure_sentences(summary)


def _unmeasured_sentences(summary: StudySummary) -> list[str]:
    """Who fails a requirement only for want of a value."""
    lacking: dict[str, list[str]] = {}
    for name, entry in summary["agents"].items():
        for compliance in entry["requirements"]:
            if not (compliance.get("measured", True) or entry["failed"] or entry["oracle"]):
                lacking.setdefault(compliance["requirement"], []).append(name)
    return [
        f"The requirement {requirement} is not met by {listed(names)}, for want of a value."
        for requirement, names in lacking.items()
    ]


def _other_winner_sentence(summary: StudySummary, other: OtherWinner) -> str:
    if other["signal"]:
        part = f"On {other['signal']} alone"
    elif other["horizon"]:
        part = f"At a horizon of {TimeBase.of(summary).duration_text(other['horizon'])}"
    else:
        part = f"In the window {other['window']}"
    verb = "does" if len(other["best"]) == 1 else "do"
    return f"{part}, {listed(other['best'])} {verb} better than {summary['best'][0]}."


def failure_sentences(summary: StudySummary) -> list[str]:
    """Who failed or ran away, how often, and when it first happened."""
    runs = summary["replications"]
    all_runs = f"{runs} runs" if runs > 1 else "1 run"
    sentences = []
    for name, entry in summary["agents"].items():
        if not entry["failed"]:
            continue
        runaways = entry.get("runaways", 0)
        counts = {"ran away": runaways, "failed": entry["failed"] - runaways}
        what = " and ".join(f"{verb} in {count}" for verb, count in counts.items() if count)
        warning = "; its scores are for the rest, and flatter it" if entry["failed"] < runs else ""
        sentences.append(f"{name} {what} of {all_runs}{warning}. {entry['error']}")
    return sentences


def structure_sentences(summary: StudySummary) -> list[str]:
    """What each structure gains over the single loop."""
    agents = summary["agents"]
    structures = [name for name, entry in agents.items() if {"loops", "wiring"} & entry.keys() and not entry["failed"]]
    single_loops = [name for name, entry in agents.items() if entry["type"] == "pid" and "wiring" not in entry]
    if structures and summary["baseline"] not in single_loops:
        return ["To see what a structure gains over a single loop, add a plain pid, and make it the baseline."]
    gains = {name: _gain_clause(agents[name]["gain"], f"{summary['baseline']}, the single loop") for name in structures}
    return [f"{name} {gain}." for name, gain in gains.items() if gain]


def findings(summary: StudySummary) -> dict[str, str]:
    """What each agent found, beyond the changes that head the report."""
    already_told = summary.get("changes", [])
    found = {}
    for name, entry in summary["agents"].items():
        if sentences := [sentence for sentence in entry["findings"] if sentence not in already_told]:
            found[name] = " ".join(sentences)
            if summary["kind"] == "forecasting" and (scope := first_output_note(summary)):
                found[name] += f" {scope}"
    return found


def first_output_note(summary: StudySummary) -> str:
    """An agent has a model for each output, and only the first is recorded."""
    if summary["kind"] not in ("forecasting", "control") or len(summary["targets"]) < 2:
        return ""
    return f"This is for the first output, {summary['targets'][0]}."

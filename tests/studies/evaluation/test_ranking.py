"""The verdict counts every output, in any units, and says what it leaves out."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import SMALL, loop, score

import simkit
from simkit.studies.evaluation import headline, wording


def two_outputs(unit=1.0):
    """The second output's gain ramps from 1 to 5, and that output is measured in this unit."""
    return {
        "type": "state_space",
        "time": "discrete",
        "A": [[0.8, 0], [0, 0.8]],
        "B": [[1, 0], [0, {"start": 1, "end": 5}]],
        "C": [[1, 0], [0, unit]],
        "process_noise": [[0.01, 0], [0, 0.01]],
        "measurement_noise": [[0.01, 0], [0, 0.01 * unit**2]],
    }


def forecast_study(unit=1.0, **keys):
    agents = {"kalman": "kalman", "auto": "auto"}
    return simkit.run({"steps": 1000, "replications": 4, "environment": two_outputs(unit), "agents": agents, **keys})


@pytest.mark.parametrize("unit", [1e-6, 1.0])
def test_a_small_lead_on_one_output_does_not_outweigh_a_large_loss_on_another(unit):
    summary = forecast_study(unit).summary
    assert summary["best"] == ["auto"]
    assert summary["other_winners"] == [{"signal": "y1", "horizon": 0, "window": "", "best": ["kalman"]}]
    assert headline.caveat_sentences(summary) == ["On y1 alone, kalman does better than auto."]


def test_the_overall_score_is_the_mean_ratio_to_the_best_agent_on_each_output():
    result = forecast_study()
    crps = result.scores.query("metric == 'crps'").pivot(index="agent", columns="signal", values="mean")
    expected = (crps / crps.min()).mean(axis=1)
    overall = {name: entry["overall"]["mean"] for name, entry in result.summary["agents"].items()}
    assert overall == pytest.approx(expected.to_dict())


def test_rank_on_chooses_the_outputs():
    summary = forecast_study(rank_on="y1").summary
    assert summary["best"] == ["kalman"]
    assert headline.verdict_sentence(summary).startswith("kalman is best by CRPS of y1")
    assert summary["other_winners"][0]["signal"] == "y2"


def test_a_requirement_can_name_its_output():
    bound = {"metric": "rmse", "at_most": 1, "signal": "y2"}
    assert forecast_study(rank_on="y1", requirements=bound).summary["best"] == ["auto"]


@pytest.mark.parametrize(
    ("keys", "meeting"),
    [({}, ["auto"]), ({"rank_on": "y2"}, ["auto"]), ({"rank_on": "y1"}, ["kalman", "auto"])],
)
@pytest.mark.parametrize("bound", [{"metric": "rmse", "at_most": 1}, {"metric": "coverage_90", "at_least": 0.7}])
def test_a_requirement_on_forecasts_holds_on_every_output_that_counts(bound, keys, meeting):
    agents = forecast_study(requirements=bound, **keys).summary["agents"]
    assert [name for name, entry in agents.items() if entry["requirements"][0]["met"]] == meeting


def test_an_agent_without_a_value_does_not_meet_a_requirement():
    summary = forecast_study(requirements={"metric": "state_rmse", "at_most": 100}).summary
    assert summary["best"] == ["kalman"]
    expected = "The requirement state error ≤ 100 is not met by auto, for want of a value."
    assert headline.caveat_sentences(summary) == [expected]


@pytest.mark.parametrize(("keys", "output"), [({}, "y2"), ({"rank_on": "y1"}, "y1"), ({"rank_on": "y2"}, "y2")])
def test_the_report_draws_the_output_that_decided_the_ranking(keys, output):
    result = forecast_study(**keys)
    whole, leader, _ = result.plot("forecasts", ax=Figure().subplots(3))
    assert whole.get_title().startswith(output)
    rows = result.forecasts.query(f"agent == '{result.summary['best'][0]}' and signal == '{output}'")
    np.testing.assert_allclose(leader.lines[0].get_ydata(), rows["mean"].tail(150), rtol=1e-6)


def test_a_controller_that_is_given_its_model_is_not_said_to_have_probed():
    plant = {"type": "transfer_function", "denominator": [10, 1], "measurement_sd": 0.01}
    result = loop(plant, {"type": "predictive", "estimator": "kalman"}, 300, setpoint=1)
    assert result.summary["agents"]["c"]["findings"] == []
    with pytest.raises(simkit.InputError, match="nothing to show"):
        result.plot("phases")


def test_zero_is_shown_without_a_sign():
    assert wording.figure(-0.0) == "0.000"


def test_the_table_says_which_output_a_score_is_for():
    result = forecast_study(rank_on="y2")
    rmse = result.scores.query("metric == 'rmse' and signal == 'y1'").set_index("agent")["mean"]
    assert result.table()["rmse y1"].to_dict() == rmse.to_dict()
    assert "rmse" not in result.table()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rank_on": ["y3"]}, "rank_on.*no scored output"),
        ({"rank_on": ["y1"], "rank_by": "parameter_rmse"}, "rank_on.*has no effect"),
        ({"requirements": {"metric": "rmse", "at_most": 1, "signal": "y3"}}, "signal.*no rmse of its own"),
    ],
)
def test_an_output_that_cannot_count_is_refused(keys, message):
    with pytest.raises(simkit.InputError, match=message):
        forecast_study(**keys)


def two_loops(unit, coupling=0.0):
    def lag(gain):
        return {"numerator": [gain], "denominator": [10, 1]}

    paths = {"a": {"u": lag(1)}, "b": {"u": lag(coupling * unit), "v": lag(unit)}}
    return {"type": "transfer_matrix", "paths": paths}


def two_pis(first_gain, second_gain, unit):
    return {"type": "pid", "gain": [first_gain, second_gain / unit], "integral_time": 10}


def test_a_closed_loop_is_ranked_alike_in_any_units():
    overall = []
    for unit in (1e-6, 1.0, 1e6):
        scenario = {
            "steps": 200,
            "replications": 3,
            "environment": two_loops(unit),
            "setpoint": [1, unit],
            "agents": {"lopsided": two_pis(2.2, 0.1, unit), "even": two_pis(2, 2, unit)},
        }
        summary = simkit.run(scenario).summary
        assert summary["best"] == ["even"]
        overall.append(summary["agents"]["lopsided"]["overall"]["mean"])
    assert overall == pytest.approx([overall[0]] * 3)


def test_doing_nothing_does_not_win_by_leaving_an_output_undisturbed():
    scenario = {
        "steps": 200,
        "replications": 3,
        "environment": two_loops(1.0, coupling=0.5),
        "setpoint": [1, 0],
        "agents": {"idle": two_pis(1e-6, 1e-6, 1.0), "slow": two_pis(0.1, 0.1, 1.0), "firm": two_pis(2, 2, 1.0)},
    }
    assert list(simkit.run(scenario).summary["agents"]) == ["firm", "slow", "idle"]


def test_another_winner_at_a_horizon_or_in_a_window_is_named():
    class Mean:
        def observe(self, values):
            pass

        def forecast(self, horizon):
            return 0.0

    plant = {"type": "arx", "parameters": {"y_lag1": {"start": 0.9, "jumps": {900: 0}}}}
    scenario = {
        "steps": 1000,
        "replications": 6,
        "horizons": [1, 30],
        "windows": {"late": [920, 1000]},
        "environment": plant,
        "agents": {"last": "persistence", "mean": Mean},
    }
    assert headline.caveat_sentences(simkit.run(scenario).summary) == [
        "At a horizon of 30 ticks, mean does better than last.",
        "In the window late, mean does better than last.",
    ]


def test_an_agent_without_the_ranking_metric_is_listed_as_not_scored():
    agents = {"last": "persistence", "rls": "exponential_forgetting", "partial": "partial_forgetting"}
    result = simkit.run({**SMALL, "rank_by": "parameter_rmse", "agents": agents})
    entry = result.summary["agents"]["last"]
    assert entry["rank"] is None
    assert entry["scored"] is False
    assert result.summary["baseline"] != "last"
    assert "last is not scored, since it has no value for parameter error." in result._repr_html_()


def test_the_headline_gives_the_gain_over_the_runner_up_and_not_over_the_baseline():
    agents = {"last": "persistence", "rls": "exponential_forgetting", "partial": "partial_forgetting"}
    result = simkit.run({**SMALL, "steps": 1500, "agents": agents})
    gain = 1 - score(result, "partial", "crps") / score(result, "rls", "crps")
    assert f"partial is best by CRPS: it gains {gain:.1%} over rls, the runner-up" in repr(result)


def test_a_tie_recommends_nobody(tmp_path):
    twins = dict.fromkeys(["red", "green", "blue"], "exponential_forgetting")
    simkit.run({**SMALL, "agents": twins}, tmp_path / "tie")
    page = (tmp_path / "tie" / "report.html").read_text(encoding="utf-8")
    assert "Cannot tell red, green and blue apart" in page
    assert "is best" not in page
    assert "Use " not in page


def settling_study(noise_sd, step=1.0):
    plant = {
        "type": "state_space",
        "time": "discrete",
        "A": 0.9,
        "B": 0.1,
        "C": 1,
        "process_noise": noise_sd**2,
        "measurement_noise": 1e-8,
    }
    agents = {"slow": {"type": "pid", "gain": 0.3, "integral_time": 10}, "offset": {"type": "pid", "gain": 0.3}}
    setpoint = {"jumps": {100: step}}
    return simkit.run({"steps": 800, "replications": 8, "environment": plant, "setpoint": setpoint, "agents": agents})


def test_the_settling_band_allows_for_noise_and_for_nothing_else():
    result = settling_study(noise_sd=0.01)
    # The loop's time constant is 33 ticks. The mean enters a band of 9% after 80, and one of 2% after 130.
    assert 80 < score(result, "slow", "settling_time") < 200
    assert result.summary["agents"]["offset"]["metrics"]["settling_time"]["unsettled"] == 8


def test_a_step_that_is_lost_in_the_noise_is_not_timed():
    result = settling_study(noise_sd=0.01, step=0.05)
    assert np.isnan(result.runs["settling_time"]).all()


def test_the_winners_score_is_given_under_its_name():
    """The sentence before it may be about another agent."""
    summary = simkit.run(SMALL).summary
    assert headline.supporting_sentences(summary)[0].startswith(f"{summary['best'][0]}'s forecasts")


def test_a_winner_that_is_behind_a_baseline_which_breaks_a_requirement_is_said_to_lose():
    bound = {"metric": "rmse", "at_most": 1, "signal": "y2"}
    summary = forecast_study(rank_on="y1", requirements=bound, baseline="kalman").summary
    gain = summary["agents"]["auto"]["gain"]
    loss = f"{-gain['mean']:.1%} to kalman, the baseline (95% interval {-gain['high']:.1%} to {-gain['low']:.1%})"
    assert gain["mean"] < 0
    assert f"auto loses {loss}, but kalman breaks a requirement." in headline.supporting_sentences(summary)


def test_findings_and_estimates_name_the_output_that_they_are_for():
    result = forecast_study()
    note = "This is for the first output, y1."
    assert headline.findings(result.summary)["auto"].endswith(note)
    captions = {picture.name: picture.caption for picture in result.page().pictures}
    assert captions["estimates"].endswith(note)
    assert not headline.first_output_note(simkit.run(SMALL).summary)

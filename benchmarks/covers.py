"""The adaptive covers and the forgetting estimators, on state-space plants that change and on real logs."""

import numpy as np
import padasip
from changing_plants import KINDS, TICKS, WARMUP, draw, drifting_loop
from logs import LOGS
from timing import fastest, row

import simkit
from simkit.core.simulation.loop import EMPTY
from simkit.interfaces.forecast import means, quantiles

FIRST_SEED = 1000
PLANTS = 50  # of each kind
COVER = {"type": "q_cover", "q": 4}
LEARNER = {"type": "mean_learner"}
FAMILIES = {
    "Discrete": {},
    "Continuous": {"continuous": True},
    "Two outputs": {"outputs": 2},
    "10% lost": {"loss": 0.1},
}


def scored(settings, run, horizons=(1,)):
    """For each horizon, the mean squared error over the limit's and the coverage of the 90% intervals."""
    targets = [f"y{k + 1}" for k in range(run.outputs.shape[1])]
    inputs = [f"u{k + 1}" for k in range(run.inputs.shape[1])]
    agent = simkit.make_agent(settings, targets, inputs, plant=run.nominal)
    known = np.full((TICKS + max(horizons) + 1, len(targets) + len(inputs)), np.nan)
    known[:TICKS, len(targets) :] = run.inputs
    chunk = EMPTY._replace(values=np.hstack([run.received, run.inputs]), known=known)
    forecasts, _ = agent.advance(chunk, np.array(horizons), np.zeros(0, np.int64))
    issued, _ = forecasts[0]
    actual = run.outputs[WARMUP:, 0]
    mean = means(issued)
    low = quantiles(issued, 0.05)
    high = quantiles(issued, 0.95)
    scores = []
    for column, horizon in enumerate(horizons):
        origins = slice(WARMUP - horizon, -horizon)
        least = np.mean((actual - run.limit[horizon][WARMUP:]) ** 2)
        covered = (low[origins, column] <= actual) & (actual <= high[origins, column])
        scores.append((np.mean((actual - mean[origins, column]) ** 2) / least, covered.mean()))
    return np.array(scores)


def geometric_mean(ratios):
    return f"{np.exp(np.mean(np.log(ratios))):.3f}"


def table():
    agents = ("kalman", "exponential_forgetting", COVER, LEARNER)
    for family, options in FAMILIES.items():
        for kind, label in KINDS.items():
            runs = (draw(FIRST_SEED + seed, kind, horizons=(1,), **options) for seed in range(PLANTS))
            ratios, coverage = np.array([[scored(settings, run)[0] for settings in agents] for run in runs]).T
            yield family, label, *map(geometric_mean, ratios), f"{ratios[-1].max():.2f}", f"{coverage[-1].mean():.1%}"


def further_ahead():
    """Five ticks ahead, and on the first ten plants 200 ticks ahead."""
    for kind, label in KINDS.items():
        runs = [draw(FIRST_SEED + seed, kind, horizons=(5,)) for seed in range(PLANTS)]
        ratios, coverage = np.array(
            [[scored(settings, run, (5,))[0] for settings in ("auto", LEARNER)] for run in runs]
        ).T
        far = [scored(LEARNER, draw(FIRST_SEED + seed, kind, horizons=(200,)), (200,))[0, 1] for seed in range(10)]
        yield label, *map(geometric_mean, ratios), f"{coverage[-1].mean():.1%}", f"{np.mean(far):.1%}"


def tracking_error(scenario, controller):
    """Infinite if the loop was lost, or had to be handed to the self-tuner."""
    entry = simkit.run(scenario | {"agents": {"loop": controller}}, workers=1).summary["agents"]["loop"]
    is_lost = entry["failed"] or any("self-tuner" in finding for finding in entry["findings"])
    return np.inf if is_lost else entry["metrics"]["tracking_mse"]["mean"]


def closed_loops():
    """Over the error of the same law on the true model. Drifting gains only rescale that law's inputs, so its error is
    the one that it has on the plant without the drift."""
    loops = [drifting_loop(FIRST_SEED + seed) for seed in range(PLANTS)]
    for law in ("predictive", "lqg"):
        best = [tracking_error(steady, {"type": law, "estimator": "kalman"}) for _, steady in loops]
        for estimator in ({"type": "kalman"}, COVER, LEARNER):
            errors = [tracking_error(drifting, {"type": law, "estimator": estimator}) for drifting, _ in loops]
            ratios = np.divide(errors, best)
            held = ratios[np.isfinite(ratios) & (ratios > 0)]
            lost = f"{np.isinf(errors).sum()} of {PLANTS}"
            yield f"`{law}` on `{estimator['type']}`", lost, geometric_mean(held), f"{held.max():.2f}"


def real_logs(folder):
    """The root mean square error one step ahead, on the logs of plants."""
    ratios = []
    for name, (file, target, inputs, _) in LOGS.items():
        if not inputs:
            continue
        environment = {"type": "log", "file": folder / file, "target": target, "inputs": inputs}
        agents = {"auto": "auto", "learner": LEARNER}
        result = simkit.run({"environment": environment, "agents": agents})
        scores = result.scores.set_index(["agent", "metric"])["mean"]
        far = simkit.run({"environment": environment, "horizons": [200], "agents": {"learner": LEARNER}})
        far_coverage = far.summary["agents"]["learner"]["metrics"]["coverage_90"]["mean"]
        ratios.append(scores["learner", "rmse"] / scores["auto", "rmse"])
        yield name, f"{ratios[-1]:.3f}", f"{scores['learner', 'coverage_90']:.1%}", f"{far_coverage:.1%}"
    yield "**geometric mean**", f"**{geometric_mean(ratios)}**", "", ""


def cost():
    """A whole run, with its simulation and scores, on a plant of eight states and two inputs."""
    runs = (draw(seed, "nothing") for seed in range(100))
    plant = next(run.nominal for run in runs if np.shape(run.nominal["B"]) == (8, 2))
    rows = np.random.default_rng(0).normal(size=(TICKS, 8))
    steps = 20 * TICKS

    def bare_updates():
        peer = padasip.filters.FilterRLS(8, mu=0.98, w="zeros")
        for regressors in rows:
            peer.adapt(1.0, regressors)

    for settings in ({"type": "exponential_forgetting"}, COVER, LEARNER):
        scenario = {"steps": steps, "replications": 1, "environment": plant, "agents": {"agent": settings}}
        whole, peer = fastest(lambda scenario=scenario: simkit.run(scenario, workers=1), bare_updates)
        yield row(f"`{settings['type']}`, per step", "padasip's update alone", whole / steps, peer / TICKS)

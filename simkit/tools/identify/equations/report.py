"""The report of equations that were fitted to a log."""

from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import Look, draw_thinned, legend, panels, short
from simkit.reports.time_axis import label_time
from simkit.studies.evaluation import wording
from simkit.studies.evaluation.summary import Estimated
from simkit.tools.identify.equations.fitted import FITTED_SHARE, FittedEquations
from simkit.tools.identify.equations.summary import EquationsSummary, ParameterSummary

MOST_SIGNALS = 3
_LOOKS: dict[str, Look] = {
    "log": {"color": FAINT, "linewidth": 0.8},
    "equations": {"color": COLOURS[0]},
    "black box": {"color": COLOURS[1]},
    "log less model": {"color": COLOURS[0], "linewidth": 0.7},
}


def _lines(
    summary: EquationsSummary, fitted: FittedEquations, lines: dict[str, Floats], inputs: bool = False
) -> list[Axes]:
    outputs = fitted.context.targets[:MOST_SIGNALS]
    names = fitted.context.inputs[:MOST_SIGNALS] if inputs else ()
    grid = panels(len(outputs + names), height=1.9, sharex=True)
    for k, (axes, name) in enumerate(zip(grid, outputs)):
        for label, values in lines.items():
            draw_thinned(axes, values[:, k], **_LOOKS[label])
        axes.set_title(f"output {short(name)}")
    for axes, name in zip(grid[len(outputs) :], names):
        draw_thinned(axes, fitted.columns.inputs[name], **_LOOKS["log"])
        axes.set_title(f"input {short(name)}")
    label_time(grid[-1], TimeBase.of(summary))
    legend(grid[0], [(label, _LOOKS[label]) for label in lines])
    return grid


def _parameter_row(name: str, guess: float, entry: ParameterSummary) -> list[str]:
    if not entry["determined"]:
        return [name, wording.figure(guess), "not determined", ", ".join(entry["together_with"])]
    estimate = Estimated(mean=entry["mean"], low=entry["low"], high=entry["high"])
    return [name, wording.figure(guess), wording.with_interval(estimate), ""]


def equations_page(summary: EquationsSummary, fitted: FittedEquations) -> Page:
    """Return the content of report.html."""
    readings = fitted.found.problem.data.outputs
    run = "run in joined segments" if fitted.found.problem.joined.any() else "run freely"
    pictures = [
        Picture(
            "free_run",
            "The log",
            f"The equations are {run} on the inputs, from each recording's fitted first state.",
            lambda: _lines(summary, fitted, {"log": readings, "equations": fitted.run}, inputs=True),
        ),
        Picture(
            "unseen",
            "Beside the black box",
            f"Both were fitted on the first {FITTED_SHARE:.0%} of each recording, and are shown on the rest.",
            lambda: _lines(summary, fitted, {"log": readings, **fitted.held_out}) if fitted.held_out else [],
        ),
        Picture(
            "residuals",
            "What is left over",
            "Noise is expected. A shape that follows the inputs is physics that the equations lack.",
            lambda: _lines(summary, fitted, {"log less model": readings - fitted.run}),
        ),
    ]
    guesses = fitted.unknowns.guesses.tolist()
    rows = [_parameter_row(name, guess, entry) for (name, entry), guess in zip(summary["parameters"].items(), guesses)]
    firsts = [[f"{k}", *map(wording.figure, state.values())] for k, state in enumerate(summary["first_states"], 1)]
    caption = "With 95% intervals. The file equations.yaml has the equations with these values."
    return Page(
        pictures,
        [Listing("Parameters", ["parameter", "guess", "fitted", "confounded with"], rows, caption)],
        [Listing("First states", ["recording", *summary["first_states"][0]], firsts)],
    )

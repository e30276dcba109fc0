"""The report of an identification."""

import math

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.methods.process import Process
from simkit.reports.canvas import COLOURS, FAINT, INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import Look, draw_thinned, legend, panels, short
from simkit.reports.time_axis import label_time, time_unit
from simkit.studies.evaluation import wording
from simkit.studies.evaluation.summary import Estimated
from simkit.tools.identify.grading import POOR, Interval
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import PlantModel
from simkit.tools.identify.settings_report import closed_loop_responses, settings_listings
from simkit.tools.identify.summary import (
    FIGURE_KEYS,
    DeterminedPath,
    FigureKey,
    IdentifySummary,
    ModelSummary,
    determined_paths,
)
from simkit.tools.loops.samples import runs_of
from simkit.tools.loops.stretches import Kind

MOST_SIGNALS = 3
MOST_PATHS = 6
MOST_SHADED = 300
MOST_ZOOMS = 2  # windows that are shown close up
ZOOM_BELOW = 0.25  # of the log: a longer window can be seen well enough in the whole
STEP_POINTS = 200
LOOKS: dict[str, Look] = {
    "log": {"color": FAINT, "linewidth": 0.8},
    "set point": {"color": INK, "linewidth": 0.8, "linestyle": "--"},
    "model": {"color": COLOURS[0]},
    "real samples": {"color": INK, "marker": ".", "markersize": 3, "linestyle": ""},
}
SHADES = {Kind.MANUAL: COLOURS[2], Kind.SATURATED: COLOURS[4], Kind.FROZEN: COLOURS[3], Kind.SHUTDOWN: COLOURS[1]}


class _Figures:
    """The figures of one identification. Each method returns its panels, or none if it has nothing to show."""

    def __init__(self, summary: IdentifySummary, identified: IdentifiedLog) -> None:
        self.summary = summary
        self.identified = identified
        self.log = identified.log
        self.time = TimeBase.of(summary)
        judged = {name: identified.estimated[name].judged_run for name in identified.model.determined()}
        self.runs = {name: run for name, run in list(judged.items())[:MOST_SIGNALS] if run}

    def _output_lines(self, name: str) -> dict[str, Floats]:
        signal = self.log.outputs[name].signal
        lines = {"log": np.where(self.log.present, signal.filled, np.nan)}
        if (setpoint := self.log.main_loop(name).setpoint) is not None:
            lines["set point"] = setpoint
        if name in self.runs:
            lines["model"] = self.runs[name].values
        if name in self.summary["real_samples"]:
            lines["real samples"] = np.where(signal.samples.real, signal.filled, np.nan)
        return lines

    def _shade(self, axes: Axes, name: str) -> dict[str, Look]:
        """Shade the stretches that are not in automatic, and return their entries in the legend."""
        loop = self.log.main_loop(name)
        entries: dict[str, Look] = {}
        for kind, colour in SHADES.items():
            runs = runs_of((loop.kinds == kind) & self.log.present)[:MOST_SHADED]
            if runs and (loop.closed or kind != Kind.MANUAL):
                bars = [(run.start, run.stop - run.start) for run in runs]
                place = axes.get_xaxis_transform()
                axes.broken_barh(bars, (0, 1), transform=place, color=colour, alpha=0.15, linewidth=0)
                entries[kind.name.lower()] = {"color": colour, "alpha": 0.3, "linewidth": 8}
        return entries

    def whole_log(self) -> list[Axes]:
        outputs = list(self.log.outputs)[:MOST_SIGNALS]
        inputs = list(self.log.inputs)[:MOST_SIGNALS]
        count = len(outputs) + len(inputs)
        grid = panels(count, height=2.0 if count < 4 else 1.6, sharex=True)
        entries = {}
        for axes, name in zip(grid, outputs):
            for label, line in self._output_lines(name).items():
                draw_thinned(axes, line, **LOOKS[label])
                entries[label] = LOOKS[label]
            entries |= self._shade(axes, name)
            axes.set_title(f"output {short(name)}")
        for axes, name in zip(grid[len(outputs) :], inputs):
            draw_thinned(axes, np.where(self.log.present, self.log.inputs[name].filled, np.nan), **LOOKS["log"])
            axes.set_title(f"input {short(name)}")
        label_time(grid[-1], self.time)
        legend(grid[0], list(entries.items()))
        return grid

    def best_windows(self) -> list[Axes]:
        """Draw the first modelled output and its input close up, in the windows that hold most evidence."""
        if not self.runs:
            return []
        output, run = next(iter(self.runs.items()))
        windows = [span for span in run.windows[:MOST_ZOOMS] if span.stop - span.start < ZOOM_BELOW * run.values.size]
        if not windows:
            return []
        name = self.log.in_service.get(output) or next(iter(self.identified.model.determined()[output]))
        lines = self._output_lines(output)
        grid = panels(2, len(windows), 1.9)
        for above, below, window in zip(grid, grid[len(windows) :], sorted(windows, key=lambda span: span.start)):
            ticks = np.arange(window.start, window.stop)
            for label, line in lines.items():
                above.plot(ticks, line[window], **LOOKS[label])
            below.plot(ticks, self.log.inputs[name].filled[window], **LOOKS["log"])
            above.set_title(f"output {short(output)}")
            below.set_title(f"input {short(name)}")
            label_time(above, self.time, titled=False)
            label_time(below, self.time)
        legend(grid[0], [(label, LOOKS[label]) for label in lines])
        return grid

    def gain_by_window(self) -> list[Axes]:
        entries = list(determined_paths(self.summary))[:MOST_PATHS]
        grid = _in_pairs(len(entries))
        for axes, (output, name, path) in zip(grid, entries):
            middles = [(window["start"] + window["stop"]) / 2 for window in path["windows"]]
            axes.axhspan(path["gain"]["low"], path["gain"]["high"], color=COLOURS[0], alpha=0.2, linewidth=0)
            _error_bars(axes, middles, [window["gain"] for window in path["windows"]], linestyle="")
            axes.set(title=_title(name, output), xlim=(0, self.log.present.size))
            label_time(axes, self.time)
        return grid

    def gain_by_input(self) -> list[Axes]:
        curved = [
            (output, name, path) for output, name, path in determined_paths(self.summary) if "gain_by_input" in path
        ]
        entries = curved[:MOST_PATHS]
        grid = _in_pairs(len(entries))
        for axes, (output, name, path) in zip(grid, entries):
            points = path["gain_by_input"]
            _error_bars(axes, [point["input"] for point in points], [point["gain"] for point in points], linestyle="-")
            axes.set(title=f"gain on {short(output)}", xlabel=short(name))
        return grid

    def step_responses(self) -> list[Axes]:
        model = self.identified.model
        paths = _paths_with_draws(model)
        grid = _in_pairs(len(paths))
        step = np.minimum(np.arange(STEP_POINTS + 1), 1.0)
        for axes, (title, processes) in zip(grid, paths):
            dt = 5 * (processes[0].response_time + model.dt) / STEP_POINTS
            linear = [Process(process.sections, max(process.dead_time, 0)) for process in processes]
            _with_band(axes, dt * np.arange(STEP_POINTS), np.array([process.run(step, dt)[1:] for process in linear]))
            axes.set(title=title, xlabel=f"time ({time_unit(self.summary)})")
        return grid

    def bode_plots(self) -> list[Axes]:
        dt = self.identified.model.dt
        paths = _paths_with_draws(self.identified.model)[:2]
        grid = _in_pairs(2 * len(paths))
        xlabel = f"frequency (rad/{time_unit(self.summary)})"
        for gain_axes, phase_axes, (title, processes) in zip(grid[::2], grid[1::2], paths):
            best = processes[0]
            response_ticks = best.response_time / dt + 1
            highest = min(math.pi, 100 / response_ticks, 6 * dt / max(best.dead_time, 1e-12))
            if "period" in best.figures:
                highest = min(math.pi, max(highest, 3 * math.tau * dt / best.figures["period"]))
            frequencies = np.geomspace(0.03 / response_ticks, highest, 300)
            responses = np.array([process.frequency_response(frequencies, dt) for process in processes])
            responses *= np.sign(best.figures["gain"])
            _with_band(gain_axes, frequencies / dt, np.abs(responses))
            _with_band(phase_axes, frequencies / dt, np.degrees(np.unwrap(np.angle(responses))))
            gain_axes.set(title=f"{title}: gain", xlabel=xlabel, xscale="log", yscale="log")
            phase_axes.set(title=f"{title}: phase (°)", xlabel=xlabel, xscale="log")
            for axis in (gain_axes.xaxis, gain_axes.yaxis, phase_axes.xaxis):
                logarithmic(axis)
        return grid

    def residuals(self) -> list[Axes]:
        grid = panels(len(self.runs), height=1.7, top=0.3, sharex=True) if self.runs else []
        for axes, (name, run) in zip(grid, self.runs.items()):
            signal = self.log.outputs[name].signal
            errors = np.where(self.identified.estimated[name].used, signal.filled - run.values, np.nan)
            marker = "." if signal.samples.real.mean() < 0.5 else ""
            draw_thinned(axes, errors, color=COLOURS[0], linewidth=0.7, marker=marker)
            axes.set_title(f"{short(name)}: log less model")
            label_time(axes, self.time, titled=axes is grid[-1])
        return grid


def _title(name: str, output: str) -> str:
    return f"{short(name, 14)} → {short(output, 14)}"


def _paths_with_draws(model: PlantModel) -> list[tuple[str, list[Process]]]:
    """Return each path's title, and its best fit followed by its draws."""
    found = []
    for output, paths in model.determined().items():
        for name, path in paths.items():
            found.append((_title(name, output), [path, *(drawn[name] for drawn in model.outputs[output].draws)]))
    return found[:MOST_PATHS]


def _with_band(axes: Axes, x: Floats, lines: Floats) -> None:
    """Draw the first line, within the central 95% of them all."""
    low, high = np.quantile(lines, [0.025, 0.975], axis=0)
    axes.fill_between(x, low, high, color=COLOURS[0], alpha=0.25, linewidth=0)
    axes.plot(x, lines[0], color=COLOURS[0])


def _error_bars(axes: Axes, x: list[float], intervals: list[Interval], linestyle: str) -> None:
    mean = np.array([interval["mean"] for interval in intervals])
    low = np.array([interval["low"] for interval in intervals])
    high = np.array([interval["high"] for interval in intervals])
    axes.errorbar(x, mean, [mean - low, high - mean], color=COLOURS[0], marker="o", markersize=3, linestyle=linestyle)


def _in_pairs(count: int) -> list[Axes]:
    """Return so many panels, two to a row."""
    grid = panels(math.ceil(count / 2), min(count, 2), 2.1, top=0.3) if count else []
    for axes in grid[count:]:
        axes.remove()
    return grid[:count]


def _figure_text(path: DeterminedPath, key: FigureKey) -> str:
    return wording.with_interval(Estimated(**path[key]) if key in path else None)


def _paths_listing(summary: IdentifySummary) -> Listing:
    told = {f"{name} → {output}": path for output, name, path in determined_paths(summary)}
    keys = [key for key in FIGURE_KEYS if any(key in path for path in told.values())]
    rows = [[title, path["grade"], *(_figure_text(path, key) for key in keys)] for title, path in told.items()]
    caption = f"With 95% intervals. The unit of time is the {time_unit(summary, spelt=True)}."
    return Listing("Paths", ["path", "grade", *(key.replace("_", " ") for key in keys)], rows, caption)


def _structures_listing(output: str, model: ModelSummary) -> Listing:
    rows = [
        [f"{structure} (chosen)" if structure == model["structure"] else structure, f"{error:.1%}"]
        for structure, error in model["held_out_errors"].items()
    ]
    caption = (
        "Those that the log does not rule out. The error is on rows that were not fitted, with the noise made white, "
        f"over the output's deviation. What is left is noise of {model['noise_sd']:.3g}, and a drift of "
        f"{model['drift_sd']:.2g} in a tick."
    )
    return Listing(f"Models of {output}", ["dead time and", "error"], rows, caption)


def identification_page(summary: IdentifySummary, identified: IdentifiedLog) -> Page:
    """Return the content of report.html."""
    figures = _Figures(summary, identified)
    pictures = [
        Picture(
            "free_run",
            "The log",
            "Any model is drawn where the inputs move it. It runs on the inputs alone, from its own level in each "
            "window. Shaded stretches are left out, but for manual ones.",
            figures.whole_log,
        ),
        Picture("evidence", "The evidence, close up", "The windows that tell most.", figures.best_windows),
        Picture(
            "windows",
            "The gain in each window",
            "With 95% intervals, at the fitted lags. The band is the pooled estimate, which allows for other lags too.",
            figures.gain_by_window,
        ),
        Picture(
            "responses",
            "Running and proposed settings",
            "On the linear model: a step of 1 in the set point, and then one in a load at the input.",
            lambda: closed_loop_responses(summary, identified.loops),
        ),
        Picture("gains", "Gain by operating point", "With 95% intervals.", figures.gain_by_input),
        Picture("steps", "Step responses", "To a rise of 1, with 95% bands.", figures.step_responses),
        Picture(
            "bode",
            "Bode plots",
            "With 95% bands. A path whose gain is negative is drawn with its sign turned.",
            figures.bode_plots,
        ),
        Picture(
            "residuals",
            "What is left over",
            "Noise and slow drift are expected. A shape that repeats at each move of an input is not.",
            figures.residuals,
        ),
    ]
    listings = [_paths_listing(summary)]
    listings += [
        _structures_listing(name, model) for name, model in summary["models"].items() if model["grade"] != POOR
    ]
    return Page(pictures, settings_listings(summary), [listing for listing in listings if listing.rows])

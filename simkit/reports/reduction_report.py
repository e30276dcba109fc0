"""The report of a model reduction."""

import numpy as np
from matplotlib.axes import Axes
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.gramians import gramian_factor
from simkit.methods.linear import LinearModel, markov_parameters
from simkit.reports.canvas import COLOURS, FAINT, INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import Look, legend, panels
from simkit.reports.summaries import H2ErrorsAtOrder, ReductionSummary
from simkit.studies.evaluation.wording import figure

CONTINUOUS_POINTS = 500  # at which a continuous response is drawn
LEAST_DRAWN_ERROR = 1e-8  # a smaller one is rounding

_LOOKS: dict[str, Look] = {
    "full model": {"color": FAINT, "linewidth": 4.0, "alpha": 0.45},  # wide, to show beneath a close match
    "q-COVER": {"color": COLOURS[0], "linewidth": 1.2},
    "balanced truncation": {"color": COLOURS[1], "linewidth": 1.2, "linestyle": "--"},
}


def _frequency_response(system: LinearModel, points: np.ndarray) -> np.ndarray:
    """Return C (zI − A)⁻¹ B + D at each point z. In Schur form, each point takes one triangular solve."""
    triangle, basis = linalg.rsf2csf(*linalg.schur(system.A))
    B = basis.conj().T @ system.B
    C = system.C @ basis
    poles = np.diag(triangle).copy()
    shifted = -triangle
    responses = []
    for point in points:
        np.fill_diagonal(shifted, point - poles)
        responses.append(C @ linalg.solve_triangular(shifted, B, check_finite=False) + system.D)
    return np.array(responses)


def _frequencies(model: LinearModel, dt: float) -> Floats:
    """Return frequencies, in rad/s, from a decade below the slowest pole to the fastest that matters."""
    poles = np.linalg.eigvals(model.A).astype(complex)
    if dt:
        corners = np.abs(np.log(poles[np.abs(poles) > 1e-6]) / dt)
        slowest = corners.min(initial=0.1 / dt)
        highest = 0.999 * np.pi / dt  # just below the Nyquist frequency
    else:
        slowest = np.abs(poles).min()
        highest = np.abs(poles).max() * 10
    return np.geomspace(slowest / 10, highest, 400)


def _strongest_channel(responses: np.ndarray) -> tuple[int, int]:
    """Return the output and the input of the largest entry in a sequence of matrices."""
    peaks = np.abs(responses).max(axis=0)
    output, source = np.unravel_index(peaks.argmax(), peaks.shape)
    return int(output), int(source)


def _bode(models: list[LinearModel], dt: float) -> list[Axes]:
    frequencies = _frequencies(models[0], dt)
    points = np.exp(1j * frequencies * dt) if dt else 1j * frequencies
    responses = [_frequency_response(model, points) for model in models]
    output, source = _strongest_channel(responses[0])

    gain_axes, phase_axes = panels(2, height=2.0, sharex=True)
    for response, look in zip(responses, _LOOKS.values()):
        channel = response[:, output, source]
        gain_axes.semilogx(frequencies, 20 * np.log10(np.maximum(np.abs(channel), TINY)), **look)
        phase_axes.semilogx(frequencies, np.angle(channel, deg=True), **look)
    gain_axes.set(title=f"from input {source + 1} to output {output + 1}", ylabel="gain (dB)")
    phase_axes.set(xlabel="frequency (rad/s)", ylabel="phase (°)", yticks=[-180, -90, 0, 90, 180], ylim=(-210, 210))
    logarithmic(phase_axes.xaxis)
    legend(gain_axes, list(_LOOKS.items()))
    return [gain_axes, phase_axes]


def _covariance_model(model: LinearModel, dt: float, shaping: Floats) -> LinearModel:
    """Return the model whose impulse response is the autocovariance of `model` under white noise."""
    A, B, C, D = model.matrices
    B = B @ shaping
    D = D @ shaping
    factor = gramian_factor(A, B, bool(dt))
    state_output_covariance = factor @ (C @ factor).T
    if dt:
        return LinearModel(A, A @ state_output_covariance + B @ D.T, C, C @ state_output_covariance + D @ D.T)
    return LinearModel(A, state_output_covariance, C, C @ state_output_covariance)


def _impulse_response(model: LinearModel, dt: float, span: float) -> tuple[Floats, Floats]:
    """Return times and the impulse response at each. `span` is in ticks, or in seconds for a continuous model."""
    A, B, C, D = model.matrices
    if dt:
        step = dt
        response = markov_parameters(LinearModel(A, B, C, D), int(span) + 1)
    else:
        step = span / CONTINUOUS_POINTS
        response = markov_parameters(LinearModel(linalg.expm(A * step), B, C, D), CONTINUOUS_POINTS + 1)[1:]
    return step * np.arange(len(response)), response


def _in_time(models: list[LinearModel], dt: float, shaping: Floats, covariance: bool) -> list[Axes]:
    """Draw the first moments, where a cover is exact, beside the longer run."""
    rates = np.abs(np.linalg.eigvals(models[1].A))
    spans = (12, 120) if dt else (6 / rates.max(), min(40 / rates.min(), 200 / rates.max()))
    if covariance:
        models = [_covariance_model(model, dt, shaping) for model in models]
    _, first_moments = _impulse_response(models[0], dt, spans[0])
    output, source = _strongest_channel(first_moments)

    grid = panels(1, 2, height=2.3)
    for axes, span in zip(grid, spans):
        for model, look in zip(models, _LOOKS.values()):
            times, response = _impulse_response(model, dt, span)
            axes.plot(times, response[:, output, source], **look)
        axes.set_xlabel("lag (s)" if covariance else "time (s)")
    grid[0].set_title(f"output {output + 1}" if covariance else f"output {output + 1}, from input {source + 1}")
    legend(grid[0], list(_LOOKS.items()))
    return grid


def _errors(rows: list[H2ErrorsAtOrder], chosen_order: int) -> list[Axes]:
    (axes,) = panels(height=2.3)
    orders = [row["order"] for row in rows]
    errors = {
        "q-COVER": [row["q_cover"] for row in rows],
        "balanced truncation": [row["balanced_truncation"] for row in rows],
    }
    for name, by_order in errors.items():
        axes.semilogy(orders, np.maximum(by_order, LEAST_DRAWN_ERROR), marker="o", **_LOOKS[name])
    axes.axhline(1, color=FAINT, linewidth=0.8)
    axes.axvline(chosen_order, color=INK, linewidth=0.8, linestyle=":")
    axes.set(xlabel="states", ylabel="relative H2 error", xticks=sorted(set(orders)))
    axes.margins(x=0.04)
    logarithmic(axes.yaxis)
    legend(axes, [(name, _LOOKS[name]) for name in errors])
    return [axes]


def _matched(summary: ReductionSummary) -> Listing:
    markov_errors = summary["markov_mismatch"]
    rows = []
    for lag, covariance_error in enumerate(summary["covariance_mismatch"]):
        markov_text = figure(markov_errors[lag], digits=2) if lag < len(markov_errors) else "–"
        rows.append([str(lag), markov_text, figure(covariance_error, digits=2)])
    covariance_title = "covariance at lag j" if summary["dt"] else "covariance's j-th derivative"
    return Listing(
        title="What was matched",
        header=["j", "Markov parameter CAʲB", covariance_title],
        rows=rows,
        caption="Each error is divided by the most that the quantity could be.",
    )


def reduction_page(summary: ReductionSummary, models: list[LinearModel], shaping: Floats) -> Page:
    """`models` are the full one, its cover and its balanced truncation."""
    dt = summary["dt"]
    pictures = [
        Picture(
            name="h2_error",
            title="Error against order",
            caption="The dotted line is the order of this result. Above 1, a model is worse than none.",
            draw=lambda: _errors(summary["h2_by_order"], summary["order"]),
        ),
        Picture(
            name="bode",
            title="Frequency response",
            caption="Of the strongest channel. A cover fits high frequencies.",
            draw=lambda: _bode(models, dt),
        ),
        Picture(
            name="impulse",
            title="Impulse response",
            caption="Its start, and a longer view.",
            draw=lambda: _in_time(models, dt, shaping, covariance=False),
        ),
        Picture(
            name="autocovariance",
            title="Autocovariance",
            caption="Under white noise at the inputs.",
            draw=lambda: _in_time(models, dt, shaping, covariance=True),
        ),
    ]
    return Page(pictures, listings=[_matched(summary)])

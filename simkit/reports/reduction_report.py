"""The report of a model reduction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.gramians import gramian_factor
from simkit.methods.linear import LinearModel, markov_parameters
from simkit.reports.canvas import COLOURS, FAINT, INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import legend, panels
from simkit.studies.evaluation.wording import figure

_LOOKS: dict[str, dict[str, Any]] = {
    "full model": {"color": INK, "linewidth": 1.0},
    "q-COVER": {"color": COLOURS[0], "linewidth": 1.2},
    "balanced truncation": {"color": COLOURS[1], "linewidth": 1.2, "linestyle": "--"},
}


def _frequency_response(system: LinearModel, points: np.ndarray) -> np.ndarray:
    T, U = linalg.rsf2csf(*linalg.schur(system.A))
    B, C, poles, shifted = U.conj().T @ system.B, system.C @ U, np.diag(T).copy(), -T
    responses = []
    for point in points:
        np.fill_diagonal(shifted, point - poles)
        responses.append(C @ linalg.solve_triangular(shifted, B, check_finite=False) + system.D)
    return np.array(responses)


def _bode(models: list[LinearModel], dt: float) -> list[Axes]:
    poles = np.linalg.eigvals(models[0].A).astype(complex)
    corners = np.abs(np.log(poles[np.abs(poles) > 1e-6]) / dt if dt else poles)
    low, high = corners.min(initial=0.1 / dt if dt else np.inf) / 10, 0.999 * np.pi / dt if dt else corners.max() * 10
    frequencies, grid = np.geomspace(low, high, 400), panels(2, height=2.0, sharex=True)
    responses = [
        _frequency_response(model, np.exp(1j * frequencies * dt) if dt else 1j * frequencies) for model in models
    ]
    output, source = np.unravel_index(np.abs(responses[0]).max(axis=0).argmax(), responses[0].shape[1:])
    for response, look in zip(responses, _LOOKS.values()):
        own = response[:, output, source]
        grid[0].semilogx(frequencies, 20 * np.log10(np.maximum(np.abs(own), 1e-300)), **look)
        grid[1].semilogx(frequencies, np.angle(own, deg=True), **look)
    grid[0].set(title=f"from input {source + 1} to output {output + 1}", ylabel="gain (dB)")
    grid[1].set(xlabel="frequency (rad/s)", ylabel="phase (°)", yticks=[-180, -90, 0, 90, 180])
    logarithmic(grid[1].xaxis)
    legend(grid[0], list(_LOOKS.items()))
    return grid


def _in_time(models: list[LinearModel], dt: float, shaping: Floats, covariance: bool) -> list[Axes]:
    """The first moments, where a cover is exact, beside the longer run."""
    sizes = np.abs(np.linalg.eigvals(models[1].A))
    spans = (12, 120) if dt else (6 / sizes.max(), min(40 / sizes.min(), 200 / sizes.max()))
    grid, channel = panels(1, 2, 2.3), None
    for model, look in zip(models, _LOOKS.values()):
        A, B, C, D = model.matrices
        if covariance:
            factor, B, D = gramian_factor(A, B @ shaping, bool(dt)), B @ shaping, D @ shaping
            cross = factor @ (C @ factor).T
            B, D = (A @ cross + B @ D.T, C @ cross + D @ D.T) if dt else (cross, C @ cross)
        for axes, span in zip(grid, spans):
            step, count = (dt, int(span)) if dt else (span / 500, 500)
            values = markov_parameters(LinearModel(A if dt else linalg.expm(A * step), B, C, D), count + 1)[
                0 if dt else 1 :
            ]
            channel = channel or np.unravel_index(np.abs(values).max(axis=0).argmax(), values.shape[1:])
            axes.plot(step * np.arange(len(values)), values[:, channel[0], channel[1]], **look)
    assert channel
    for axes in grid:
        axes.set_xlabel("lag (s)" if covariance else "time (s)")
    grid[0].set_title(f"output {channel[0] + 1}" + f", from input {channel[1] + 1}" * (not covariance))
    legend(grid[0], list(_LOOKS.items()))
    return grid


def _errors(rows: list[dict[str, Any]]) -> list[Axes]:
    (axes,), looks = panels(height=2.3), dict(list(_LOOKS.items())[1:])
    for key, look in zip(("q_cover", "balanced_truncation"), looks.values()):
        axes.semilogy([row["order"] for row in rows], [max(row[key], 1e-8) for row in rows], marker="o", **look)
    axes.axhline(1, color=FAINT, linewidth=0.8)
    axes.set(xlabel="states", ylabel="relative H2 error", xticks=sorted({row["order"] for row in rows}))
    axes.margins(x=0.04)
    logarithmic(axes.yaxis)
    legend(axes, list(looks.items()))
    return [axes]


def reduction_page(summary: dict[str, Any], models: list[LinearModel], shaping: Floats) -> Page:
    """`models` are the full one, its cover and its balanced truncation."""
    dt, markov, covariance = summary["dt"], summary["markov_mismatch"], summary["covariance_mismatch"]
    pictures = [
        Picture(
            "h2_error",
            "Error against order",
            "Above 1, a model is worse than none.",
            lambda: _errors(summary["h2_by_order"]),
        ),
        Picture(
            "bode",
            "Frequency response",
            "Of the strongest channel. A cover fits high frequencies.",
            lambda: _bode(models, dt),
        ),
        Picture(
            "impulse", "Impulse response", "Its start, and a longer view.", lambda: _in_time(models, dt, shaping, False)
        ),
        Picture(
            "autocovariance",
            "Autocovariance",
            "Under white noise at the inputs.",
            lambda: _in_time(models, dt, shaping, True),
        ),
    ]
    rows = [
        [str(j), figure(markov[j], digits=2) if j < len(markov) else "–", figure(own, digits=2)]
        for j, own in enumerate(covariance)
    ]
    header = ["j", "Markov parameter CAʲB", "covariance at lag j" if dt else "covariance's j-th derivative"]
    matched = Listing("What was matched", header, rows, "Each error is divided by the most that the quantity could be.")
    return Page(pictures, listings=[matched])

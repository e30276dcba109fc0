"""From a log to a model, and to controllers that are tuned on it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from simkit.core.config.errors import InputError, argument, suggest
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.core.files import FORMAT
from simkit.logs.log import Log
from simkit.logs.recording import Recording
from simkit.logs.tags import output_range_of
from simkit.methods.threads import one_blas_thread
from simkit.reports.summaries import Heading
from simkit.tools.destination import Out, destination
from simkit.tools.identify.description import described
from simkit.tools.identify.equations.unknowns import Estimate
from simkit.tools.identify.equations.workflow import fit_equations, read_equations
from simkit.tools.identify.estimation import FEWEST_SAMPLES
from simkit.tools.identify.fit import BlackBoxFit, Fit
from simkit.tools.identify.forms import FORMS, Form
from simkit.tools.identify.handover import Handover, handed_over
from simkit.tools.identify.identified_log import Columns as LogColumns
from simkit.tools.identify.identified_log import IdentifiedLog, ReadLog
from simkit.tools.identify.loop_logs import Moment, open_loop_log, ranges
from simkit.tools.identify.scales import Scales, check_span, output_scale
from simkit.tools.identify.sentences import sentences
from simkit.tools.identify.summary import IdentifySummary, StatedScales
from simkit.tools.logs import Columns, LogSource, ReadingOptions, log_label, log_paths, provenance, rerun_command

MOST_SIGNALS = 12
DEFAULT_SENSITIVITY = 1.6


def _scales(
    columns: LogColumns, recording: Recording, span: Sequence[float] | None, output_range: Sequence[float] | None
) -> Scales:
    """Return the scales of the first output and the first input."""
    spans = ranges(span, list(columns.outputs), argument("span"))
    for name, ends in spans.items():
        check_span(ends, name, columns.outputs[name])
    moved, values = next(iter(columns.inputs.items()))
    given = ranges(output_range, list(columns.inputs), argument("output_range")).get(moved)
    place = recording.names.index(moved)
    stated = output_range_of(recording.full_names[place], recording.units[place])
    return Scales(recording.time.timed, next(iter(spans.values()), None), output_scale(given, stated, moved, values))


def _check_counts(target: Columns, inputs: Columns, has_equations: bool) -> None:
    if not as_list(inputs) and not has_equations:
        raise InputError(f"{argument('inputs')} is missing; name from 1 to {MOST_SIGNALS} columns.")
    for key, columns in (("inputs", inputs), ("target", target)):
        if len(as_list(columns)) > MOST_SIGNALS:
            raise InputError(f"{argument(key)} has {len(as_list(columns))} columns; name from 1 to {MOST_SIGNALS}.")


def _allowed_forms(key: str | None) -> Sequence[Form]:
    forms = {form.key: form for form in FORMS}
    if key is None:
        return FORMS
    if key not in forms:
        raise InputError(f"{argument('form')} is {key}; {suggest(key, forms)}")
    return [forms[key]]


def _check_length(columns: LogColumns, label: str) -> None:
    for name, values in columns.outputs.items():
        rows = np.count_nonzero(~np.isnan(values))
        if rows < FEWEST_SAMPLES:
            raise InputError(f"{label}: {name} has only {rows} rows, too few to fit; give at least {FEWEST_SAMPLES}.")


@one_blas_thread
def identify(
    log: LogSource,
    target: Columns,
    inputs: Columns = (),
    setpoint: Columns | None = None,
    out: Out = None,
    *,
    time: Columns | None = None,
    dt: float | str | None = None,
    equations: str | os.PathLike[str] | Mapping[str, object] | None = None,
    estimate: Estimate | None = None,
    mode: Columns | None = None,
    window: Sequence[Moment | None] | None = None,
    form: str | None = None,
    limits: Sequence[float] | None = None,
    max_sensitivity: float = DEFAULT_SENSITIVITY,
    dcs: str | None = None,
    span: Sequence[float] | None = None,
    output_range: Sequence[float] | None = None,
    scan: float | str | None = None,
    averaging: float | None = None,
    initial_input: float | Sequence[float] | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Fit:
    """Identify a plant from its log, and tune PID controllers on the model.

    Parameters
    ----------
    log : path, DataFrame or Log, or a list of them
        Several are recordings of the same signals.
    target, inputs : str or int, or a list of them
        The columns of the outputs and of the inputs, up to twelve of each.
    setpoint, mode : str or int, or a list of them, optional
        The columns of the set points and of the controllers' modes, for a log that was taken under control.
    out : path or bool, optional
        A folder for the model, its report and a contest of controllers. Nothing is written without it.
    time : str, int or list, optional
        The column or columns with the time.
    dt : float or str, optional
        The time between rows, in seconds or as text such as `"5min"`.
    equations : path or mapping, optional
        Your own `equations` environment, to be fitted in place of a black box.
    estimate : str, list or mapping, optional
        The parameters of those equations to fit. A mapping gives each one's low and high bound.
    window : pair, optional
        The first and the last time to use. Either may be None.
    form : str, optional
        The one form of model to fit, such as `"lag"` or `"integrator"`.
    limits : pair of float, optional
        The inputs' clamp, low and then high.
    max_sensitivity : float
        The bound on the peak sensitivity of the proposed settings.
    dcs : str, optional
        The control system to give the settings for, such as `"deltav"`.
    span, output_range : pair of float, optional
        The measurement's range, and the input's scale if the log does not mark it as per cent.
    scan : float or str, optional
        That control system's period.
    averaging : float, optional
        How far a level may stray from its set point, for settings that smooth its flow.
    initial_input : float or list of float, optional
        The inputs at which the plant rested until the log began.
    overwrite : bool
        Whether an earlier result in `out` may be replaced.
    **reading
        How to read the file, as in `read_log`.

    Returns
    -------
    Fit
        The model, with a `summary` of what the log tells and what it does not.

    Examples
    --------
    >>> fit = simkit.identify("example:tank", "level", "valve", time="time")
    >>> fit.summary["paths"]["level"]["valve"]["determined"]
    True
    """
    label = log_label(log)
    sources = [*log_paths(log), equations]
    folder = destination(out, f"{Path(label).stem}-model", overwrite, sources)
    _check_counts(target, inputs, has_equations=equations is not None)
    forms = _allowed_forms(form)
    asked = Handover.of(max_sensitivity, dcs, None if scan is None else seconds(scan, 1.0), averaging)
    if (dcs or averaging) and len(as_list(target)) > 1:
        raise InputError(
            f"{argument('dcs')} and {argument('averaging')} are for one loop; give one {argument('target')} at a time."
        )
    if estimate and equations is None:
        raise InputError(f"{argument('estimate')} is for the parameters of {argument('equations')}; give that too.")
    written = None if equations is None else read_equations(equations)
    if written and (form or dcs or averaging or initial_input is not None):
        raise InputError(
            f"{argument('form')}, {argument('dcs')}, {argument('averaging')} and {argument('initial_input')} are "
            f"not for {argument('equations')}; leave them out."
        )
    first_log = as_list(log)[0]
    has_times = time or (isinstance(first_log, Log) and (first_log.time or first_log.dt))
    if written and dt is None and not has_times:
        dt = written.dt

    columns, recording = open_loop_log(
        log, target, inputs, setpoint, mode, window, limits, initial_input, dt, time=time, **reading
    )
    _check_length(columns, label)
    as_read = recording.reading.given()
    heading = Heading(format=FORMAT, kind="identify", name=f"{', '.join(columns.outputs)} in {label}"[:200])
    options: dict[str, object] = {  # of the command that does the same again
        "target": target,
        "inputs": inputs,
        "setpoint": setpoint,
        "mode": mode,
        "window": window,
        "limits": limits,
        "initial_input": initial_input,
        "dt": dt,
        "time": time,
        **reading,
        "form": form,
        "max_sensitivity": None if max_sensitivity == DEFAULT_SENSITIVITY else max_sensitivity,
    }
    if written:
        options |= {"equations": written.document.path or "FILE", "estimate": estimate}
        source = provenance(recording, rerun_command("identify", log, **options))
        fit = fit_equations(written, estimate or (), columns, heading, source, as_read, max_sensitivity)
        return fit.saved(folder, overwrite, sources)

    scales = _scales(columns, recording, span, output_range)
    asked.check(scales, has_limits=bool(columns.limits))
    identified = IdentifiedLog(ReadLog(columns), forms)
    options |= {"dcs": dcs, "span": span, "output_range": output_range, "scan": scan, "averaging": averaging}
    summary: IdentifySummary = {
        **heading,
        **described(identified),
        **handed_over(identified, asked, scales),
        "scales": StatedScales(
            span=list(scales.span) if scales.span else None,
            output_range=list(scales.output_range) if scales.output_range else None,
        ),
        **provenance(recording, rerun_command("identify", log, **options)),
        "verdict": "",  # these two are written from the rest
        "advice": [],
    }
    summary["verdict"], *summary["advice"] = sentences(summary)
    return BlackBoxFit(summary, identified, as_read).saved(folder, overwrite, sources)

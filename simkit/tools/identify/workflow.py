"""From a log to a model, and to controllers that are tuned on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.config.errors import InputError, argument, suggest
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.core.files import FORMAT
from simkit.logs.log import Log
from simkit.logs.recording import Recording
from simkit.logs.tags import output_range_of
from simkit.methods.threads import one_blas_thread
from simkit.tools.destination import Out, destination
from simkit.tools.identify.description import described
from simkit.tools.identify.equations.unknowns import Estimate
from simkit.tools.identify.equations.workflow import fit_equations, read_equations
from simkit.tools.identify.estimation import FEWEST_SAMPLES
from simkit.tools.identify.fit import BlackBoxFit, Fit
from simkit.tools.identify.forms import FORMS
from simkit.tools.identify.handover import Handover, handed_over
from simkit.tools.identify.identified_log import Columns as LogColumns
from simkit.tools.identify.identified_log import IdentifiedLog, ReadLog
from simkit.tools.identify.loop_logs import open_loop_log, ranges
from simkit.tools.identify.scales import Scales, check_span, output_scale
from simkit.tools.identify.sentences import sentences
from simkit.tools.logs import Columns, log_label, log_paths, provenance, rerun_command

MOST_SIGNALS = 12


def _scales(columns: LogColumns, recording: Recording, span: Any, output_range: Any) -> Scales:
    """Of the first output and the first input."""
    spans = ranges(span, [*columns.outputs], argument("span"))
    for name, ends in spans.items():
        check_span(ends, name, columns.outputs[name])
    moved, values = next(iter(columns.inputs.items()))
    given = ranges(output_range, [*columns.inputs], argument("output_range")).get(moved)
    place = recording.names.index(moved)
    stated = output_range_of(recording.full_names[place], recording.units[place])
    return Scales(recording.time.timed, next(iter(spans.values()), None), output_scale(given, stated, moved, values))


@one_blas_thread
def identify(
    log: Any,
    target: Columns,
    inputs: Columns = (),
    setpoint: Columns | None = None,
    out: Out = None,
    *,
    time: Columns | None = None,
    dt: float | str | None = None,
    equations: Any = None,
    estimate: Estimate | None = None,
    mode: Columns | None = None,
    window: Sequence[Any] | None = None,
    form: str | None = None,
    limits: Sequence[float] | None = None,
    max_sensitivity: float = 1.6,
    dcs: str | None = None,
    span: Sequence[float] | None = None,
    output_range: Sequence[float] | None = None,
    scan: float | str | None = None,
    averaging: float | None = None,
    initial_input: float | Sequence[float] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Fit:
    """Fit a model from the `inputs` to each `target` of a file, a DataFrame or a list of recordings.

    `equations` is a file or a mapping of the user's own, whose parameters to `estimate` are named, or mapped to their
    bounds. `setpoint` and `mode` name those columns of a log that was taken under a controller. `window` is the first
    and the last time to use, and `form` the one form of model to fit. `limits` is the inputs' clamp, low and then
    high. The settings keep the peak sensitivity under `max_sensitivity`. `dcs` names the control system to give them
    for, `span` the measurement's range, `output_range` the input's scale if it is not marked as per cent, and `scan`
    that system's period. `averaging` is how far a level may stray. `initial_input` gives the inputs at which the plant
    rested until the log began. Nothing is written without `out`. The rest are as in `compare`.
    """
    label, forms = log_label(log), [own for own in FORMS if form in (None, own.key)]
    folder = destination(out, f"{Path(label).stem}-model", overwrite, sources := [*log_paths(log), equations])
    if not (equations is None) <= len(as_list(inputs)) <= MOST_SIGNALS >= len(as_list(target)):
        raise InputError(
            f"{argument('inputs')} must name from 1 to {MOST_SIGNALS} columns, and {argument('target')} no more."
        )
    if not forms:
        raise InputError(f"{argument('form')} is {form}; {suggest(form, (own.key for own in FORMS))}")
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
    first = as_list(log)[0]
    has_times = time or (isinstance(first, Log) and (first.time or first.dt))
    dt = written.dt if written and dt is None and not has_times else dt
    options: dict[str, Any] = {"target": target, "inputs": inputs, "setpoint": setpoint, "mode": mode, "window": window}
    options |= {"limits": limits, "initial_input": initial_input, "dt": dt, "time": time, **reading}
    columns, recording = open_loop_log(log, **options)
    for name, values in columns.outputs.items():
        if (rows := int((~np.isnan(values)).sum())) < FEWEST_SAMPLES:
            raise InputError(f"{label}: {name} has only {rows} rows, too few to fit; give at least {FEWEST_SAMPLES}.")
    name, reading = f"{', '.join(columns.outputs)} in {label}"[:200], recording.reading.given()
    head = {"format": FORMAT, "kind": "identify", "name": name}
    options |= {"form": form, "max_sensitivity": None if max_sensitivity == 1.6 else max_sensitivity}
    if written:
        options |= {"equations": written.document.path or "FILE", "estimate": estimate}
        head |= provenance(recording, rerun_command("identify", log, **options))
        return fit_equations(written, estimate or (), columns, head, reading, max_sensitivity).saved(
            folder, overwrite, sources
        )
    scales = _scales(columns, recording, span, output_range)
    asked.check(scales, has_limits=bool(columns.limits))
    identified = IdentifiedLog(ReadLog(columns), forms)
    options |= {"dcs": dcs, "span": span, "output_range": output_range, "scan": scan, "averaging": averaging}
    summary = {
        **head,
        **described(identified),
        "scales": {
            "span": scales.span and list(scales.span),
            "output_range": scales.output_range and list(scales.output_range),
        },
        **handed_over(identified, asked, scales),
        **provenance(recording, rerun_command("identify", log, **options)),
    }
    summary["verdict"], *summary["advice"] = sentences(summary)
    return BlackBoxFit(summary, identified, reading).saved(folder, overwrite, sources)

"""The scales that a control system needs, as the user or the log states them. None is guessed from the values."""

from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.design.makers import Range, System
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, argument

OVERRANGE = 0.1  # of a range: instruments and outputs run a little past their ends


class Scales(NamedTuple):
    timed: bool  # the log's times are known in seconds
    span: Range | None = None  # of the measurement
    output_range: Range | None = None  # what the output's 0 and 100 per cent are, which its `limits` may lie within


def fits(ends: Range, values: Floats | float) -> bool:
    low, high = ends
    margin = OVERRANGE * (high - low)
    return bool(low - margin <= np.nanmin(values) and np.nanmax(values) <= high + margin)


def check_fits(key: str, ends: Range | None, name: str, values: Floats) -> None:
    """Refuse a range that is evidently in other units than the signal."""
    if ends and not fits(ends, values):
        raise InputError(
            f"{argument(key)} is {ends[0]:g},{ends[1]:g}, but {name} goes from {np.nanmin(values):g} to "
            f"{np.nanmax(values):g}; give it in that signal's units."
        )


def check_span(span: Range | None, name: str, readings: Floats) -> None:
    """By the median, since a few readings may be wild."""
    usual = float(np.nanmedian(readings))
    if span and not fits(span, usual):
        raise InputError(
            f"{argument('span')} is {span[0]:g},{span[1]:g}, but {name} is near {usual:g}; give it in its units."
        )


def output_scale(given: Range | None, stated: Range | None, name: str, values: Floats) -> Range | None:
    """The user's, or else the per cent that the log states, unless its values belie that."""
    check_fits("output_range", given, name, values)
    if given is None and stated and fits((-stated[1], stated[1]), values):
        return stated
    return given


def check_enough(system: System, scales: Scales) -> None:
    """Refuse where settings for this system would rest on a guess."""
    if not scales.timed:
        raise InputError(
            f"Settings for {system.title} are in seconds, and the log's unit of time is not known; give "
            f"{argument('time')} and {argument('time_unit')}, or {argument('dt')} for rows that have no times."
        )
    if system.in_percent and not scales.span:
        raise InputError(
            f"{system.title} works in per cent of span; give the measurement's low and high end with "
            f"{argument('span')}."
        )
    if system.full_output and not scales.output_range:
        raise InputError(
            f"{system.title} scales its output, and the log does not say that this is in per cent; give its low and "
            f"high end, such as 0,100 or 0,255, with {argument('output_range')}."
        )

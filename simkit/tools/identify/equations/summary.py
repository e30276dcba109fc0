"""The content of summary.json, for equations that were fitted to a log."""

from typing import Literal, NotRequired, TypedDict

from simkit.reports.summaries import LogProvenance, ToolSummary
from simkit.tools.identify.grading import Interval


class DeterminedParameter(Interval):
    """A parameter that the log tells."""

    determined: Literal[True]
    at_bound: bool


class UndeterminedParameter(TypedDict):
    """A parameter that the log leaves open. It has no interval."""

    determined: Literal[False]
    mean: float  # where the search ended
    low: None
    high: None
    together_with: list[str]  # the parameters from which it cannot be told apart
    at_bound: NotRequired[bool]  # only where a poor fit is all that leaves it open


ParameterSummary = DeterminedParameter | UndeterminedParameter


class OutputFit(TypedDict):
    """How well the equations follow one output."""

    structure: str
    grade: str
    rmse: float
    free_run_error: float  # over the output's deviation
    noise_sd: float
    wild_readings: int  # that were left out
    held_out_errors: NotRequired[dict[str, float]]  # the RMS errors of the equations and of a black box


class EquationsSummary(ToolSummary, LogProvenance):
    """All of summary.json."""

    parameters: dict[str, ParameterSummary]
    first_states: list[dict[str, float]]  # for each recording
    models: dict[str, OutputFit]  # by output
    interpolated_inputs: list[str]  # those that fit better interpolated between the rows than held

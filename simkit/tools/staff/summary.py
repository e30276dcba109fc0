"""The content of a staffing plan's summary.json."""

from typing import NotRequired

from simkit.reports.summaries import LogProvenance, ToolSummary


class PlanSummary(ToolSummary, LogProvenance):
    """All of summary.json. A service level is the share of the arrivals that are answered in time."""

    server_hours: float  # to schedule, with the allowance for shrinkage
    service_level: float  # that is expected over the whole plan
    share: float  # the target for it
    past_service_level: NotRequired[float]  # that such plans would have achieved on the last open days

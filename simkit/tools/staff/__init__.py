"""From a log of arrivals to a staffing plan.

`workflow.staff` reads the arrivals with `logs/counts.py`, and `screening` removes outliers and outages. `day_plans`
forecasts the next open days and estimates the error of that forecast. Each interval then gets the fewest servers that
meet its targets, from the planner in `agents/controllers/staffing/planning.py`, and `report` draws the plan.

A new kind of target is a field of the planner's `Terms`, and an argument of `staff`.
"""

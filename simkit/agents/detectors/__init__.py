"""Saying when a plant changed, and what changed: as the rows come, and with hindsight.

`detector` is the online agent. It tests the errors of the regression in `residuals` for each kind of change.

`hindsight.find_changes` takes a whole log. It chooses the `regressors`, has `search` add `shifts` to one regression
until no other is significant, and has `description` turn those into changes in the log's units.
"""

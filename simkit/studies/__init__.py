"""From a scenario to a result: replications, workers and checkpoints.

Start at `runner`. Its `open_study` checks a `scenario.Scenario` against its environment, and picks the `study.Study`
for the agents' role: `forecasting`, `control`, `detection` or `tomography`. Its `run_study` has `workers` run the
replications, has `evaluation` rank the agents on their scores, and returns a `StudyRecord`.

A new built-in metric is declared in `interfaces/metrics.py`, and computed by the study of its role.
"""

"""Agents that forecast, one kind a file.

Start at `baselines`, which has the simplest, and then at `arx/regressor.py`, on which the regressions build.

- `rls`, `modes` and `auto`: regressions on lags. `arx` makes their rows and iterates their models.
- `state_space`: Kalman filters on a model of the plant.
- `covers` and `exponomial`: q-COVER models, and sums of exponentials and polynomials.
- `combination`: a mixture of other agents' forecasts.

A new way of forgetting is a file in `rls`, like `directional_forgetting`.
"""

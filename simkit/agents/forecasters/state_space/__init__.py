"""Filters on a model of the plant.

`kalman` is the agent for a fixed linear model, and `filtering` is its recursion, which `lqg` shares. `nonlinear` has
the agents `ekf` and `ukf`, and `sigma_points` is their recursion. `drift` adapts the process noise of the parameters
and loads that they estimate. `reduction` replaces a large model by its q-COVER before it is filtered.
"""

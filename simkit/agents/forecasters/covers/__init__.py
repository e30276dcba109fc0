"""Adaptive q-COVER models, and the mean learner that mixes them.

Both agents are a *ladder* of ARMAX models. A *rung* of it holds the models of one output and one order, which differ in
how they forget (`schemes`). `q_cover` has one order, and `mean_learner` has several.

`settings` has the keys, `building` makes the state that `ladder` defines, and `forecaster` connects it to the loop.
At each tick, `learning.learn_ticks` has every model predict the reading, rejects outliers (`screening`), takes a
Gauss-Newton step (`bank`) and updates the mixture's `weights`. `forecasts` then runs the models ahead. Under a
controller, `responses` gives the step responses, and `relearning` handles a sudden change.

Another way of forgetting is a `Scheme`. docs/methods/q_cover.md has the equations.
"""

"""Settings and margins for a control law, from a model of its plant.

- `pid.designed` tunes PID loops on a nominal model, with the search in `methods/pid_tuning.py`.
- `robust_pid` tunes one for a set of plausible models. `most_robust` is for a plant on which no PID meets the bound on
  peak sensitivity.
- `makers` describes each control system's PID, and `systems` tunes for it. A new control system goes in `makers`.
- `operating_points` linearises a plant along a gain schedule.
- `weights` gives the default weights of a quadratic cost.
- `pulse_test` measures the margins of a controller that has no linear model.
"""

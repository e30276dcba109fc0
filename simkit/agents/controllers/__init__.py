"""Controllers.

- `laws` has the control laws, such as PID and predictive control. A new law goes there.
- `design` computes their settings and margins from a model of the plant.
- `adaptive` makes a law adaptive, and holds the self-tuner.
- `structures` wires laws into cascades, overrides and the like.
- `staffing`, `routing` and `alinea` control traffic.

Modes, limits and sensor faults are handled around every law, in `core/simulation/station.py`.
"""

"""What the parts of a simulation know of each other: models, ports, the history and forecasts.

The modules have no common path. Read them in this order:

1. `roles` and `environment`: the settings from which agents and environments are built.
2. `context`: all that an agent is told when it is built.
3. `ports`: the steps that the loop calls on what was built. They read the `history`, and a plant is a `model`.
4. `forecast`, `alarms` and `metrics`: what comes out.

A new fact that agents may know beforehand is a field of `Context`, or of one of its parts.
"""

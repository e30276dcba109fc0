"""What agents observe and control: plants, traffic, FMUs and replayed logs.

Each has the three forms of `interfaces/environment.py`. The settings' `open` returns a simulator for the whole study,
and the simulator's `start` returns one replication.

- `plants`: linear plants, and nonlinear ones that are given by equations.
- `traffic`: queues, networks of queues and packet networks, on one event engine.
- `motorway`: the METANET model. `fmu`: functional mock-up units.
- `replay`: a recorded log.
- `python_model` and `gymnasium_model`: a user's own class.

A new environment is a class of settings and a line in `core/config/registry.py`.
"""

"""Forecasters, controllers, change detectors and flow estimators.

An agent is a class of settings with one of the roles in `interfaces/roles.py`. Its `build` returns the state for one
run, and `core/simulation/loop.py` then calls the ports that the state implements, such as `learn` and `predict`.

`forecasters`, `controllers`, `detectors` and `flow_estimators` have the built-in agents, and `user` adapts a user's own
class. A new agent is one file and a line in `core/config/registry.py`; docs/architecture.md has an example.
"""

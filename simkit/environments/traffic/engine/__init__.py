"""The one event engine, on which `queue`, `queue_network` and `network` all run.

`layout` describes a network, and `model.Engine` runs one. `ticks` and `events` are its compiled steps, over `state`.
"""

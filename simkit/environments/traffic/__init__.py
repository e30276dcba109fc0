"""Arrival processes, queues and packet networks.

`queue`, `queue_network` and `network` are the three environments. Each describes itself as a layout for the one event
`engine`. `running` draws the `arrivals` and the `drift` of the rates, and advances the engine. `queue_scores` and
`network_scores` turn the engine's tallies into metrics.

A new rule for what happens to a customer goes in `engine/events.py`, with its key in `stations`.
"""

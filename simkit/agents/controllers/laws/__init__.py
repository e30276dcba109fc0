"""Control laws. Each chooses inputs, and knows nothing of modes, sensor faults or wiring.

`minimum_variance` is a short example of a law on a learned model.
"""

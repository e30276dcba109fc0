"""Control laws. Each chooses inputs, and knows nothing of modes, sensor faults or wiring."""

"""What the parts of a simulation know of each other: models, ports, the history and forecasts."""

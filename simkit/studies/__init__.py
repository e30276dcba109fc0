"""From a scenario to a result: replications, workers and checkpoints."""

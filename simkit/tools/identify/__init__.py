"""From a log to a model of its plant, with the uncertainty that the log leaves."""

"""The SimPy clock, and the compiled loops that advance the ticks between its events."""

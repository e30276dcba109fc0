"""Arrival processes, queues and packet networks."""

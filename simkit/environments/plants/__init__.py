"""Simulated plants with their schedules and signals, and the replay of logs."""

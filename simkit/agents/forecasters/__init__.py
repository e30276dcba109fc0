"""Agents that forecast, one kind a file."""

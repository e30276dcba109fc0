"""Nonlinear plants that are written in a scenario."""

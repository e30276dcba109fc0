"""Judging a signal: outliers, frozen sensors, seasons and oscillation."""

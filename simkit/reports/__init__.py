"""Figures and pages, drawn from a result alone."""

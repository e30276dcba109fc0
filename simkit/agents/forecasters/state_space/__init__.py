"""Filters on a model of the plant."""

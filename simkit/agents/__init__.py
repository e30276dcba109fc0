"""Forecasters and flow estimators, one kind a file."""

"""Forecasters, controllers, change detectors and flow estimators."""

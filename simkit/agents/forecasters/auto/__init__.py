"""The forecaster that needs no tuning."""

"""A regression for each operating mode."""

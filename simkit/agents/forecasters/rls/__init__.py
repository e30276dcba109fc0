"""Recursive least squares, with each way of forgetting."""

"""Judging loops in service from a historian's export."""

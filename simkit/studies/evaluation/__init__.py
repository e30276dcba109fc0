"""Scores, intervals, the verdict, and the result that holds them."""

"""Adaptive q-COVER models, and the mean learner that mixes them."""

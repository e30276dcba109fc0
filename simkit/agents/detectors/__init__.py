"""Saying when a plant changed, and what changed: as the rows come, and with hindsight."""

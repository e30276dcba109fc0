"""Arrivals, queues, staffing policies, networks and flow estimators."""

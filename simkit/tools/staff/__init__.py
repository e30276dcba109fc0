"""From a log of arrivals to a staffing plan."""

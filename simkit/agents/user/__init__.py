"""Users' own classes as agents, in plain Python or compiled."""

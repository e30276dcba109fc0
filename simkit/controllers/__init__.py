"""Controllers and staffing policies, one kind a file."""

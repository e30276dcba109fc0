"""Controllers, one kind a file."""

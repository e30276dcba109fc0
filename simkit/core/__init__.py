"""What the other packages share: interfaces, settings, random streams, errors and results."""

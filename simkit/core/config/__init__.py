"""Settings and their registry, times, limits and errors."""

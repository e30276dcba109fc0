"""Settings and margins for a law, from a model of its plant."""

"""Reading logs, models and YAML, and writing files safely."""

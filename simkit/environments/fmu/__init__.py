"""Plants that are functional mock-up units (FMUs) for co-simulation."""

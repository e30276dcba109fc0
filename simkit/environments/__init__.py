"""What agents observe and control: plants, traffic, FMUs and replayed logs."""

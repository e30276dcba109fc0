"""The one analysis of a control loop, which `audit` and `identify` share."""

"""What all regressions on lags share."""

"""Laws wired by signal name: feedforward, schedules, cascades, ratios, selectors and split range."""

"""Laws wired by signal name: feedforward, schedules, cascades, ratios, selectors and split range.

`single_loop` is the agent `pid`, and `loops` the agent that wires several laws. `wiring` checks the connections,
`design` and `closing` tune each loop on the plant that it sees, and `network` runs them.
"""

"""Simulated plants, with their schedules and signals.

`plant` has what every plant shares, and `linear` simulates any linear one. `arx`, `transfer_function`,
`transfer_matrix` and `state_space` are four ways to write a linear plant, and `equations` is the nonlinear one.

A new way for a parameter to change goes in `schedule`, a new test input or kind of noise in `signals`, and a new key of
a valve in `actuators`.
"""

name: Decaying transient
notes: >-
  A body cools towards an unknown level, and is disturbed by correlated noise. The exponomial that knows the rate of decay
  and the correlation extrapolates from a short window; one that ignores either does worse.
steps: 120
warmup: 15
replications: 400
horizons: [5, 1, 15]
environment:
  type: state_space
  time: discrete
  A: [[0.96, 0, 0], [0, 1, 0], [0, 0, 0.6]]  # the transient, the level and the noise
  C: [1, 1, 1]
  process_noise: [0, 0, 0.0256]
  initial_mean: [30, 20, 0]
  initial_covariance: [100, 25, 0.04]
agents:
  exponomial: {type: exponomial, bases: [1, 1.041667], window: 60, correlation: 0.6}
  white_errors: {type: exponomial, bases: [1, 1.041667], window: 60}
  straight_line: {type: exponomial, bases: [1, 1], window: 12}
  rls: {type: exponential_forgetting}
  last_value: {type: persistence}

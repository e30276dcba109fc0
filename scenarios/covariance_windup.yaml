name: Covariance wind-up
notes: >-
  The input rests for a long spell. Exponential forgetting goes on forgetting the input's weights, which nothing renews,
  and its covariance grows until the first move throws it. The other schemes keep what they knew.
steps: 3000
replications: 100
environment:
  type: arx
  parameters: {y_lag1: 0.8, u_lag1: 0.5, u_lag2: 0.2, offset: {walk_sd: 0.005}}
  noise_sd: 0.1
  input: {type: prbs, mean: 2, hold: 5, quiet: [[800, 2000]]}
model: {na: 1, nb: 2}
windows: {after the rest: [2000, 2050]}
baseline: rls
agents:
  rls: {type: exponential_forgetting, forgetting: 0.95}
  directional: {type: directional_forgetting, forgetting: 0.95}
  partial: {type: partial_forgetting}
  bounded: {type: partial_forgetting, forgetting: 0.95, alternative: {mean: {y_lag1: 0.7, u_lag1: 0.4}, sd: 0.5, noise_sd: 0.1}}

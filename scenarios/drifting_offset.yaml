name: Drifting offset
notes: >-
  Only the offset drifts. Exponential forgetting must forget every weight to follow it, and pays in noise.
  Partial forgetting forgets the offset alone.
seed: 1
steps: 3000
replications: 100
warmup: 200
horizons: [1, 5]
environment:
  type: arx
  parameters: {y_lag1: 1.2, y_lag2: -0.4, u_lag1: 0.5, u_lag2: 0.2, offset: {start: 0, walk_sd: 0.03}}
  noise_sd: 0.3
  input: {type: white, sd: 1}
model: {na: 2, nb: 2, nk: 1, offset: true}
agents:
  last_value: {type: persistence}
  rls: {type: exponential_forgetting, forgetting: 0.98}
  partial: {type: partial_forgetting, forgetting: {offset: 0.9}}
  oracle: {type: oracle}

name: Two coupled tanks
notes: >-
  A continuous plant with two inputs and two outputs, whose first pump wears. The Kalman filter on the nominal model is best
  while that model holds, and then falls behind the agents that learn.
dt: 0.5s
steps: 3000
replications: 50
horizons: [1, 4, 12]
environment:
  type: state_space
  time: continuous
  A: [[-0.5, 0.2], [0.2, -0.3]]
  B: [[{start: 1, end: 0.6}, 0], [0, 0.5]]
  C: [[1, 0], [0, 1]]
  process_noise: 0.01
  measurement_noise: 0.001
  input: {type: prbs, hold: 2s}
sensor: {loss: 0.05}
model: {na: 2, nb: {u1: 2, u2: 2, y1: 1, y2: 1}}
windows: {new: [300 ticks, 500 ticks], worn: [2500 ticks, 3000 ticks]}
baseline: kalman
agents:
  kalman: {type: kalman}
  rls: {type: exponential_forgetting, forgetting: 0.99}
  partial: {type: partial_forgetting, forgetting: {u1: 0.98}}
  oracle: {type: oracle}

name: Worn actuator
notes: >-
  A motor drives a load through a springy shaft, and loses half of its torque as it wears. The sensor is noisy, so a plain
  regression is biased. Given no model, the forgetting estimators take their order from the nominal plant and learn a noise
  model too. Partial forgetting wins, since it forgets only the input's weights.
dt: 0.1s
steps: 4000
replications: 30
warmup: 500
horizons: [1, 5]
environment:
  type: state_space
  time: continuous
  A: [[0, 1], [-16, -0.8]]
  B: [0, {start: 16, end: 8}]
  C: [1, 0]
  process_noise: [0, 0.2]
  measurement_noise: 0.04
baseline: kalman
agents:
  kalman: {type: kalman}
  no_noise_model: {type: exponential_forgetting, model: {na: 2, nb: 2}}
  exponential: {type: exponential_forgetting}
  partial: {type: partial_forgetting, forgetting: {u: 0.995}}

name: Cracked spring
notes: >-
  A mass on a spring is shaken at random, and its sensor is noisy. The spring loses half of its stiffness halfway through, so a
  Kalman filter on the first model goes wrong. One agent from each adaptive family follows the change.
dt: 0.1s
steps: 4000
environment:
  type: state_space
  time: continuous
  A: [[0, 1], [{start: -16, jumps: {200s: -8}}, -0.8]]
  B: [0, 16]
  C: [1, 0]
  process_noise: [0, 0.2]
  measurement_noise: 0.04
agents:
  kalman: {type: kalman}
  forgetting: {type: exponential_forgetting}
  q_cover: {type: q_cover, q: 2}
  mean_learner: {type: mean_learner}

name: Reduced order
notes: >-
  Heat diffuses along a bar of twelve segments. Each fixed q-COVER forecasts it with q + 1 states. Accuracy soon reaches
  that of the full Kalman filter, and the mean learner finds a good order without being told.
steps: 3000
replications: 40
horizons: [1, 3, 10]
environment:
  type: state_space
  time: continuous
  A:
    - [-1.05, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    - [1, -2.05, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    - [0, 1, -2.05, 1, 0, 0, 0, 0, 0, 0, 0, 0]
    - [0, 0, 1, -2.05, 1, 0, 0, 0, 0, 0, 0, 0]
    - [0, 0, 0, 1, -2.05, 1, 0, 0, 0, 0, 0, 0]
    - [0, 0, 0, 0, 1, -2.05, 1, 0, 0, 0, 0, 0]
    - [0, 0, 0, 0, 0, 1, -2.05, 1, 0, 0, 0, 0]
    - [0, 0, 0, 0, 0, 0, 1, -2.05, 1, 0, 0, 0]
    - [0, 0, 0, 0, 0, 0, 0, 1, -2.05, 1, 0, 0]
    - [0, 0, 0, 0, 0, 0, 0, 0, 1, -2.05, 1, 0]
    - [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, -2.05, 1]
    - [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, -1.05]
  B: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  C: [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]
  process_noise: 0.0001
  measurement_noise: 0.0001
baseline: q1
agents:
  q1: {type: q_cover, q: 1, adapt: false}
  q2: {type: q_cover, q: 2, adapt: false}
  q3: {type: q_cover, q: 3, adapt: false}
  q5: {type: q_cover, q: 5, adapt: false}
  full: {type: kalman}
  mean_learner: {type: mean_learner, q: 5}

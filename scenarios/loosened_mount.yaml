name: Loosened mount
notes: >-
  A machine has one mode until its mount works loose, which adds a second. Later its drive weakens at once, and at last its
  sensor turns noisy. The mean learner moves its weight to a higher order, forgets fast only while it must, and learns the
  new noise. The report shows those weights over time.
steps: 6000
replications: 20
warmup: 500
horizons: [1, 5]
environment:
  type: state_space
  time: continuous
  A:
    - [-0.08, 0.4, 0, 0]
    - [-0.4, -0.08, 0, 0]
    - [0, 0, -0.05, 1.2]
    - [0, 0, -1.2, -0.05]
  B: [0, {start: 0.5, jumps: {3500: 0.25}}, 0, {start: 0.4, jumps: {3500: 0.2}}]
  C: [1, 0, {start: 0, jumps: {1500: 1}}, 0]
  process_noise: 0.001
  measurement_noise: {start: 0.02, jumps: {5000: 0.1}}
baseline: kalman
agents:
  kalman: {type: kalman}
  low_order: {type: q_cover, q: 2}
  exponential: {type: exponential_forgetting, model: {na: 4, nb: 4, nc: 4}}
  auto: {type: auto}
  mean_learner: {type: mean_learner}

name: Shifting resonance
notes: >-
  A structure has three modes, and the strongest slows by a quarter as a tank on it fills. The Kalman filter and the fixed
  q-COVER keep the nominal frequency. The adaptive q-COVER follows it, with fewer states than the plant has.
steps: 4000
replications: 20
warmup: 500
horizons: [1, 5]
environment:
  type: state_space
  time: continuous
  A:
    - [-0.04, {start: 0.6, end: 0.45}, 0, 0, 0, 0]
    - [{start: -0.6, end: -0.45}, -0.04, 0, 0, 0, 0]
    - [0, 0, -0.15, 1.3, 0, 0]
    - [0, 0, -1.3, -0.15, 0, 0]
    - [0, 0, 0, 0, -0.6, 2.2]
    - [0, 0, 0, 0, -2.2, -0.6]
  B: [0, 0.4, 0, 0.4, 0, 0.2]
  C: [1, 0, 1, 0, 1, 0]
  process_noise: 0.001
  measurement_noise: 0.04
baseline: kalman
agents:
  kalman: {type: kalman}
  fixed_cover: {type: q_cover, q: 4, adapt: false}
  adaptive_cover: {type: q_cover, q: 4}
  exponential: {type: exponential_forgetting}
  auto: {type: auto}

name: Control on a reduced model
notes: >-
  Two heaters warm a bar of eight segments, which is measured at two points. LQG is designed on q-COVER models of rising
  order. The first few Markov parameters are enough for control, and integral action mends the static gain.
dt: 1s
steps: 1500
replications: 50
environment:
  type: state_space
  time: continuous
  A:
    - [-0.45, 0.4, 0, 0, 0, 0, 0, 0]
    - [0.4, -0.85, 0.4, 0, 0, 0, 0, 0]
    - [0, 0.4, -0.85, 0.4, 0, 0, 0, 0]
    - [0, 0, 0.4, -0.85, 0.4, 0, 0, 0]
    - [0, 0, 0, 0.4, -0.85, 0.4, 0, 0]
    - [0, 0, 0, 0, 0.4, -0.85, 0.4, 0]
    - [0, 0, 0, 0, 0, 0.4, -0.85, 0.4]
    - [0, 0, 0, 0, 0, 0, 0.4, -0.45]
  B: [[1, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 1]]
  C: [[0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0]]
  process_noise: 0.001
  measurement_noise: 0.0004
  limits: {low: -3, high: 3}
setpoint: [{jumps: {200: 1, 1000: 0}}, {jumps: {600: 1, 1000: 0}}]
baseline: two_pi_loops
agents:
  two_pi_loops: {type: pid, gain: 0.5, integral_time: 8s}
  lqg_q1: {type: lqg, q: 1}
  lqg_q2: {type: lqg, q: 2}
  lqg_full: {type: lqg}

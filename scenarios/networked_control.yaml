name: Control over a network
notes: >-
  Readings and commands are lost in bursts, come late, and overtake each other. A controller with a model fills the
  gaps with its own predictions; a PID must act on stale readings, and so has to be detuned.
dt: 0.1s
duration: 5min
replications: 100
environment:
  type: transfer_function
  denominator: [1, 0.8, 1]
  load: {walk_sd: 0.01}
  measurement_sd: 0.02
  limits: {low: -4, high: 4, rate: 10}
sensor: {loss: 0.2, burst: 4, random_delay: 0.15s, quantum: 0.01}
actuator: {loss: 0.05}
setpoint: {jumps: {60s: 1, 120s: -1, 180s: 0.5, 240s: 0}}
baseline: pid
agents:
  pid: {type: pid, gain: 1, integral_time: 1.6s, derivative_time: 1s}
  lqg: {type: lqg, input_weight: 0.02}
  predictive: {type: predictive, estimator: kalman, horizon: 20}

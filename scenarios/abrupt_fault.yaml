name: Abrupt fault
notes: >-
  An actuator loses more than half of its gain at one stroke. A fixed memory is either slow after the fault or noisy before
  it. An estimator that notices the jump need not choose.
steps: 2000
replications: 100
environment:
  type: arx
  parameters: {y_lag1: 0.7, u_lag1: {start: 1, jumps: {at: 1000, to: 0.4}}, offset: 0}
  noise_sd: 0.2
  input: {type: prbs}
model: {na: 1, nb: 1}
windows: {before: [200, 1000], just after: [1000, 1100]}
baseline: long_memory
agents:
  long_memory: {type: exponential_forgetting, forgetting: 0.995}
  short_memory: {type: exponential_forgetting, forgetting: 0.9}
  variable: {type: variable_forgetting}
  random_walk: {type: random_walk, drift: 0.05}
  nlms: {type: nlms}
  auto: {type: auto}
  oracle: {type: oracle}

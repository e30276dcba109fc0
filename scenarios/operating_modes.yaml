name: Operating modes
notes: >-
  The plant moves at random between three modes. A forgetting estimator must learn each again whenever it returns. The mode
  mixture recalls it.
steps: 6000
replications: 30
environment:
  type: arx
  parameters:
    y_lag1: {modes: [0.8, 0.5, 0.2]}
    u_lag1: {modes: [0.5, 1.0, -0.3]}
    offset: {modes: [0, 0.5, -0.5]}
  switching: {dwell: 200}
  noise_sd: 0.3
model: {na: 1, nb: 1}
baseline: rls
agents:
  modes: {type: mode_mixture}
  rls: {type: exponential_forgetting, forgetting: 0.9}
  auto: {type: auto}
  oracle: {type: oracle}

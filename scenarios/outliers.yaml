name: Outliers
notes: >-
  One sample in fifty is fifteen times as noisy. Least squares learns from each of them, and stays wrong and wide for as long
  as it remembers. Agents that set outliers aside do not.
steps: 3000
replications: 50
environment:
  type: arx
  parameters: {y_lag1: 0.6, u_lag1: 1, offset: {walk_sd: 0.003}}
  noise_sd: 0.2
  noise: {outliers: 0.02, outlier_scale: 15}
model: {na: 1, nb: 1}
baseline: rls
agents:
  rls: {type: exponential_forgetting}
  modes: {type: mode_mixture}
  auto: {type: auto}
  blend: {type: combination, agents: {rls: exponential_forgetting, auto: auto}}

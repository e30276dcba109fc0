name: Bursty traffic
notes: >-
  A few sources send in heavy-tailed spells, so the load holds a level and then jumps. The counts are forecast, never
  below zero. A long memory is slow after each jump, and none at all chases the Poisson noise.
steps: 4000
replications: 40
horizons: [1, 5, 20]
environment:
  type: queue
  arrivals: {rate: 20, on_off: {sources: 4, on: 60s, off: 120s, shape: 1.4}}
  service: {mean: 1}
agents:
  last_value: {type: persistence}
  least_squares: {type: exponential_forgetting, forgetting: 1}
  level: {type: exponential_forgetting, forgetting: 0.7, model: {na: 0}}
  auto: {type: auto}
  oracle: {type: oracle}

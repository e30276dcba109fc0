name: Change detection
notes: >-
  A valve wears, a load arrives, and a sensor freezes. Does a detector that knows what to look for beat a cumulative sum of
  the same errors? Yes: it loses far fewer ticks to delays, misses and false alarms, and it names each change.
steps: 6000
replications: 50
environment:
  type: arx
  parameters: {y_lag1: 0.8, u_lag1: {start: 1, jumps: {1500: 0.7}}, offset: {jumps: {3000: 0.3}}}
  noise_sd: 0.4
  input: {type: steps, hold: 10}
sensor: {faults: [{at: 4500, until: 4600, stuck: true}]}
baseline: cusum
agents:
  detector: {type: change_detector}
  cusum: {type: cusum}

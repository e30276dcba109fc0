name: Autoscaling
notes: >-
  Demand follows the day, with bursts, and a server takes five minutes to boot. The question is which policy starts 90% of
  requests within 20 s for the fewest server-hours. reactive_88 is the cheapest of 36 reactive settings that meets it.
dt: 1min
duration: 10d
warmup: 4320
replications: 20
environment:
  type: queue
  arrivals:
    rate: 60/min
    cycle: {amplitude: 0.7, peak: 14h}
    bursts: {every: 6h, lasts: 20min, times: 1.4}
  service: {mean: 60s}
  boot_time: 5min
  target: {within: 20s, share: 0.9}
rank_by: server_hours
requirements: {metric: service_level, at_least: 0.9, chance: 0.05}
agents:
  forecast: {type: erlang_c}
  reactive_84: {type: reactive, low: 0.82, high: 0.86, memory: 10min}
  reactive_88: {type: reactive, low: 0.86, high: 0.9, memory: 10min}
  reactive_90: {type: reactive, low: 0.88, high: 0.92, memory: 10min}
  fixed: {type: fixed_servers, servers: 115}
  oracle: {type: oracle}

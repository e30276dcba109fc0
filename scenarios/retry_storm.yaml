name: Retry storm
notes: >-
  A service runs at 80% of its capacity. Clients time out after 2 s and retry, but their requests stay in the queue and are
  served in vain. For 30 s the servers run at half speed. Does the service recover, and if not, what brings it back: a quarter
  more servers, or shedding load at the door?
dt: 0.5s
duration: 10min
replications: 20
environment:
  type: queue_network
  stations:
    api:
      arrivals: {rate: 80}
      service: {mean: {start: 0.2s, jumps: {3min: 0.4s, 210s: 0.2s}}, distribution: lognormal, cv: 0.7}
      servers: 20
      buffer: 1000
      patience: {mean: 2s, distribution: constant}
      serves_abandoned: true
  retries: {after: {mean: 1s}, most: 3}
sensor: {delay: 1s}
windows: {afterwards: [5min, 10min]}
rank_by: loss
baseline: unprotected
agents:
  unprotected: {type: constant}
  more_servers: {type: fixed_servers, servers: 25}
  shedding: {type: admission}

name: Slow servers
notes: >-
  A balancer shares requests among four equal servers. One slows to a third of its speed for ten minutes, and another wears
  down over the run. Their queues are reported 5 s late. Which rule keeps the requests quick?
dt: 0.5s
duration: 40min
replications: 20
environment:
  type: queue_network
  stations:
    balancer: {arrivals: {rate: 5}, split: [north, east, south, west]}
    north: {service: {rate: {start: 2, jumps: {10min: 0.67, 20min: 2}}}, buffer: 100}
    east: {service: {rate: {start: 2, end: 1.2}}, buffer: 100}
    south: {service: {rate: 2}, buffer: 100}
    west: {service: {rate: 2}, buffer: 100}
sensor: {delay: 5s}
agents:
  even_split: {type: fixed_split}
  shortest_queue: {type: shortest_queue}
  adaptive: {type: adaptive_routing}

name: Ramp metering
notes: >-
  Two rush hours meet at an on-ramp, the first in the dry and the second in heavy rain, which lowers the critical density
  from 36 to 28. A target that suits one does not suit the other. Does a meter that learns its target save time over one
  that is set for the dry, one that is set for the rain, and none at all?
dt: 10s
duration: 6h
replications: 20
environment:
  type: motorway
  segments: 6
  critical_density: {points: {2h: 36, 150min: 28}}
  free_speed: {points: {2h: 105, 150min: 95}}
  demand: {points: {2h: 3800, 135min: 2000, 3h: 2000, 195min: 2650, 5h: 2650, 315min: 1000}}
  ramps:
    r1:
      segment: 5
      demand: {points: {0: 500, 15min: 1600, 35min: 1600, 45min: 400, 200min: 400, 215min: 1200, 235min: 1200, 245min: 300}}
  process_sd: 0.5
  measurement_sd: {density: 1, speed: 3}
baseline: no_meter
agents:
  learning: {type: alinea}
  for_the_dry: {type: alinea, target: 42}
  for_the_rain: {type: alinea, target: 32}
  no_meter: {type: constant}

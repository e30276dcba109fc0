name: Network tomography
notes: >-
  Four sites hang from two routers. Link counts cannot fix twelve flows in any one tick. EMS borrows from the ticks before,
  in which the flows rose and fell differently; the gravity model assumes that every site talks to all alike.
dt: 10s
steps: 200
replications: 8
environment:
  type: network
  links:
    - {between: [A, west], capacity: 40}
    - {between: [B, west], capacity: 40}
    - {between: [C, east], capacity: 40}
    - {between: [D, east], capacity: 40}
    - {between: [west, east], capacity: 20, buffer: 30, down: [[1500s, 1520s]]}
  flows:
    A->B: &light {rate: 0.2}
    A->C: &heavy {rate: 3, bursts: {every: 100s, lasts: 50s, times: 3}}
    A->D: *light
    B->A: {rate: 1}
    B->C: *light
    B->D: *heavy
    C->A: *light
    C->B: *heavy
    C->D: {rate: 1}
    D->A: *heavy
    D->B: *light
    D->C: *light
baseline: gravity
agents:
  ems: {type: ems}
  em: {type: em}
  gravity: {type: gravity}

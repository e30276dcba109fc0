"""The METANET equations, in kilometres, hours and vehicles. See Hegyi (2004), chapter 3.

The state is each segment's density, then each one's speed, and then the queue at the entrance and at each on-ramp. All
of it is measured. The inputs are the meters' rates, and then the demand at the entrance and at each on-ramp.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.ports import Point, f, h

FREE_SPEED, CRITICAL_DENSITY, EXPONENT = range(3)  # the first parameters
NONE = -1  # the place of a parameter that a segment does not have
SLOWEST = 1e-6  # km/h, for a logarithm


class Metanet(NamedTuple):
    period: float  # T, in hours
    length: float  # L, of a segment
    jam_density: float
    relaxation_time: float  # τ, in hours
    anticipation: float  # η
    density_offset: float  # κ
    merging: float  # δ
    process_sd: float  # of a speed, in a tick
    lanes: Setting[Floats]
    # For each segment, the place among the parameters of:
    speed_limit: Setting[Ints]
    blocked_share: Setting[Ints]
    exit_share: Setting[Ints]
    # For each on-ramp:
    ramp_segment: Setting[Ints]
    ramp_capacity: Setting[Floats]
    ramp_storage: Setting[Floats]
    measurement_sd: Setting[Floats]  # for each output
    merging_flow: Scratch[Floats]  # into each segment
    departed: Scratch[Floats]  # (1,): vehicles that have left the road, over all calls of `f`


@inlined
def equilibrium_speed(density: float, parameters: Floats) -> float:
    """V(ρ) = v_free exp(-(ρ / ρ_crit)^a / a)."""
    exponent = parameters[EXPONENT]
    return parameters[FREE_SPEED] * math.exp(
        -((max(density, 0.0) / parameters[CRITICAL_DENSITY]) ** exponent) / exponent
    )


@inlined
def _lane_capacity(parameters: Floats) -> float:
    return parameters[CRITICAL_DENSITY] * parameters[FREE_SPEED] * math.exp(-1.0 / parameters[EXPONENT])


@inlined
def _outflow(road: Metanet, segment: int, density: float, speed: float, parameters: Floats) -> float:
    """q = ρ v λ, but no more than the segment holds, nor than an incident lets past."""
    flow = density * min(speed, road.length / road.period) * road.lanes[segment]
    place = road.blocked_share[segment]
    if place != NONE and parameters[place] > 0.0:
        flow = min(flow, max(1.0 - parameters[place], 0.0) * road.lanes[segment] * _lane_capacity(parameters))
    return flow


@inlined
def _entrance_capacity(road: Metanet, speed: float, parameters: Floats) -> float:
    """The flow that the first segment can take: its capacity or, if it is congested, the flow that suits its speed."""
    capacity = _lane_capacity(parameters)
    if speed * parameters[CRITICAL_DENSITY] >= capacity:
        return road.lanes[0] * capacity
    exponent = parameters[EXPONENT]
    slowing = -exponent * math.log(max(speed, SLOWEST) / parameters[FREE_SPEED])
    return float(road.lanes[0] * speed * parameters[CRITICAL_DENSITY] * slowing ** (1.0 / exponent))


@inlined
def _release_ramps(road: Metanet, point: Point) -> None:
    """Write each on-ramp's next queue, and the flow that merges into each segment."""
    at = point.at
    values = point.values
    ramps = road.ramp_segment.size
    for segment in range(road.lanes.size):
        road.merging_flow[segment] = 0.0
    for ramp in range(ramps):
        segment = road.ramp_segment[ramp]
        place = 2 * road.lanes.size + 1 + ramp
        demand = max(values[at.inputs + ramps + 1 + ramp], 0.0)
        waiting = demand + values[place] / road.period
        overflow = waiting - road.ramp_storage[ramp] / road.period  # a full ramp overrides its meter
        rate = max(values[at.inputs + ramp], overflow)
        room = (road.jam_density - values[segment]) / (road.jam_density - point.parameters[CRITICAL_DENSITY])
        flow = max(min(waiting, rate, road.ramp_capacity[ramp] * min(room, 1.0)), 0.0)
        road.merging_flow[segment] += flow
        values[at.following + place] = max(values[place] + road.period * (demand - flow), 0.0)


@inlined
def _next_speed(road: Metanet, point: Point, segment: int) -> float:
    """Relaxation to the equilibrium speed, convection from upstream, anticipation of the density ahead, and merging."""
    values = point.values
    segments = road.lanes.size
    density = values[segment]
    speed = values[segments + segment]
    upstream_speed = values[segments + max(segment - 1, 0)]
    is_last = segment == segments - 1
    density_ahead = min(density, point.parameters[CRITICAL_DENSITY]) if is_last else values[segment + 1]
    desired = equilibrium_speed(density, point.parameters)
    if road.speed_limit[segment] != NONE:
        desired = min(desired, point.parameters[road.speed_limit[segment]])

    crowding = road.length * (max(density, 0.0) + road.density_offset)
    relaxation = (desired - speed) / road.relaxation_time
    convection = speed * (upstream_speed - speed) / road.length
    anticipation = road.anticipation * (density_ahead - density) / (road.relaxation_time * crowding)
    merging = road.merging * road.merging_flow[segment] * speed / (road.lanes[segment] * crowding)
    noise = road.process_sd * values[point.at.noise + segment]
    return float(np.maximum(speed + road.period * (relaxation + convection - anticipation - merging) + noise, 0.0))


@implements(f, Metanet)
def _advance(road: Metanet, point: Point) -> None:
    at = point.at
    values = point.values
    segments = road.lanes.size
    _release_ramps(road, point)

    queue = values[2 * segments]
    demand = max(values[at.inputs + road.ramp_segment.size], 0.0)
    inflow = min(demand + queue / road.period, _entrance_capacity(road, values[segments], point.parameters))
    values[at.following + 2 * segments] = max(queue + road.period * (demand - inflow), 0.0)

    for segment in range(segments):
        outflow = _outflow(road, segment, values[segment], values[segments + segment], point.parameters)
        gained = road.period * (inflow + road.merging_flow[segment] - outflow)
        values[at.following + segment] = values[segment] + gained / (road.length * road.lanes[segment])
        values[at.following + segments + segment] = _next_speed(road, point, segment)
        place = road.exit_share[segment]
        exiting = 0.0 if place == NONE else min(max(point.parameters[place], 0.0), 1.0) * outflow
        road.departed[0] += road.period * exiting
        inflow = outflow - exiting
    road.departed[0] += road.period * inflow


@implements(h, Metanet)
def _measure(road: Metanet, point: Point) -> None:
    at = point.at
    first_noise = at.noise + road.lanes.size
    for k in range(road.measurement_sd.size):
        point.values[at.true + k] = point.values[k]
        point.values[at.measured + k] = point.values[k] + road.measurement_sd[k] * point.values[first_noise + k]

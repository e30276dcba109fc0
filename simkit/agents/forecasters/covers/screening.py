"""Which readings a ladder of covers believes."""

import math

from simkit.agents.forecasters.covers.bank import predictor_at
from simkit.agents.forecasters.covers.ladder import Ladder, Outputs, extent_of, leader
from simkit.compiling.kernels import inlined
from simkit.interfaces.history import slot
from simkit.methods.armax import variance_at
from simkit.signals.wild_readings import WILD, admits

# A smooth signal is predicted so well that a small real shock looks wild. So an error within this many usual changes
# of the reading is believed, unless the signal has shown itself to be given to spikes.
USUAL_MOVES = 10.0
LEAP_MEMORY = 4.0  # leaps
MOVEMENT_MEMORY = 1000.0  # readings
LENIENCE = 1.05  # by which each refusal widens the gate, so that what happens one time in ten is no outlier for long


@inlined
def is_believed(ladder: Ladder, output: int, tick: int, reading: float, error: float) -> bool:
    """Whether a reading is no outlier. Each is judged once, and is then marked as fresh if it is believed."""
    outputs = ladder.outputs
    verdicts = outputs.gate.verdicts[slot(outputs.gate.verdicts, tick)]
    if abs(verdicts[output]) != tick + 1:
        rung, lane = leader(ladder, output)
        variance = outputs.covariance[output, output] * variance_at(predictor_at(ladder.predictors, rung, lane), tick)
        if _judge(outputs, output, reading, error, math.sqrt(variance)):
            verdicts[output] = tick + 1
            outputs.fresh[output] = 1
        else:
            verdicts[output] = -tick - 1
    return bool(verdicts[output] > 0)


@inlined
def _judge(outputs: Outputs, output: int, reading: float, error: float, deviation: float) -> bool:
    """A reading must be far both from its prediction and from the last reading, so a poor model cannot shut out the
    data that would mend it. A controller has screened its readings already."""
    gate = outputs.gate.gate
    change = reading - outputs.last[output]
    surprise = change if abs(change) < abs(error) else error
    is_repeat = reading == gate.last_value[output]
    _note_leap(outputs, output, reading, change if abs(surprise) > WILD * deviation else 0.0)
    is_spiky = outputs.spikes[output] > 0.5
    allowance = 0.0 if is_spiky else USUAL_MOVES * math.sqrt(outputs.movement[output])
    extent = 0.0 if is_spiky else extent_of(outputs, output)
    if not (outputs.gate.screened or admits(gate, output, reading, surprise, deviation, allowance, extent)):
        if not is_repeat:  # a fault code repeats itself
            gate.usual[output] *= LENIENCE
        return False
    count = min(outputs.rows[output] + 1.0, MOVEMENT_MEMORY)
    outputs.movement[output] += (change * change - outputs.movement[output]) / count
    outputs.last[output] = reading
    return True


@inlined
def _note_leap(outputs: Outputs, output: int, reading: float, leap: float) -> None:
    """Learn whether this signal's leaps are spikes, by whether this reading takes back most of the one before it."""
    earlier = outputs.leap[output]
    outputs.leap[output] = leap
    if earlier != 0.0:
        taken_back = (outputs.gate.gate.last_value[output] - reading) / earlier
        is_spike = 1.0 if taken_back > 0.5 else 0.0
        outputs.spikes[output] += (is_spike - outputs.spikes[output]) / LEAP_MEMORY
        outputs.leap[output] = 0.0  # the way back is no leap of its own

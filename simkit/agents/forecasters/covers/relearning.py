"""What a controller's ladder of covers does when the data suddenly contradict it.

Under feedback, a step of the load looks just like a change of the gain, even of its sign: the input goes down while the
output goes up. A load is far more common, so the first errors are put down to the offset.

If the errors go on, the estimate rests on a few rows for a while, and may have any gain. A law that trusted it would
make moves hundreds of times too large, so its moves are kept within a trust region.
"""

from simkit.agents.forecasters.covers.bank import LANES
from simkit.agents.forecasters.covers.ladder import NOISE_MEMORY, Ladder, Outputs
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import slot

# Noise hardly ever reaches either of these, which are relative to the usual squared error.
CONTRADICTING_SQUARE = 16.0  # of one error
CONTRADICTING_SURGE = 4.0  # the mean square of the last few
LOAD_ROWS = 2  # that are put down to a load, which may have begun between two readings
LASTING_SQUARE = 4.0  # of a later error, over the usual one, which shows that there is more to learn
RELEARNING_ROWS = 20  # after the last contradiction: about as many as a model has parameters
LONGEST_EXCUSE = 100  # rows of relearning, after which the watchdog no longer waits for it
TRUSTED_MOVE = 0.2  # of the range that an input has had


@inlined
def answer_contradiction(ladder: Ladder, output: int, tick: int, error: float, square: float) -> None:
    """Before a reading is learned. `error` is the mixture's, and `square` is its square over the usual one."""
    outputs = ladder.outputs
    _count_row(outputs, output, square)
    if outputs.rows_relearned[output] > LOAD_ROWS:
        if square > LASTING_SQUARE:
            outputs.restrained[output] = 1
    elif outputs.rows_relearned[output] > 0:
        readings = ladder.predictors.outputs[output * ladder.orders]
        expected_change = outputs.reading[output] - error - readings[slot(readings, tick - 1), 0]
        if abs(error) > abs(expected_change):  # a smaller error may well be that of a gain
            _doubt_offsets(ladder, output, square)


@inlined
def _count_row(outputs: Outputs, output: int, square: float) -> None:
    """Begin a spell of relearning, go on with it, or end it."""
    is_contradiction = square > CONTRADICTING_SQUARE or outputs.surge[output] > CONTRADICTING_SURGE
    if is_contradiction and outputs.rows[output] > NOISE_MEMORY:  # the first errors have no usual size
        outputs.rows_to_relearn[output] = RELEARNING_ROWS
    if outputs.rows_to_relearn[output] > 0:
        outputs.rows_to_relearn[output] -= 1
        outputs.rows_relearned[output] += 1
    else:
        outputs.rows_relearned[output] = 0
        outputs.restrained[output] = 0


@outlined
def _doubt_offsets(ladder: Ladder, output: int, square: float) -> None:
    """Make the offset of every model of an output so uncertain that it alone could have caused this error."""
    models = ladder.models
    for rung in range(output * ladder.orders, (output + 1) * ladder.orders):
        offset = ladder.layout.size[rung] - 1
        for lane in range(LANES):
            gradient = models.row[rung, offset, lane]
            models.precision[rung, offset, lane] = min(models.precision[rung, offset, lane], gradient**2 / square)


def needs_time(ladder: Ladder) -> bool:
    """The port `is_relearning`."""
    return bool(0 < ladder.outputs.rows_relearned[ladder.target] <= LONGEST_EXCUSE)


def shorten_moves(ladder: Ladder, moves: Floats) -> None:
    """The port `restrain_moves`. All moves shrink alike, so that they keep their direction."""
    if ladder.outputs.restrained[ladder.target] == 0 or not ladder.may_wait:
        return
    excess = 1.0
    for moved in range(moves.size):
        extent = ladder.window.high[1 + moved] - ladder.window.low[1 + moved]
        if extent > 0.0:
            excess = max(excess, abs(moves[moved]) / (TRUSTED_MOVE * extent))
    for moved in range(moves.size):
        moves[moved] /= excess

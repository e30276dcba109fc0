"""What a control law implements, and what it is told. A law may also implement the ports `learn` and `diagnose`."""

from typing import NamedTuple

from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import generic
from simkit.interfaces.history import History
from simkit.methods.reaction_curve import ReactionCurve
from simkit.signals.sensors import Sensors


class LoopStatus(NamedTuple):
    sensors: Sensors
    reaction: ReactionCurve  # what is known of the plant's time scale; a law that learns the plant keeps it up to date
    previous: Floats  # the inputs that were held a tick before the present ones
    applied: Scratch[Floats]  # the inputs of the last tick; behind a link's delay, those that were asked for
    steady: Floats  # their mean while the errors were last small
    resumed: Ints  # for each input, 1 if the law did not choose its last value, and must go on from it without a bump
    interrupted: Scratch[Ints]  # (1,): the plant has moved while the controller was not running
    automatic: Scratch[Ints]  # (1,): `steer` will be called at this tick
    shortfall: Scratch[Floats]  # in a structure, what was applied less what this loop asked for
    condition: Ints  # (1,): a law may set it to LEARNING, or to the fault of a sensor that it screens itself


class PolicyStatus(NamedTuple):
    """What a policy is told in place of a `LoopStatus`."""

    resumed: Ints  # for each input, 1 if the law did not choose its last value


Status = LoopStatus | PolicyStatus


@generic
def observe(law: object, status: Status, history: History, now: int, in_control: bool) -> None:
    """Called at every tick, in any mode."""


@generic
def steer(law: object, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """Called after that, in automatic. The arguments are those of the port `act`."""

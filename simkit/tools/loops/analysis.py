"""The analysis of one loop in service. `audit` and `identify` both call it, so that they cannot disagree."""

from dataclasses import dataclass

from simkit.methods.process import Friction
from simkit.signals.oscillation import Oscillation
from simkit.tools.loops.cycles import Cycle, find_cycle
from simkit.tools.loops.friction import Stiction, find_stiction
from simkit.tools.loops.performance import Performance, assess_performance
from simkit.tools.loops.service import Service
from simkit.tools.loops.stretches import Loop, Signal

COMPRESSED = 3.0  # rows for each real sample, beyond which lines mislead (Thornhill, Choudhury and Shah, 2004)


@dataclass(frozen=True)
class LoopAnalysis:
    """What a loop's stretches in automatic show. Times are in rows.

    Attributes
    ----------
    stiction
        The valve, if it sticks.
    cycle
        The error's regular cycle, if it has one.
    performance
        Under the controller's latest settings. None without a set point, or without a stretch that is long enough.
    is_overcompressed
        The historian drew straight lines over so many rows that the valve cannot be judged.
    """

    stiction: Stiction | None = None
    cycle: Cycle | None = None
    performance: Performance | None = None
    is_overcompressed: bool = False

    @property
    def friction(self) -> Friction | None:
        """Of a valve that sticks, in the units of the controller's output."""
        return self.stiction.friction if self.stiction else None

    @property
    def oscillation(self) -> Oscillation | None:
        """The cycle's period and amplitude."""
        return self.cycle.oscillation if self.cycle else None


def analyse_loop(inputs: Signal, output: Signal, loop: Loop) -> LoopAnalysis:
    """Look for friction, a cycle and slowness, in every stretch in automatic.

    Parameters
    ----------
    inputs, output
        The controller's output, and the measurement.
    loop
        What `read_loop` made of them.

    Returns
    -------
    LoopAnalysis
    """
    service = Service.of(inputs, output, loop)
    is_overcompressed = output.samples.straight > 1 - 1 / COMPRESSED
    if not service.stretches:
        return LoopAnalysis(cycle=find_cycle(service), is_overcompressed=is_overcompressed)
    as_tuned_now = Service.of(inputs, output, loop, loop.tuned_at) if loop.tuned_at else service
    can_be_timed = loop.setpoint is not None and bool(as_tuned_now.stretches)
    performance = assess_performance(as_tuned_now) if can_be_timed else None
    is_slow = performance is not None and performance.is_sluggish
    return LoopAnalysis(
        stiction=None if is_overcompressed else find_stiction(service, has_symptom=is_slow),
        cycle=find_cycle(service),
        performance=performance,
        is_overcompressed=is_overcompressed,
    )

"""The settings that all adaptive controllers share, and what they tell of a run."""

from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.config.errors import under
from simkit.config.settings import NonNegative
from simkit.controllers.pid import Loops, Tuning, no_loops
from simkit.controllers.watchdog import Journal
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.roles import ControllerSettings

_PHASES = ("probed again", "took over", "fell back")


class GuardedSettings(ControllerSettings):
    fallback: Tuning | None = None
    """A PID that acts while there is no model to trust. By default the inputs are held."""
    probe: NonNegative | None = None
    """The largest test signal that is added meanwhile. By default a tenth of an input's range; without limits, 1 or a
    tenth of the first input."""

    def self_tuning_law(self, context: Context) -> Any:
        """A state that implements `design`, `rescale` and `steer`."""
        raise NotImplementedError

    def ranges(self, context: Context) -> Floats:
        """Of the inputs. One without limits is taken to have ten times the room of its probe."""
        limits = context.actuators or unlimited(len(context.moved))
        span = limits.high - limits.low
        return np.where(np.isfinite(span), span, np.maximum(np.abs(limits.initial), 10.0 * (self.probe or 1.0)))

    def largest_probe(self, context: Context) -> Floats:
        return self.ranges(context) / 10 if self.probe is None else np.full(len(context.moved), float(self.probe))

    def fallback_loops(self, context: Context) -> Loops:
        with under("fallback"):
            return self.fallback.loops(context) if self.fallback else no_loops(context)

    def findings(self, state: Any, context: Context) -> list[str]:
        journal: Journal = state.journal
        count, kept = int(journal.length[0]), len(journal.entries)
        told = [
            f"{_PHASES[phase]} after {context.time.duration_text(tick)}"
            for tick, phase in journal.entries[:count].tolist()
        ]
        if count > kept:
            told.insert(-1, f"changed {count - kept:,} more times")
        return [f"It probed, then {', then '.join(told)}." if told else "It was still probing at the end."]

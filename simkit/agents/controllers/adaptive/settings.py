"""The settings that all adaptive controllers share, and what they tell of a run."""

import numpy as np

from simkit.agents.controllers.adaptive.supervisor import NoTuner, Supervisor, self_tuner_of
from simkit.agents.controllers.adaptive.tuner import new_tuner
from simkit.agents.controllers.laws.pid import Tuning, no_pid
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, cell, counter
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import NonNegative
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.modes import IN_CHARGE, KEPT, TESTING, new_journal
from simkit.interfaces.roles import ControllerSettings
from simkit.signals.watchdog import new_watchdog

PROBES_IN_RANGE = 10.0
PROCESS_DIAGNOSTICS = ["parameter/gain_per_tick", "parameter/decay_per_tick", "parameter/dead_ticks"]
_PHASES = ("probed again", "took over", "fell back", "stopped at its steady input")


class AdaptiveSettings(ControllerSettings):
    fallback: Tuning | None = None
    """A PID that acts while there is no model to trust. By default the inputs are held."""
    probe: NonNegative | None = None
    """The largest test signal that is added meanwhile. By default a tenth of an input's range; without limits, 1 or a
    tenth of the first input."""

    def tuned_law(self, context: Context) -> object:
        """For the self-tuner: a state that implements `design`, `rescale` and `steer_flows`."""
        raise NotImplementedError

    def supervised(self, context: Context, agent: Parts, horizon: int = 0, guarded: bool = True) -> Supervisor:
        """An input without limits is taken to have as much room as one whose probe is the same."""
        limits = context.loop.actuators or unlimited(len(context.moved))
        span = limits.high - limits.low
        probe = self.probe or 1.0
        guess = np.maximum(np.abs(limits.initial), PROBES_IN_RANGE * probe)
        ranges: Floats = np.where(np.isfinite(span), span, guess)
        largest = ranges / PROBES_IN_RANGE if self.probe is None else np.full(ranges.size, float(self.probe))
        with under("fallback"):
            fallback = self.fallback.law(context) if self.fallback else no_pid(context)
        tuner = new_tuner(self.tuned_law(context), context, ranges, largest) if guarded else NoTuner()
        watchdog = new_watchdog(len(context.targets), limits.initial)
        return Supervisor(
            agent=agent,
            tuner=tuner,
            guarded=guarded,
            horizon=float(horizon),
            largest_probe=largest,
            on_agent=counter(len(agent)),
            fallback=fallback,
            watchdog=watchdog,
            journal=new_journal(TESTING),
            base=limits.initial,
            begun=counter(),
            retests=counter(),
            overwhelmed=counter(),
            trouble=counter(),
            revised=cell(),
            revised_at=counter(),
        )

    def retune(self, law: Supervisor, context: Context) -> None:
        if law.guarded:
            self_tuner_of(law).outdated[0] = 1
        if self.fallback:
            self.fallback.retune(law.fallback, context)

    def findings(self, law: Supervisor, context: Context) -> list[str]:
        if not law.guarded:
            return []
        entries = law.journal.entries()
        began_in_charge = bool(entries) and entries[0][:2] == (0, IN_CHARGE)  # on a model that it was given
        if began_in_charge:
            del entries[0]
        told = [f"{_PHASES[phase]} after {context.time.duration_text(tick)}{why}" for tick, phase, why in entries]
        if (count := int(law.journal.length[0])) > KEPT:
            told.insert(-1, f"changed {count - KEPT:,} more times")

        sentences = []
        if told:
            opening = "It began in charge" if began_in_charge else "It probed"
            sentences.append(f"{opening}, then {', then '.join(told)}.")
        elif not began_in_charge:
            sentences.append("It was still probing at the end.")
        if len(law.agent) > law.on_agent.item():
            sentences.append("Its watchdog handed the loop to the self-tuner.")
        return sentences


def require_single_loop(context: Context) -> None:
    if (len(context.targets), len(context.moved)) != (1, 1):
        raise InputError("needs a plant with one input and one output; for more, use predictive or lqg.")

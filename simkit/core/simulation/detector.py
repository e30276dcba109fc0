"""A change detector as users hold it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats, Scratch
from simkit.compiling.kernels import implements
from simkit.core.simulation.loop import EMPTY, Loop
from simkit.core.simulation.python_state import HoldsPython
from simkit.core.simulation.streaming import Streaming
from simkit.interfaces.alarms import KEPT, Alarms, Change, new_alarms, noted, raise_alarm
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import learn
from simkit.interfaces.python_parts import PythonAgent
from simkit.interfaces.roles import DetectorSettings


class ChangeWatcher(Streaming):
    """Raises alarms from past rows alone. Make one with `simkit.make_agent("change_detector")`."""

    def __init__(self, settings: DetectorSettings, context: Context, block: Block | None = None) -> None:
        super().__init__(settings, context, Loop(context, Parts([block or settings.build(context)], learn)))
        self._alarms: dict[int, Change] = {}
        self.parameters: dict[str, float] = {}

    @property
    def _noted(self) -> Alarms:
        return self.loop.state.agents[0].state.alarms

    @property
    def alarms(self) -> list[Change]:
        """All so far, or for one that was saved, from its newest 32 on. The last may be renamed as 40 more rows
        come."""
        self._alarms |= noted(self._noted, (self.context.targets[0], *self.context.inputs))
        return list(self._alarms.values())

    def observe(self, values: Mapping[str, float | None]) -> Change | None:
        """Take the next tick's `values`, by name. Returns the alarm that they raise, if any."""
        before = self._noted.length[0]
        self._read(values, self.context.signals)
        self.loop.run(self._chunk)
        return self.alarms[-1] if self._noted.length[0] > before else None

    def learn(self, rows: Any) -> list[Change]:
        """Take many ticks at once, as a forecaster does. Returns their alarms."""
        before, rows = len(self.alarms), self._table(rows)
        size = 5 * KEPT if self.compiled else KEPT  # no more alarms than the block keeps
        for start in range(0, len(rows), size):
            count = self._noted.length[0]
            self.loop.run(EMPTY._replace(values=rows[start : start + size]))
            if self._noted.length[0] > count:
                self._alarms |= noted(self._noted, (self.context.targets[0], *self.context.inputs))
        return self.alarms[before:]

    def findings(self) -> list[str]:
        """The first few alarms, in words."""
        return [own.sentence(self.context.time) for own in self.alarms[:3] if not np.isnan(own.after)]

    def __repr__(self) -> str:
        return (
            f"<{self.settings.type} on {self.context.targets[0]}: {len(self.alarms)} alarm(s) in {self.tick + 1} ticks>"
        )


class _Proxy(NamedTuple):
    python: Callback
    alarms: Alarms
    row: Scratch[Floats]  # the signals, and last the answer


@implements(learn, _Proxy)
def _ask(proxy: _Proxy, history: History, now: int) -> None:
    for signal in range(proxy.row.size - 1):
        proxy.row[signal] = read(history, now, signal)
    call_python(proxy.python, 0)
    if proxy.row[proxy.row.size - 1]:
        raise_alarm(proxy.alarms, now)


class _PythonBlock(HoldsPython):
    def __init__(self, agent: object, names: tuple[str, ...]) -> None:
        self.agent = agent
        self.names = names
        super().__init__(_Proxy(Callback(self, "detect"), new_alarms(), np.zeros(len(names) + 1)))

    def detect(self) -> None:
        self.state.row[-1] = bool(self.agent.detect(dict(zip(self.names, self.state.row.tolist()))))  # type: ignore[attr-defined]


class PythonDetector(PythonAgent, DetectorSettings):
    """Its `detect` takes a tick's values by name, and returns whether to raise an alarm."""

    def build(self, context: Context) -> Block:
        agent = self.create_agent(context, target=context.targets[0], inputs=context.inputs)
        return _PythonBlock(agent, context.signals)

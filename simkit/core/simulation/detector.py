"""A change detector as users hold it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats, Scratch
from simkit.compiling.kernels import implements
from simkit.core.simulation.loop import EMPTY, Loop
from simkit.core.simulation.python_state import HoldsPython
from simkit.core.simulation.streaming import Rows, Streaming
from simkit.interfaces.alarms import KEPT, Alarms, Change, new_alarms, noted, raise_alarm
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import learn
from simkit.interfaces.python_parts import PythonAgent
from simkit.interfaces.roles import DetectorSettings
from simkit.interfaces.user_classes import UserDetector

LEAST_ALARM_GAP = 5  # ticks between two alarms of a built-in detector
ALARMS_TOLD = 3


class ChangeWatcher(Streaming):
    """A change detector that is fed one tick at a time. Make one with `simkit.make_agent("change_detector")`.

    It raises its alarms from past rows alone.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=600)
    >>> detector = simkit.make_agent("change_detector")
    >>> alarms = detector.learn(noise + np.repeat([0.0, 8.0], 300))
    >>> alarms[0].kind
    'offset'
    """

    def __init__(self, settings: DetectorSettings, context: Context, block: Block | None = None) -> None:
        super().__init__(settings, context, Loop(context, Parts([block or settings.build(context)], learn)))
        self._alarms: dict[int, Change] = {}
        self.parameters: dict[str, float] = {}

    @property
    def _noted(self) -> Alarms:
        return self.loop.state.agents[0].state.alarms

    @property
    def alarms(self) -> list[Change]:
        """All alarms so far or, for a detector that was saved, from its newest 32 on.

        The last one's kind may still change, as the next 40 rows come.
        """
        self._collect_alarms()
        return list(self._alarms.values())

    def observe(self, values: Mapping[str, float | None]) -> Change | None:
        """Take the next tick's values.

        Parameters
        ----------
        values : mapping
            Each signal's value, by name. One that is NaN, None or left out is missing.

        Returns
        -------
        Change or None
            The alarm that they raise, if any.
        """
        count_before = self._noted.length[0]
        self._read(values, self.context.signals)
        self.loop.run(self._chunk)
        return self.alarms[-1] if self._noted.length[0] > count_before else None

    def _collect_alarms(self) -> None:
        """Copy the alarms out of the block, which keeps only the newest."""
        self._alarms |= noted(self._noted, (self.context.targets[0], *self.context.inputs))

    def learn(self, rows: Rows) -> list[Change]:
        """Take many ticks at once, and return their alarms. `rows` is as in `Agent.learn`."""
        count_before = len(self.alarms)
        table = self._table(rows)
        size = LEAST_ALARM_GAP * KEPT if self.compiled else KEPT  # no more alarms than the block keeps
        for start in range(0, len(table), size):
            count = self._noted.length[0]
            self.loop.run(EMPTY._replace(values=table[start : start + size]))
            if self._noted.length[0] > count:
                self._collect_alarms()
        return self.alarms[count_before:]

    def findings(self) -> list[str]:
        """Return the first few alarms, in words."""
        first_alarms = self.alarms[:ALARMS_TOLD]
        return [alarm.sentence(self.context.time) for alarm in first_alarms if not np.isnan(alarm.after)]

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
    def __init__(self, agent: UserDetector, names: tuple[str, ...]) -> None:
        self.agent = agent
        self.names = names
        super().__init__(_Proxy(Callback(self, "detect"), new_alarms(), np.zeros(len(names) + 1)))

    def detect(self) -> None:
        values = dict(zip(self.names, self.state.row.tolist()))
        self.state.row[-1] = bool(self.agent.detect(values))


class PythonDetector(PythonAgent, DetectorSettings):
    """Its `detect` takes a tick's values by name, and returns whether to raise an alarm."""

    def build(self, context: Context) -> Block:
        agent = self.create_agent(context, target=context.targets[0], inputs=context.inputs)
        return _PythonBlock(agent, context.signals)

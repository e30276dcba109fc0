"""One controller's replication with feedback. Every controller meets the same random draws."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from simkit.core.context import Actuators
from simkit.core.controller import Controller, decide, limited, record_inputs
from simkit.core.schedule import Track
from simkit.core.steps import annotate, drive, sample
from simkit.core.tape import Mailbox, Tape, deliver, new_mailbox, new_tape, post, read
from simkit.core.world import Replication, Stretch, World
from simkit.engine.links import Channel, Link, LinkRun, transmit
from simkit.jit import Floats, Ints, kernel, loop_for, step


class Path(NamedTuple):
    """A link, what is in flight on it, and what has come out of it."""

    channel: Channel
    mailbox: Mailbox
    tape: Tape


class Actuator(NamedTuple):
    limits: Actuators
    held: Floats
    command: Floats
    wanted: Floats  # the newest command that has arrived
    stamp: Ints  # the tick at which that was sent


class Record(NamedTuple):
    """A block of the loop, a row for each tick."""

    setpoints: Floats  # runs on by the preview
    true: Floats
    inputs: Floats
    noted: Ints
    notes: Floats


@step
def _send(path: Path, i: int, now: int, values: Floats) -> None:
    for signal in range(values.size):
        value, delay = transmit(path.channel, i, now, signal, values[signal])
        post(path.mailbox, path.tape, now, signal, value, delay)
    deliver(path.mailbox, path.tape, now)


@step
def _actuate(actuator: Actuator, path: Path, now: int) -> None:
    """Follow the newest command that has arrived. One that was overtaken is ignored."""
    for k in range(actuator.held.size):
        for tick in range(max(path.tape.changed[0], actuator.stamp[k] + 1), now + 1):
            if not np.isnan(read(path.tape, tick, k)):
                actuator.wanted[k], actuator.stamp[k] = read(path.tape, tick, k), tick
        actuator.held[k] = limited(actuator.limits, k, actuator.wanted[k], actuator.held[k])
    path.tape.changed[0] = now + 1


@kernel
def _close(
    state: Any,
    plant: Any,
    sensor: Path,
    commands: Path,
    actuator: Actuator,
    first: int,
    measured: Floats,
    bound: float,
    record: Record,
) -> int:
    """Returns how many ticks were run, which is fewer than all if the loop diverged."""
    ticks, taken = record.true.shape[0], 0
    preview = record.setpoints.shape[0] - ticks
    for i in range(ticks):
        now = first + i
        sample(plant, i, actuator.held, record.true[i], measured)
        for k in range(measured.size):
            if not abs(record.true[i, k]) <= bound:
                return i
        _send(sensor, i, now, measured)
        decide(state, sensor.tape, now, record.setpoints[i : i + 1 + preview], actuator.held, actuator.command)
        for k in range(actuator.held.size):
            if not np.isfinite(actuator.command[k]):
                return i
        _send(commands, i, now, actuator.command)
        _actuate(actuator, commands, now)
        record_inputs(sensor.tape, now, actuator.held)
        drive(plant, i, actuator.held)
        for k in range(actuator.held.size):
            record.inputs[i, k] = actuator.held[k]
        if taken < record.noted.size and record.noted[taken] == i:
            annotate(state, record.notes[taken])
            taken += 1
    return ticks


class Loop(NamedTuple):
    """A scenario's closed loop, apart from its controller."""

    world: World
    sensor: Link
    actuator: Link
    preview: int
    bound: float

    def run(
        self, controller: Controller, replication: Replication, setpoints: list[Track], size: int, stride: int
    ) -> Iterator[tuple[int, Record, Stretch]]:
        """Each block's first tick, record and truth. Notes are taken at every multiple of `stride`, if it is not 0.

        It ends early if the loop passes its bound.
        """
        context, streams, held = controller.context, replication.streams, controller.held
        run, (p, m) = self.world.start(replication), (len(context.targets), len(context.inputs))
        sensor = LinkRun(self.sensor, "sensor", context.targets, context.dt, streams)
        commands = LinkRun(self.actuator, "actuator", context.inputs, context.dt, streams)
        sensed, commanded = new_mailbox(p, context.patience), new_mailbox(m, context.patience)
        arrived = new_tape(m, context.patience)
        actuator = Actuator(controller.actuators, held, held.copy(), held.copy(), np.full(m, -1))
        wanted = np.empty((0, p))
        for start in range(0, self.world.steps, size):
            stop = min(start + size, self.world.steps)
            fresh = [track.values(start + len(wanted), stop + self.preview) for track in setpoints]
            wanted = np.vstack([wanted, np.column_stack(fresh)])
            noted = np.arange(-start % stride, stop - start, stride) if stride else np.empty(0, np.int64)
            notes = np.zeros((noted.size, len(controller.note_names)))
            record = Record(wanted, np.empty((stop - start, p)), np.empty((stop - start, m)), noted, notes)
            plant, truth = run.plant(start, stop)
            done = loop_for(_close, controller.state, plant)(
                controller.state,
                plant,
                Path(sensor.channel(start, stop), sensed, controller.tape),
                Path(commands.channel(start, stop), commanded, arrived),
                actuator,
                start,
                np.empty(p),
                self.bound,
                record,
            )
            controller.clock[0] = start + done - 1
            kept = noted < done
            yield (
                start,
                Record(wanted[:done], record.true[:done], record.inputs[:done], noted[kept], notes[kept]),
                truth,
            )
            if done < stop - start:
                return
            wanted = wanted[stop - start :]

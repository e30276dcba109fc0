"""The rows in which a controller was in charge, as the analyses of friction, cycles and speed all read them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.tools.loops.feedback import RunningController
from simkit.tools.loops.stretches import Kind, Loop, Signal
from simkit.tools.loops.windows import SHORT_BREAK, Episode, stretches_of

FEWEST_SAMPLES = 60  # on end in automatic, to judge the control by
LONGEST_GAP = 4  # times the usual short break: a gap in the readings that does not end a stretch


@dataclass(frozen=True)
class Service:
    """A loop's signals, with a value in every row, and its stretches in automatic. Times are in rows."""

    inputs: Signal
    output: Signal
    setpoint: Floats | None
    controller: RunningController | None
    errors: Floats  # without a set point, from the measurement's mean
    counted: np.ndarray  # flags the rows in automatic that have a reading
    at_limit: np.ndarray  # flags the rows in which the controller's output is saturated
    spacing: int  # the rows that hold one real sample
    stretches: list[slice]
    first_row: int  # that is judged

    @classmethod
    def of(cls, inputs: Signal, output: Signal, loop: Loop, first_row: int = 0) -> "Service":
        """Gather them from a loop that has been read. Rows before the `first_row` do not count."""
        samples = output.samples
        is_read = samples.real | (samples.filling == "interpolated")
        counted = (loop.kinds == Kind.AUTOMATIC) & is_read
        counted[:first_row] = False
        spacing = max(samples.period, round(1 / (1 - min(samples.straight, 0.99))))
        mean = output.filled[counted].mean() if counted.any() else 0.0
        return cls(
            inputs=inputs,
            output=output,
            setpoint=loop.setpoint,
            controller=loop.controller,
            errors=(mean if loop.setpoint is None else loop.setpoint) - output.filled,
            counted=counted,
            at_limit=loop.kinds == Kind.SATURATED,
            spacing=spacing,
            stretches=stretches_of(counted, LONGEST_GAP * spacing, FEWEST_SAMPLES),
            first_row=first_row,
        )

    @property
    def rows(self) -> int:
        """In all the stretches."""
        return sum(stretch.stop - stretch.start for stretch in self.stretches)

    @cached_property
    def plant_sign(self) -> float:
        """The sign of the plant's gain. On average, a controller that holds it moves with the error times that."""
        if self.controller:
            return self.controller.sign
        moves = np.diff(self.inputs.filled, prepend=self.inputs.filled[0])
        return 1.0 if moves @ (self.errors * self.counted) >= 0 else -1.0

    @cached_property
    def covariances(self) -> Floats:
        """The errors' autocovariance, pooled over the stretches, at each multiple of the measurement's period."""
        return self.autocovariance(self.stretches)

    @property
    def recovery_time(self) -> float:
        """The rows in which an error falls to 1/e of itself."""
        return self.output.samples.period * decay_time(self.covariances)

    def extent(self, windows: list[slice], episode: Episode) -> slice:
        """Return the rows of an episode. One that holds in the first or the last window reaches the record's end."""
        start = windows[episode.first].start if episode.first > 0 else self.first_row
        stop = windows[episode.stop - 1].stop if episode.stop < len(windows) else self.errors.size
        return slice(start, stop)

    def autocovariance(self, spans: list[slice]) -> Floats:
        """Return that of the errors in these spans, about 0, since an offset is an error too.

        A long gap is left out. A short one keeps the last reading, since scattered holes would give each lag a
        different sample, and the result need then be no autocovariance at all.
        """
        rows = np.arange(self.counted.size)
        is_covered = rows - np.maximum.accumulate(np.where(self.counted, rows, 0)) <= SHORT_BREAK
        longest = max(span.stop - span.start for span in spans)
        size = 2 * fft.next_fast_len(longest, real=True)
        powers = np.zeros((2, size // 2 + 1))
        for span in spans:
            counted = is_covered[span]
            powers += np.abs(fft.rfft([self.errors[span] * counted, counted], size)) ** 2
        products, pairs = fft.irfft(powers, size)[:, : longest : self.output.samples.period]
        return np.asarray(products / np.maximum(pairs, pairs[0] / 4))


def decay_time(covariances: Floats, share: float = math.exp(-1)) -> float:
    """Return the lags in which an autocovariance, apart from its white noise, falls to a `share` of itself."""
    if covariances.size < 2 or covariances[1] <= 0:
        return 0.0
    correlations = np.append(covariances[1:] / covariances[1], 0.0)
    lag = int(np.argmax(correlations < share))
    return float(lag - (share - correlations[lag]) / (correlations[lag - 1] - correlations[lag]))

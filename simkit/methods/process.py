"""The process model: a valve, a curve, a dead time, and dynamics of low order.

The dynamics are one section, or the sum of two:

    (rate + lead s) / (inertia s² + s + decay)

That is one lag (no inertia), two lags, ringing, an integrator (no decay) or an unstable pole (negative decay), each
with a zero if there is a lead. An integrator with a boundless inertia is a double integrator.
The section's states are its output y, and inertia y' + y - lead u.
"""

import cmath
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel, outlined
from simkit.compiling.properties import cached_property

LEAST_INERTIA = 1e-5  # of a tick: a lone lag is sampled as if it had a second one this short
BOUNDLESS_INERTIA = 1e20  # a lag that is longer, in any unit of time, never shows as one
SERIES_TERMS = 10  # of the exponential's series
SERIES_RADIUS = 0.1  # the squared norm within which those are exact to rounding


@inlined
def _exponential(trace: float, determinant: float, time: float) -> tuple[float, float, float, float]:
    """For a 2×2 matrix A, return a, b, c and d of e^(At) = aI + bA and of its integral cI + dA.

    It is found by scaling and squaring. By the Cayley-Hamilton theorem, A² = trace A - determinant I.
    """
    halvings = 0
    while time * time * (trace * trace + abs(determinant)) > SERIES_RADIUS and halvings < 60:
        time /= 2
        halvings += 1
    a = b = c = d = 0.0
    p = 1.0  # each term of the series is pI + qA
    q = 0.0
    for n in range(1, SERIES_TERMS):
        a += p
        b += q
        c += p * time / n
        d += q * time / n
        next_p = -q * determinant * time / n
        q = (p + q * trace) * time / n
        p = next_p
    for _ in range(halvings):
        next_c = (1.0 + a) * c - b * d * determinant
        d = (1.0 + a) * d + b * c + b * d * trace
        c = next_c
        next_a = a * a - b * b * determinant
        b = 2.0 * a * b + b * b * trace
        a = next_a
    return a, b, c, d


@outlined
def transition(inertia: float, decay: float, time: float) -> tuple[float, float, float, float]:
    """The matrix that carries a section's two states over this time, row by row."""
    a, b, _, _ = _exponential(-1.0 / inertia, decay / inertia, time)
    return a - b / inertia, b / inertia, -b * decay, a


@outlined
def held_effect(rate: float, lead: float, inertia: float, decay: float, time: float) -> tuple[float, float]:
    """What a unit input adds to the two states, if it is held for this time."""
    _, _, c, d = _exponential(-1.0 / inertia, decay / inertia, time)
    quick = lead / inertia
    return (c - d / inertia) * quick + d / inertia * rate, c * rate - d * decay * quick


@inlined
def stem_position(play: float, stem: float, command: float, stiction: float, backlash: float) -> tuple[float, float]:
    """A valve's two states after a command. It takes up its backlash, then sticks until it slips all the way."""
    play = min(max(play, command - 0.5 * backlash), command + 0.5 * backlash)
    return play, play if abs(play - stem) > stiction else stem


def count_turns(values: Floats) -> int:
    """Return how often a signal changes its direction."""
    directions = np.sign(np.diff(values))
    return int(np.count_nonzero(np.diff(directions[directions != 0])))


@inlined
def along_curve(points: Floats, values: Floats, x: float) -> float:
    """Linear interpolation, which goes on straight beyond the ends."""
    low = 0
    high = points.size - 1
    while high - low > 1:
        middle = (low + high) // 2
        if points[middle] <= x:
            low = middle
        else:
            high = middle
    return values[low] + (values[high] - values[low]) * (x - points[low]) / (points[high] - points[low])


@inlined
def move_stem(commands: Floats, starts: Ints, stiction: float, backlash: float, offset: float, out: Floats) -> None:
    """In each segment, the stem begins at the first command plus this share of half the band."""
    for segment in range(starts.size - 1):
        first = starts[segment]
        play = commands[first] + 0.5 * offset * backlash
        stem = play + 0.5 * offset * stiction
        for k in range(first, starts[segment + 1]):
            play, stem = stem_position(play, stem, commands[k], stiction, backlash)
            out[k] = stem


@inlined
def _coefficients(section: Floats) -> tuple[float, float, float, float]:
    """A section's rate, lead, inertia and decay, with some inertia even if it is a lone lag."""
    return section[0], section[1], max(section[2], LEAST_INERTIA), section[3]


@inlined
def respond(section: Floats, dead_time: float, kick: float, inputs: Floats, starts: Ints, out: Floats) -> None:
    """A section's output for held inputs, exactly, in ticks. A dead time down to -1 answers within the tick.

    Each segment begins at rest at its first input, with an output of 0, but for a `kick` to the second state.
    """
    rate, lead, inertia, decay = _coefficients(section)
    is_lone_lag = section[2] == 0.0
    delay = math.floor(dead_time)
    a, b, c, d = transition(inertia, decay, 1.0)
    # The old input acts for the whole tick, and its change for the part that the dead time leaves.
    whole_y, whole_x = held_effect(rate, lead, inertia, decay, 1.0)
    part_y, part_x = held_effect(rate, lead, inertia, decay, 1.0 + delay - dead_time)
    for segment in range(starts.size - 1):
        first = starts[segment]
        last = starts[segment + 1] - 1
        y = kick if is_lone_lag else 0.0
        x = kick
        old = 0.0
        for k in range(first, last + 1):
            out[k] = y
            new = inputs[min(max(k - delay, first), last)] - inputs[first]
            forced_y = whole_y * old + part_y * (new - old)
            forced_x = whole_x * old + part_x * (new - old)
            next_y = a * y + (b * x + forced_y)
            x = c * y + (d * x + forced_x)
            y = next_y
            old = new
            if abs(y) + abs(x) < 1e-200:  # denormal numbers are slow
                y = x = 0.0


@kernel
def _respond(section: Floats, dead_time: float, kick: float, inputs: Floats, starts: Ints, out: Floats) -> None:
    respond(section, dead_time, kick, inputs, starts, out)


@kernel
def _move_stem(commands: Floats, starts: Ints, stiction: float, backlash: float, offset: float, out: Floats) -> None:
    move_stem(commands, starts, stiction, backlash, offset, out)


@kernel
def _along_curve(points: Floats, values: Floats, x: Floats, out: Floats) -> None:
    for k in range(x.size):
        out[k] = along_curve(points, values, x[k])


@kernel
def _sample(section: Floats, part: float, out: Floats) -> None:
    """The transition over a tick, and the effects of an input that is held for the whole tick and for a `part`."""
    rate, lead, inertia, decay = _coefficients(section)
    out[0], out[1], out[2], out[3] = transition(inertia, decay, 1.0)
    out[4], out[5] = held_effect(rate, lead, inertia, decay, 1.0)
    out[6], out[7] = held_effect(rate, lead, inertia, decay, part)


def _whole(values: Floats, starts: Ints | None) -> Ints:
    return np.array([0, values.size]) if starts is None else starts


class Section(NamedTuple):
    """The transfer function (rate + lead s) / (inertia s² + s + decay)."""

    rate: float
    lead: float
    inertia: float
    decay: float

    @property
    def integrates_twice(self) -> bool:
        return self.decay == 0 and self.inertia > BOUNDLESS_INERTIA

    def at(self, s: np.ndarray) -> np.ndarray:
        """Return its transfer function at these complex frequencies."""
        return np.asarray((self.rate + self.lead * s) / (self.inertia * s * s + s + self.decay))

    def polynomials(self) -> tuple[Floats, Floats]:
        """Return its numerator and its denominator in s, highest power first."""
        numerator = np.array([self.lead, self.rate] if self.lead else [self.rate])
        if self.integrates_twice:
            return numerator / self.inertia, np.array([1.0, 0.0, 0.0])
        return numerator, np.array([self.inertia, 1.0, self.decay] if self.inertia else [1.0, self.decay])

    def in_unit(self, unit: float) -> "Section":
        """With time counted in units of this length."""
        return Section(self.rate * unit, self.lead, self.inertia / unit, self.decay * unit)

    def run(self, inputs: Floats, dead_time: float, starts: Ints | None = None, kick: float = 0.0) -> Floats:
        """Return its response to held inputs, as `respond` gives it."""
        inputs = np.array(inputs, float)
        out = np.empty(inputs.size)
        _respond(np.array(self, float), float(dead_time), kick, inputs, _whole(inputs, starts), out)
        return out


DOUBLE_INTEGRATION = Section(rate=1e30, lead=0.0, inertia=1e30, decay=0.0)  # 1 / s²


class Friction(NamedTuple):
    """Of a valve, in the input's units."""

    stiction: float = 0.0
    backlash: float = 0.0

    @property
    def band(self) -> float:
        """How far the command must turn back before the stem moves."""
        return self.stiction + self.backlash

    def stem(self, commands: Floats, starts: Ints | None = None, offset: float = 0.0) -> Floats:
        """Return the stem's positions, as `move_stem` gives them."""
        commands = np.array(commands, float)
        out = np.empty(commands.size)
        _move_stem(commands, _whole(commands, starts), float(self.stiction), float(self.backlash), float(offset), out)
        return out


FRICTIONLESS = Friction()


class Curve(NamedTuple):
    """A static, rising function, as a table."""

    points: tuple[float, ...] = (0.0, 1.0)
    values: tuple[float, ...] = (0.0, 1.0)

    def __call__(self, x: Any) -> Floats:
        x = np.array(x, float)
        _along_curve(np.array(self.points), np.array(self.values), x.reshape(-1), x.reshape(-1))
        return x

    def slope(self, x: Any) -> Floats:
        step = 1e-6 * (self.points[-1] - self.points[0])
        return np.asarray((self(x + step) - self(x - step)) / (2 * step))

    def inverse(self) -> "Curve":
        return Curve(self.values, self.points)


@dataclass(frozen=True)
class Process:
    """One path from an input to an output, as `identify` stores it.

    Its sections are in series, and each is the transfer function (rate + lead s) / (inertia s² + s + decay).
    """

    sections: tuple[Section, ...]
    dead_time: float = 0.0
    friction: Friction = FRICTIONLESS
    curve: Curve | None = None

    @property
    def integrates(self) -> bool:
        return any(section.decay == 0 for section in self.sections)

    @property
    def integrators(self) -> int:
        """How many times it integrates its input."""
        if any(section.integrates_twice for section in self.sections):
            return 2
        return 1 if self.integrates else 0

    def changed(self, factor: float = 1.0, later: float = 0.0) -> "Process":
        """Return it with its gain multiplied, and its dead time lengthened."""
        sections = tuple(
            section._replace(rate=section.rate * factor, lead=section.lead * factor) for section in self.sections
        )
        return dataclasses.replace(self, sections=sections, dead_time=self.dead_time + later)

    def polynomials(self) -> tuple[Floats, Floats]:
        """Return the numerator and the denominator in s, highest power first."""
        numerator = np.zeros(1)
        denominator = np.ones(1)
        for section in self.sections:
            top, bottom = section.polynomials()
            numerator = np.polyadd(np.convolve(numerator, bottom), np.convolve(top, denominator))
            denominator = np.convolve(denominator, bottom)
        size = denominator[-1 - self.integrators]
        first_term = min(np.argmax(numerator != 0), numerator.size - 1)
        return numerator[first_term:] / size, denominator / size

    @cached_property
    def poles(self) -> list[complex]:
        """Those that are not at the origin, slowest first."""
        poles = []
        for section in self.sections:
            if section.inertia and section.decay:
                root = cmath.sqrt(1 - 4 * section.inertia * section.decay)
                poles += [-2 * section.decay / (1 + root), -(1 + root) / (2 * section.inertia)]
            elif section.decay:
                poles.append(complex(-section.decay))
            elif section.inertia and not section.integrates_twice:
                poles.append(complex(-1 / section.inertia))
        return sorted(poles, key=abs)

    @cached_property
    def figures(self) -> dict[str, float]:
        """Its gain, dead time and lags, and its damping, period and lead if it has those.

        An integrator's gain is a rate, and a double integrator's an acceleration. The damping and the period are those
        of its least damped poles.
        """
        numerator, _ = self.polynomials()
        figures = {"gain": numerator[-1], "dead_time": max(self.dead_time, 0.0)}
        figures |= {key: 1 / abs(pole) for key, pole in zip(("lag", "second_lag"), self.poles)}
        if len(self.poles) > 1:
            least_damped = max(self.poles, key=lambda pole: pole.real / abs(pole))
            figures["damping"] = -least_damped.real / abs(least_damped)
            if least_damped.imag:
                figures["period"] = math.tau / abs(least_damped.imag)
        if numerator.size > 1 and numerator[-1]:
            figures["lead"] = numerator[-2] / numerator[-1]
        return {key: float(value) for key, value in figures.items()}

    @property
    def decay_time(self) -> float:
        """The time constant with which its slowest transient dies away."""
        return max((-1 / pole.real for pole in self.poles), default=0.0)

    @property
    def response_time(self) -> float:
        """The dead time and the lags together."""
        return self.figures["dead_time"] + self.decay_time + self.figures.get("second_lag", 0)

    def run(self, commands: Floats, dt: float) -> Floats:
        """The change of the output, from rest at the first command."""
        flows = self.friction.stem(commands)
        if self.curve:
            flows = self.curve(flows)
        delay = max(self.dead_time / dt, -1.0)
        return np.sum([section.in_unit(dt).run(flows, delay) for section in self.sections], axis=0)

    def frequency_response(self, frequencies: Floats, dt: float) -> np.ndarray:
        """Of its linear part, sampled exactly every `dt`, at these radians a tick."""
        delay = max(self.dead_time, 0.0) / dt
        z = np.exp(1j * frequencies)
        sampled = np.empty(8)
        total = np.zeros(z.size, complex)
        for section in self.sections:
            _sample(np.array(section.in_unit(dt), float), 1.0 - delay % 1, sampled)
            a, b, c, d, whole_y, whole_x, part_y, part_x = sampled
            into_y = part_y + (whole_y - part_y) / z
            into_x = part_x + (whole_x - part_x) / z
            integrates = section.decay == 0  # its pole is then kept exactly at 1
            poles = (z - 1) * (z - a * d + b * c) if integrates else (z - a) * (z - d) - b * c
            total += ((z - d) * into_y + b * into_x) / poles
        return np.asarray(total * np.exp(-1j * frequencies * math.floor(delay)))

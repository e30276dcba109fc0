"""From a state-space model to ARMAX polynomials: the innovations form of one output, and its covers of any order."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.armax import ROOT_RADIUS
from simkit.methods.linear import LinearModel, markov_parameters
from simkit.methods.scaling import spectral_radius

RICCATI_STEPS = 500  # at most; a filter that is slower than this to settle is barely worse for stopping here
RESPONSE_TICKS = 400  # of an impulse response, beyond its dead time, to which a cover is fitted
SLOWEST = 0.99  # the pole radius beyond which responses are faded for their information
ROUNDING = 1e-9  # of the largest in a response or a polynomial; what is smaller counts as zero
EXACT = 1e-6  # the relative error of impulse responses within which a cover is the model itself


@dataclass(frozen=True)
class Armax:
    """y[t] = Σ a[k] y[t-1-k] + Σ b[i][k] u_i[t-delays[i]-k] + Σ c[k] e[t-1-k] + e[t], with e of this `variance`."""

    a: Floats
    b: list[Floats]
    c: Floats
    delays: list[int]
    variance: float
    error: float  # the largest relative error of an impulse response, against the model that it was made from

    @property
    def is_exact(self) -> bool:
        """Whether it is that model itself, but for rounding."""
        return self.error <= EXACT


def innovations_form(model: LinearModel) -> tuple[Floats, Floats]:
    """The settled gain of the Kalman predictor, and the covariance of its innovations.

    The Riccati equation is iterated, since a solver fails where there is no noise, or an integrator that none reaches.
    """
    A, _, C, _ = model.matrices
    states = len(A)
    process = model.noise[:states, :states]
    cross = model.noise[:states, states:]
    sensor = model.noise[states:, states:]
    covariance = process
    gain = np.zeros_like(cross)
    for step in range(RICCATI_STEPS):
        innovations = C @ covariance @ C.T + sensor
        deviations = np.sqrt(np.maximum(np.diag(innovations), 1e-300))
        inverse = np.linalg.pinv(innovations / np.outer(deviations, deviations), 1e-12, hermitian=True)
        earlier = gain
        gain = (A @ covariance @ C.T + cross) / deviations @ inverse / deviations
        covariance = A @ covariance @ A.T + process - gain @ innovations @ gain.T
        covariance = (covariance + covariance.T) / 2
        if step > states and np.allclose(gain, earlier, rtol=1e-10, atol=0.0):
            break
    return gain, innovations


class OutputResponses:
    """The impulse responses of one output of a discrete model, from which covers of any order are made.

    The output is driven by its own innovation and by other signals: the model's inputs and then, if `others` names
    any outputs, their innovations. Dead time is taken out of each response, so it costs no order.

    Parameters
    ----------
    model : LinearModel
        It may be unstable, and need have no noise.
    output : int
        The row of C.
    others : list of int
        The outputs whose past readings the predictor also uses.
    """

    def __init__(self, model: LinearModel, output: int, others: list[int]) -> None:
        seen = [output, *others]
        states = len(model.A)
        noises = [*range(states), *(states + row for row in seen)]
        watched = LinearModel(model.A, model.B, model.C[seen], model.D[seen], model.noise[np.ix_(noises, noises)])
        gain, innovations = innovations_form(watched)
        self.variance = float(innovations[0, 0])
        self._covers: dict[int, Armax] = {}
        # An unstable model's responses are discounted, and the polynomials are scaled back.
        self.growth = max(spectral_radius(model.A), 1.0)
        driven = LinearModel(
            model.A / self.growth,
            np.hstack([gain[:, :1], model.B, gain[:, 1:]]) / self.growth,
            model.C[[output]],
            np.hstack([[[1.0]], model.D[[output]], np.zeros((1, len(others)))]),
        )
        responses = markov_parameters(driven, states + RESPONSE_TICKS + 1)[:, 0].T
        inputs = model.B.shape[1]
        self.delays = [_first_lag(response, states) for response in responses[1 : 1 + inputs]] + [1] * len(others)
        self._shifts = [0, *(max(delay - 1, 0) for delay in self.delays)]
        self._responses = np.array([row[shift : shift + RESPONSE_TICKS] for row, shift in zip(responses, self._shifts)])
        # Each input counts as much as all the noise, whatever its units are.
        sizes = np.linalg.norm(self._responses, axis=1)
        deviations = np.sqrt(np.maximum(np.diag(innovations), 0.0))
        noise_size = sizes[0] * deviations[0] or 1.0
        self.weights = np.divide(1.0, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        self.weights[1 + inputs :] = deviations[1:] / noise_size

    def cover(self, order: int) -> Armax:
        """The q-COVER with q = `order` states, by the modified least squares of Mullis and Roberts.

        It has the first q Markov parameters of every input and, with the variance that the fit leaves over added to
        its noise, the first q + 1 output covariances.
        """
        if order not in self._covers:
            self._covers[order] = self._fitted(order)
        return self._covers[order]

    def _fitted(self, order: int) -> Armax:
        """Fit one denominator to all the responses, and give each the numerator that matches its first terms."""
        weighted = self._responses * self.weights[:, None]
        lagged = np.lib.stride_tricks.sliding_window_view(weighted[:, 1:], order + 1, axis=1).reshape(-1, order + 1)
        a = linalg.lstsq(lagged[:, -2::-1], lagged[:, -1], cond=1e-14)[0]
        denominator = np.append(1.0, -a)
        from scipy import signal  # slow to import, and most studies never get here

        numerators = signal.lfilter(denominator, 1.0, self._responses[:, : order + 1])
        padded = np.pad(numerators, ((0, 0), (0, RESPONSE_TICKS - order - 1)))
        misfit = signal.lfilter(1.0, denominator, padded) - self._responses
        error = np.linalg.norm(misfit * self.weights[:, None], axis=1).max()

        # What the denominator leaves unexplained is treated as more noise.
        left_over = np.sum((lagged @ denominator[::-1]) ** 2) / self.weights[0] ** 2
        undiscounting = self.growth ** np.arange(order + 1)
        c, inflation = _spectral_factor(numerators[0] * undiscounting, left_over)
        b = []
        for numerator, shift, delay in zip(numerators[1:], self._shifts[1:], self.delays):
            coefficients = numerator * undiscounting * self.growth**shift
            b.append(coefficients[1:] if delay else coefficients)
        return Armax(a * undiscounting[1:], b, c, self.delays, self.variance * inflation, float(error))

    def smallest_cover(self, most: int, tolerance: float = EXACT) -> Armax:
        """The cover of the lowest order whose responses are within the tolerance, or else that of order `most`."""
        for order in range(1, most):
            if (cover := self.cover(order)).error <= tolerance:
                return cover
        return self.cover(most)


def _first_lag(response: Floats, states: int) -> int:
    """The first lag at which an input has an effect, or 1 if it never has."""
    early = np.abs(response[: states + 1])
    return int(np.argmax(early > ROUNDING * early.max())) if early.any() else 1


def _spectral_factor(numerator: Floats, white: float) -> tuple[Floats, float]:
    """The stable c, and the variance, of a moving average with the spectrum |numerator|² + white."""
    order = numerator.size - 1
    spectrum = np.convolve(numerator, numerator[::-1])
    spectrum[order] += white
    if white > ROUNDING * spectrum[order]:
        roots = np.roots(np.trim_zeros(np.where(np.abs(spectrum) > 1e-14 * spectrum[order], spectrum, 0.0)))
        roots = roots[np.abs(roots) < 1]
    else:  # reflecting the roots keeps more digits than finding the spectrum's double ones
        roots = np.roots(numerator).astype(complex)
        outside = np.abs(roots) > 1
        roots[outside] = 1 / roots[outside].conj()
    inside = ROOT_RADIUS**2  # clear of the bound that the estimator keeps
    roots = roots * inside / np.maximum(np.abs(roots), inside)
    polynomial = np.atleast_1d(np.poly(roots).real)
    return np.pad(polynomial[1:], (0, order - roots.size)), float(spectrum[order] / (polynomial @ polynomial))


def gradient_rows(cover: Armax, order: int, taps: list[int], signal_to_noise: float) -> Floats:
    """Rows G such that G'G is the information in one tick, over the noise variance, on the parameters c, a and b.

    The model is padded to this `order` and to so many `taps` for each driver. Each driver is white, and gives the
    output `signal_to_noise` times the variance that its own innovations do.
    """
    from scipy import signal  # slow to import, and most studies never get here

    denominator = np.append(1.0, -cover.a)
    noise_polynomial = np.append(1.0, cover.c)
    ticks = np.arange(RESPONSE_TICKS)
    impulse = np.eye(1, RESPONSE_TICKS)[0]
    radius = np.abs(np.roots(denominator)).max(initial=0.0)
    fading = min(SLOWEST / max(radius, SLOWEST), 1.0) ** ticks  # keeps the response of an unstable model finite

    def lags(response: Floats, first: int, count: int) -> Floats:
        filtered = signal.lfilter(1.0, noise_polynomial, response)
        return np.tril(linalg.toeplitz(filtered))[:, first : first + count] * fading[:, None]

    noise_response = signal.lfilter(noise_polynomial, denominator, impulse)
    blank = [np.zeros((RESPONSE_TICKS, count)) for count in (order, order, *taps)]
    blocks = [np.hstack([lags(impulse, 1, order), lags(noise_response, 1, order), *blank[2:]])]
    for driver, (numerator, count) in enumerate(zip(cover.b, taps)):
        response = signal.lfilter(numerator, denominator, impulse)
        if size := np.linalg.norm(response * fading):
            columns = [blank[0], lags(response, 1, order), *blank[2:]]
            columns[2 + driver] = lags(impulse, 0, count)
            blocks.append(
                np.hstack(columns) * np.sqrt(signal_to_noise) * np.linalg.norm(noise_response * fading) / size
            )
    return np.vstack(blocks)

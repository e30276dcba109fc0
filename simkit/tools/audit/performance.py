"""How well a loop holds its set point, from its error alone."""

import numpy as np
from scipy import fft, linalg, signal

from simkit.compiling.fields import Floats

ORDER = 20  # of the autoregression, at most


def autocovariance(errors: Floats) -> Floats:
    """About 0, since an offset is an error too."""
    size = 2 * fft.next_fast_len(errors.size, real=True)
    return np.asarray(fft.irfft(np.abs(fft.rfft(errors, size)) ** 2)[: errors.size] / errors.size)


def harris_index(errors: Floats, dead_time: float) -> float:
    """The least variance that any controller could leave, over the error's mean square (Harris, 1989).

    That is the part which cannot be foreseen over the dead time, in rows, and one row more.
    """
    covariances, order = autocovariance(errors - errors.mean()), min(ORDER, errors.size // 10)
    if not covariances[0] > 0:
        return float(not errors.any())
    weights = linalg.solve_toeplitz(
        covariances[:order] * np.append(1 + 1e-9, np.ones(order - 1)), covariances[1 : order + 1]
    )
    response = signal.lfilter([1], np.append(1, -weights), np.eye(1, round(dead_time) + 1)[0])
    return float(
        min((covariances[0] - weights @ covariances[1 : order + 1]) * (response @ response) / np.mean(errors**2), 1.0)
    )


def recovery(errors: Floats) -> tuple[float, float]:
    """The rows in which an error falls to 1/e of itself, and the share of its mean square that is not white noise."""
    covariances = autocovariance(errors)
    if not covariances[1] > 0:
        return 0.0, 0.0
    return float(np.argmax(np.append(covariances[1:], 0) < covariances[1] * np.exp(-1))), float(
        covariances[1] / covariances[0]
    )

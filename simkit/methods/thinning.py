"""Fewer points of a line, for drawing."""

import numpy as np

from simkit.compiling.fields import Floats, Ints


def thinned(values: Floats, bucket: int) -> Ints:
    """The positions of the lowest and the highest value in each bucket, so that no peak is lost."""
    if bucket <= 2:
        return np.arange(values.size)
    rows = np.pad(values, (0, -values.size % bucket), constant_values=np.nan).reshape(-1, bucket)
    starts, missing = np.arange(len(rows)) * bucket, np.isnan(rows)
    lowest, highest = np.where(missing, np.inf, rows).argmin(axis=1), np.where(missing, -np.inf, rows).argmax(axis=1)
    return np.unique(np.concatenate([starts + lowest, starts + highest]))

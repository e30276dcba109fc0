"""Fewer points of a line, for drawing."""

import numpy as np

from simkit.compiling.fields import Floats, Ints


def thinned(values: Floats, bucket: int) -> Ints:
    """The positions of the lowest and the highest value in each bucket, so that no peak is lost."""
    if bucket <= 2:
        return np.arange(values.size)
    padded = np.pad(values, (0, -values.size % bucket), constant_values=np.nan)
    buckets = padded.reshape(-1, bucket)
    is_missing = np.isnan(buckets)
    lowest = np.where(is_missing, np.inf, buckets).argmin(axis=1)
    highest = np.where(is_missing, -np.inf, buckets).argmax(axis=1)
    starts = np.arange(len(buckets)) * bucket
    return np.unique(np.concatenate([starts + lowest, starts + highest]))

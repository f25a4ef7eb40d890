"""The slice step: which run of slices to keep."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np


@lru_cache(maxsize=1024)
def window_length(slices: int, alpha: float) -> int:
    # In floats, ceil(0.1 * 30) is 4.
    return math.ceil(Fraction(str(alpha)) * slices)


def best_window(areas: np.ndarray, length: int) -> tuple[int, int]:
    """(start, stop) of the first run of `length` slices with the largest summed area."""
    running = np.concatenate([[0], np.cumsum(areas, dtype=np.int64)])
    start = int(np.argmax(running[length:] - running[:-length]))
    return start, start + length

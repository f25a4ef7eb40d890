"""Which slices of a scan a model sees.

Each sampler takes the kept slices' lung areas, a count `n`, and a NumPy generator or a seed. It
returns exactly `n` indices in ascending order, distinct wherever the scan has `n` slices.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ctprep.errors import CtprepError

Seed = np.random.Generator | int | None
Sampler = Callable[[ArrayLike, int, Seed], np.ndarray]

GRID_POINTS = 100


def random(areas: ArrayLike, n: int, rng: Seed = None) -> np.ndarray:
    """Uniformly, without replacement."""
    total = len(_checked(areas, n))
    if total <= n:
        return _all_evenly(total, n)
    return np.sort(np.random.default_rng(rng).choice(total, n, replace=False))


def uniform(areas: ArrayLike, n: int, rng: Seed = None) -> np.ndarray:
    """At even steps (CTNet's Algorithm 1). A short scan is drawn from with replacement."""
    total = len(_checked(areas, n))
    if total < n:
        return np.sort(np.random.default_rng(rng).integers(total, size=n))
    return np.arange(n) if total == n else np.arange(n) * total // (n + 1)


def even(areas: ArrayLike, n: int, rng: Seed = None) -> np.ndarray:
    """At even steps over the whole scan. A short scan's slices are repeated evenly."""
    return _all_evenly(len(_checked(areas, n)), n)


def kds(areas: ArrayLike, n: int, rng: Seed = None) -> np.ndarray:
    """From intervals of lung area that a kernel density estimate makes equally likely."""
    areas = _checked(areas, n)
    if len(areas) <= n:
        return _all_evenly(len(areas), n)
    return _draw(_intervals(areas, np.ones(len(areas)), max(1, n // 2)), n, rng)


def kds_depth(areas: ArrayLike, n: int, rng: Seed = None) -> np.ndarray:
    """From `n` intervals of position that hold equal shares of the smoothed lung area."""
    areas = _checked(areas, n)
    if len(areas) <= n:
        return _all_evenly(len(areas), n)
    # A density needs weight in two places.
    weights = areas if np.count_nonzero(areas) > 1 else np.ones(len(areas))
    return _draw(_intervals(np.arange(len(areas), dtype=float), weights, n), n, rng)


SAMPLERS: dict[str, Sampler] = {
    "even": even,
    "kds": kds,
    "kds-depth": kds_depth,
    "random": random,
    "uniform": uniform,
}


def _checked(areas: ArrayLike, n: int) -> np.ndarray:
    values = np.asarray(areas, float)
    if values.ndim != 1 or not len(values) or not 0 <= values.min() <= values.max() < np.inf:
        raise CtprepError("a sampler takes one lung area for each slice, such as scan.kept_areas")
    if not isinstance(n, int | np.integer) or n < 1:
        raise CtprepError(f"the number of slices to draw must be at least 1: {n!r}")
    return values


def _all_evenly(total: int, n: int) -> np.ndarray:
    return np.arange(n) * total // n


def _intervals(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """For each value, which of `count` equally likely intervals it lies in."""
    if values.min() == values.max():
        return np.zeros(len(values), int)
    weights = weights / weights.sum()
    effective_size = 1 / (weights @ weights)
    variance = weights @ (values - weights @ values) ** 2 / max(1 - 1 / effective_size, 1e-12)
    bandwidth = np.sqrt(variance) * effective_size**-0.2  # Scott's rule
    grid = np.linspace(values.min(), values.max(), GRID_POINTS)
    exponents = -0.5 * ((grid[:, None] - values[weights > 0]) / bandwidth) ** 2
    density = np.exp(exponents - exponents.max()) @ weights[weights > 0]
    cdf = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    edges = np.interp(np.arange(1, count) / count, cdf / cdf[-1], grid)
    return np.searchsorted(edges, values, side="right")


def _draw(intervals: np.ndarray, n: int, rng: Seed) -> np.ndarray:
    """One slice from each interval in use, and the rest in proportion to what each has left."""
    sizes = np.bincount(intervals)
    draws = np.minimum(sizes, 1)
    undrawn = sizes - draws
    extra, remainders = np.divmod(undrawn * (n - draws.sum()), undrawn.sum())
    draws += extra
    draws[np.argsort(-remainders, kind="stable")[: n - draws.sum()]] += 1
    shuffled = np.lexsort((np.random.default_rng(rng).random(len(intervals)), intervals))
    rank = np.arange(len(intervals)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.sort(shuffled[rank < np.repeat(draws, sizes)])

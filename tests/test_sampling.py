import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, stats

from ctprep import CtprepError, sampling

AREAS = st.one_of(
    st.lists(st.integers(0, 100_000), min_size=1, max_size=120),
    st.lists(st.sampled_from([0, 0, 7, 90_000]), min_size=1, max_size=120),
    st.builds(lambda area, count: [area] * count, st.integers(0, 9), st.integers(1, 60)),
)
COUNTS, SEEDS = st.integers(1, 40), st.integers(0, 2**32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sampling.SAMPLERS)
@given(AREAS, COUNTS, SEEDS)
def test_every_sampler_keeps_its_promises(name, areas, n, seed):
    drawn = sampling.SAMPLERS[name](areas, n, np.random.default_rng(seed))
    assert len(drawn) == n and drawn.dtype.kind == "i"
    assert drawn.tolist() == sorted(drawn) == sampling.SAMPLERS[name](areas, n, seed).tolist()
    times = np.bincount(drawn, minlength=len(areas))
    assert len(times) == len(areas)
    if len(areas) >= n:
        assert times.max() == 1
    elif name != "uniform":
        assert times.min() >= 1 and np.ptp(times) <= 1


def test_uniform_follows_algorithm_1():
    assert sampling.uniform([1] * 100, 4).tolist() == [0, 20, 40, 60]
    assert sampling.uniform([1] * 4, 4).tolist() == [0, 1, 2, 3]
    assert len({tuple(sampling.uniform([1] * 3, 8, seed)) for seed in range(20)}) > 1


def plain_shares(values, weights, count, n):
    grid = np.linspace(values.min(), values.max(), 100)
    density = stats.gaussian_kde(values, weights=weights)(grid)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    intervals = np.digitize(values, np.interp(np.arange(1, count) / count, cdf / cdf[-1], grid))
    sizes = np.bincount(intervals, minlength=count)
    first = sizes > 0
    return intervals, first + (sizes - first) * (n - first.sum()) / (sizes - first).sum()


@given(st.integers(2, 24), SEEDS)
def test_draws_are_shared_between_scipys_intervals(n, seed):
    areas = np.random.default_rng(seed).gamma(2, 9000, 90).round()
    cases = {
        sampling.kds: plain_shares(areas, None, n // 2, n),
        sampling.kds_depth: plain_shares(np.arange(90), areas, n, n),
    }
    for sampler, (intervals, shares) in cases.items():
        drawn = np.bincount(intervals[sampler(areas, n, seed)], minlength=len(shares))
        assert np.abs(drawn - shares).max() < 1


@pytest.mark.parametrize("sampler", [sampling.kds, sampling.kds_depth, sampling.random])
def test_any_slice_can_be_drawn_the_largest_too(sampler):
    areas = [5, 5, 5, 9, 20, 31, 40, 40, 77, 90]
    assert {i for seed in range(200) for i in sampler(areas, 4, seed)} == set(range(10))


@pytest.mark.parametrize(("areas", "n"), [([], 2), ([1, np.nan], 1), ([1], 0), (5, 2)])
def test_wrong_calls_are_refused(areas, n):
    with pytest.raises(CtprepError):
        sampling.kds(areas, n)

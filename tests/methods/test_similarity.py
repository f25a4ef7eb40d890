import numpy as np

from ctprep.methods.similarity import same_acquisition
from ctprep.methods.thumbnails import shrink
from ctprep.phantom import Phantom


def thumbnails(seed):
    return shrink(Phantom(seed, positive=True, slices=16, size=128).volume())


def test_a_noisy_thinned_and_reversed_copy_is_the_same_acquisition():
    scan = thumbnails(0)
    noise = np.random.default_rng(0).integers(-1, 2, scan.shape)
    assert same_acquisition(scan, (scan + noise).clip(0, 255).astype(np.uint8)[::-2])
    assert not same_acquisition(scan, thumbnails(1))


def test_blank_scans_are_the_same_only_if_identical():
    blank = np.zeros((4, 32, 32), np.uint8)
    assert same_acquisition(blank, blank.copy())
    assert not same_acquisition(blank, blank + 9)
    assert not same_acquisition(blank, thumbnails(0))

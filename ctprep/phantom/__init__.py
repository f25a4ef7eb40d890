"""Seeded chest CT phantoms, for the demo, the tests and the benchmarks."""

from ctprep.phantom.anatomy import Phantom, PhantomSlice
from ctprep.phantom.dataset import MARKER, dataset_phantoms, write_dataset

__all__ = ["MARKER", "Phantom", "PhantomSlice", "dataset_phantoms", "write_dataset"]

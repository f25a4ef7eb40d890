"""Batches read ahead by threads, straight into pinned memory, and sent as uint8."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctprep.support.prefetch import read_ahead
from train.data.augment import draw_augmentations
from train.data.datasets import ScanDataset, SliceDataset, read_into

GPU_THREADS, REMOTE_THREADS = 6, 16
# Scans that give the same slices every epoch are resized once, up to this much.
CACHE_BYTES = 4 * 2**30


class Batch(NamedTuple):
    slices: Tensor  # uint8 (slices, size, size), one item after another
    labels: Tensor  # (items,)
    augmentations: Tensor  # (items, parameters)
    lengths: list[int]  # slices of each item


class Loader:
    def __init__(self, dataset: ScanDataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._cuda = device.type == "cuda"
        self._copies = torch.cuda.Stream(device) if self._cuda else None
        repeats = not dataset.training or dataset.sampler == "uniform" or dataset.slices is None
        cached = self._cuda and repeats and not isinstance(dataset, SliceDataset)
        self._room = CACHE_BYTES if cached else 0
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def batches(self, groups: Iterable[Sequence[int]], seed: Sequence[int] = ()) -> Iterator[Batch]:
        """One batch on the device for each group of items."""

        def assemble(numbered: tuple[int, Sequence[int]]) -> Batch:
            return self._assemble(numbered[1], np.random.default_rng([*seed, numbered[0]]))

        threads = GPU_THREADS if self._cuda else 1
        if self.dataset.scans[0].is_remote and isinstance(self.dataset, SliceDataset):
            threads = REMOTE_THREADS
        return map(self._send, read_ahead(assemble, enumerate(groups), threads))

    def _assemble(self, items: Sequence[int], rng: np.random.Generator) -> Batch:
        dataset = self.dataset
        located = [dataset.locate(item) for item in items]
        lengths = [len(indices) for _, indices in located]
        if self._copies is not None:
            torch.cuda.set_device(self._copies.device)  # a new thread would pin through GPU 0
        shape = (sum(lengths), dataset.size, dataset.size)
        slices = torch.empty(shape, dtype=torch.uint8, pin_memory=self._cuda)
        rows = np.split(slices.numpy(), np.cumsum(lengths[:-1], dtype=int))
        for out, (position, indices) in zip(rows, located, strict=True):
            self._read(out, position, indices)
        small = [dataset.labels[[p for p, _ in located]], draw_augmentations(len(items), rng)]
        labels, augmentations = (
            torch.from_numpy(part).pin_memory() if self._cuda else torch.from_numpy(part)
            for part in small
        )
        return Batch(slices, labels, augmentations, lengths)

    def _read(self, out: np.ndarray, position: int, indices: np.ndarray) -> None:
        known = self._cache.get(position)
        if known is not None and np.array_equal(known[0], indices):
            out[...] = known[1]
            return
        read_into(out, self.dataset.scans[position], indices)
        if known is None and out.nbytes <= self._room:
            self._room -= out.nbytes
            self._cache[position] = (indices, out.copy())

    def _send(self, batch: Batch) -> Batch:
        # On a stream of its own, the copy overlaps the step before.
        with torch.cuda.stream(self._copies) if self._cuda else nullcontext():
            slices, labels, augmentations = (
                part.to(self.device, non_blocking=self._cuda) for part in batch[:3]
            )
        if self._copies is not None:
            compute = torch.cuda.current_stream(self.device)
            compute.wait_stream(self._copies)
            for part in (slices, labels, augmentations):
                part.record_stream(compute)
        return Batch(slices, labels, augmentations, batch.lengths)

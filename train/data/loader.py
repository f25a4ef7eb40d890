"""Batches read ahead by threads, straight into pinned memory, and kept on the device for reuse."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctprep.support.prefetch import read_ahead
from train.data.augment import draw_augmentations
from train.data.datasets import ScanDataset, SliceDataset

GPU_THREADS, REMOTE_THREADS = 6, 16
# Scans that give the same slices every epoch are resized once. They stay on the device, in this
# share of the GPU memory that a step leaves free, and past that in the host's memory.
GPU_SHARE, HOST_BYTES_BESIDE_GPU, BYTES_WITHOUT_GPU = 0.25, 4 * 2**30, 2**30


class Batch(NamedTuple):
    slices: Tensor  # uint8 or int16 (slices, size, size), one item after another
    labels: Tensor  # (items,), or (items, targets)
    augmentations: Tensor  # (items, parameters)
    lengths: list[int]  # slices of each item


class Pass(NamedTuple):
    """One pass over a dataset: a batch for each group of items."""

    groups: Iterable[Sequence[int]]
    seed: Sequence[int] = ()
    epoch: int = 0


class Item(NamedTuple):
    position: int  # of its scan
    indices: np.ndarray
    on_device: Tensor | None


class Cache:
    """One draw of each scan's resized slices, for as many scans as fit into `room` bytes."""

    def __init__(self, room: float) -> None:
        self.room, self.is_full = room, False
        self._draws: dict[int, tuple[np.ndarray, Tensor]] = {}

    def get(self, position: int, indices: np.ndarray) -> Tensor | None:
        known = self._draws.get(position)
        return known[1] if known is not None and np.array_equal(known[0], indices) else None

    def offer(self, item: Item, slices: Tensor) -> None:
        if item.position in self._draws:
            return
        if slices.nbytes <= self.room:
            self.room -= slices.nbytes
            self._draws[item.position] = (item.indices, slices.clone())
        else:
            self.is_full = True


class Loader:
    def __init__(self, dataset: ScanDataset, device: torch.device, *, reused: bool = True) -> None:
        """One that is not `reused` reads each scan once, and so keeps none."""
        self.dataset, self.device = dataset, device
        self._cuda = device.type == "cuda"
        self._copies = torch.cuda.Stream(device) if self._cuda else None
        fixed = dataset.sampler in ("uniform", "even") or dataset.slices is None
        same_draw = fixed or not dataset.training
        self._repeats = reused and same_draw and not isinstance(dataset, SliceDataset)
        self._on_device: Cache | None = None
        self._on_host = Cache(HOST_BYTES_BESIDE_GPU if self._cuda else 0)

    def batches(self, groups: Iterable[Sequence[int]], seed: Sequence[int] = ()) -> Iterator[Batch]:
        """One batch on the device for each group of items."""
        return self.stream([Pass(groups, seed)])

    def stream(self, passes: Iterable[Pass]) -> Generator[Batch]:
        """The batches of several passes. The next pass is read while the last one ends."""
        threads = GPU_THREADS if self._cuda else 1
        if self.dataset.scans[0].is_remote and isinstance(self.dataset, SliceDataset):
            threads = REMOTE_THREADS
        jobs = (
            (group, each.epoch, [*each.seed, number])
            for each in passes
            for number, group in enumerate(each.groups)
        )
        with closing(read_ahead(lambda job: self._assemble(*job), jobs, threads)) as assembled:
            for batch, items in assembled:
                yield self._completed(self._send(batch), items)
                if self._repeats and self._on_device is None:  # the model has now taken its memory
                    free = torch.cuda.mem_get_info(self.device)[0] if self._cuda else 0
                    self._on_device = Cache(GPU_SHARE * free if self._cuda else BYTES_WITHOUT_GPU)

    def _assemble(
        self, group: Sequence[int], epoch: int, seed: Sequence[int]
    ) -> tuple[Batch, list[Item]]:
        """On the host, with the slices of only those items that the device does not hold."""
        dataset, cache = self.dataset, self._on_device
        located = [dataset.locate(item, epoch) for item in group]
        items = [Item(*place, cache.get(*place) if cache else None) for place in located]
        missing = [item for item in items if item.on_device is None]
        lengths = [len(item.indices) for item in missing]
        if self._copies is not None:
            torch.cuda.set_device(self._copies.device)  # a new thread would pin through GPU 0
        shape = (sum(lengths), dataset.size, dataset.size)
        slices = torch.empty(shape, dtype=dataset.input.dtype, pin_memory=self._cuda)
        for out, item in zip(slices.split(lengths), missing, strict=True):
            self._read(out, item)
        small = [
            dataset.labels[[item.position for item in items]],
            draw_augmentations(len(items), np.random.default_rng(seed)),
        ]
        labels, augmentations = (
            torch.from_numpy(part).pin_memory() if self._cuda else torch.from_numpy(part)
            for part in small
        )
        return Batch(slices, labels, augmentations, lengths), items

    def _read(self, out: Tensor, item: Item) -> None:
        if (known := self._on_host.get(item.position, item.indices)) is not None:
            out.numpy()[...] = known.numpy()
            return
        self.dataset.input.read_into(out.numpy(), self.dataset.scans[item.position], item.indices)
        if self._on_device and self._on_device.is_full:
            self._on_host.offer(item, out)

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

    def _completed(self, sent: Batch, items: list[Item]) -> Batch:
        """With the slices that the device held already. It keeps the new ones that fit."""
        if self._on_device is None:
            return sent
        arrived = iter(sent.slices.split(sent.lengths))
        parts = [next(arrived) if item.on_device is None else item.on_device for item in items]
        for item, part in zip(items, parts, strict=True):
            self._on_device.offer(item, part)
        if len(sent.lengths) == len(items):
            return sent
        return sent._replace(slices=torch.cat(parts), lengths=[len(part) for part in parts])

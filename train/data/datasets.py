"""Datasets over a store. They hold no open files, so DataLoader workers can fork or spawn."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

import ctprep
from ctprep.sampling import SAMPLERS
from ctprep.support.vocabulary import class_order
from train.models.settings import Settings

UNLABELLED = -1


class CroppedScan(Protocol):
    """A scan in a store, or one just cropped in memory."""

    id: str
    label: str | None

    @property
    def flags(self) -> Mapping[str, str]: ...

    @property
    def kept_areas(self) -> np.ndarray: ...

    def iter_slices(self, indices: np.ndarray) -> Iterator[np.ndarray]: ...


def read_into(out: np.ndarray, scan: CroppedScan, indices: np.ndarray) -> None:
    """Fill `out`, uint8 (slices, size, size), with the slices at `indices`."""
    for row, image in zip(out, scan.iter_slices(indices), strict=True):
        if image.shape == row.shape:
            row[...] = image
        else:
            # Bilinear skips pixels once it shrinks by more than half.
            method = cv2.INTER_AREA if len(image) > 2 * len(row) else cv2.INTER_LINEAR
            cv2.resize(image, row.shape, row, interpolation=method)


class ModelInput(NamedTuple):
    """What a model sees of a scan. Models with the same input share one read."""

    sampler: str
    slices: int | None
    seed: int
    size: int

    @classmethod
    def of(cls, settings: Settings) -> "ModelInput":
        return cls(*(getattr(settings, name) for name in cls._fields))

    def indices(self, scan: CroppedScan, epoch: int | None = None) -> np.ndarray:
        """Without an epoch, the draw depends on the seed and the scan's content alone."""
        areas = scan.kept_areas
        if self.slices is None:
            return np.arange(len(areas))
        entropy = [self.seed, zlib.crc32(areas.astype("<i8").tobytes())]
        if epoch is not None:
            entropy += [epoch + 1, zlib.crc32(ascii(scan.id).encode())]
        return SAMPLERS[self.sampler](areas, self.slices, np.random.default_rng(entropy))

    def read(self, scan: CroppedScan, indices: np.ndarray | None = None) -> torch.Tensor:
        indices = self.indices(scan) if indices is None else indices
        pixels = np.empty((len(indices), self.size, self.size), np.uint8)
        read_into(pixels, scan, indices)
        return torch.from_numpy(pixels)


class ScanDataset(Dataset):
    """One item a scan: its drawn slices as uint8 (slices, size, size), and its class.

    `scans` is a store, its path, or some of its scans. A class is an index into `classes`, or −1
    for an unlabelled scan. With `training`, call `set_epoch` to draw anew.
    """

    def __init__(
        self,
        scans: str | os.PathLike[str] | Iterable[ctprep.Scan],
        *,
        slices: int | None = 16,
        sampler: str = "kds",
        size: int | None = None,
        classes: Sequence[str] | None = None,
        seed: int = 0,
        training: bool = True,
    ) -> None:
        self.scans = list(ctprep.open(scans) if isinstance(scans, str | os.PathLike) else scans)
        if sampler not in SAMPLERS:
            raise ctprep.CtprepError(f"sampler must be one of {', '.join(SAMPLERS)}: {sampler!r}")
        self.slices, self.sampler, self.training = slices, sampler, training
        self.size = size or max((scan.size for scan in self.scans), default=0)
        self._input = ModelInput(sampler, slices, seed, self.size)
        labels = {scan.label for scan in self.scans if scan.label is not None}
        self.classes = list(classes or class_order(labels))
        if unknown := labels - set(self.classes):
            raise ctprep.CtprepError(f"the label {min(unknown)!r} is not among {self.classes}")
        index = {name: i for i, name in enumerate(self.classes)}
        self.labels = np.array([index.get(scan.label or "", UNLABELLED) for scan in self.scans])
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_()  # persistent workers see it
        self._draws: dict[int, tuple[int | None, np.ndarray]] = {}

    def set_epoch(self, epoch: int) -> None:
        self._epoch[0] = epoch

    def drawn(self, position: int) -> np.ndarray:
        """The kept slices that the scan at `position` gives in this epoch."""
        epoch = int(self._epoch.numpy()[0]) if self.training else None
        known = self._draws.get(position)
        if known is None or known[0] != epoch:
            indices = self._input.indices(self.scans[position], epoch)
            known = self._draws[position] = (epoch, indices)
        return known[1]

    def locate(self, item: int) -> tuple[int, np.ndarray]:
        """An item's scan, by position, and its slices."""
        return item, self.drawn(item)

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        position, indices = self.locate(range(len(self))[item])
        return self._input.read(self.scans[position], indices), int(self.labels[position])


class SliceDataset(ScanDataset):
    """One item a drawn slice, as uint8 (1, size, size), with its scan's class."""

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.slices or len(scan) for scan in self.scans)]

    def locate(self, item: int) -> tuple[int, np.ndarray]:
        position = bisect_right(self._starts, item) - 1
        return position, self.drawn(position)[item - self._starts[position], None]

    def __len__(self) -> int:
        return self._starts[-1]

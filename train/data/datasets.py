"""Datasets over a store. They hold no open files, so DataLoader workers can fork or spawn."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import Dataset

import ctprep
from ctprep.sampling import SAMPLERS
from ctprep.support.vocabulary import class_order
from ctprep.support.windows import AIR_HU
from train.data.classes import UNLABELLED
from train.models.settings import Settings


class CroppedScan(Protocol):
    """A scan in a store, or one just cropped in memory."""

    id: str
    label: str | None
    params: ctprep.Params

    @property
    def flags(self) -> Mapping[str, str]: ...

    @property
    def grid(self) -> Any: ...

    @property
    def kept_areas(self) -> np.ndarray: ...

    def iter_slices(self, indices: np.ndarray) -> Iterator[np.ndarray]: ...


def placement(shape: Sequence[int], size: int) -> tuple[slice, slice]:
    """The rows and columns of a square of `size` that a slice of `shape` fills, unstretched."""
    rows, columns = (max(1, round(side * size / max(shape))) for side in shape)
    top, left = (size - rows) // 2, (size - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)


class ModelInput(NamedTuple):
    """What a model sees of a scan. Models with the same input share one read."""

    sampler: str
    slices: int | None
    seed: int
    size: int
    params: ctprep.Params

    @classmethod
    def of(cls, settings: Settings, params: ctprep.Params) -> "ModelInput":
        return cls(settings.sampler, settings.slices, settings.seed, settings.size, params)

    @property
    def dtype(self) -> torch.dtype:
        return torch.int16 if self.params.hu else torch.uint8

    @property
    def air(self) -> int:
        """The stored value that pads a slice that is not square."""
        if self.params.hu:
            return AIR_HU
        return round(np.interp(AIR_HU, self.params.hu_window, (0, 255)))

    def indices(self, scan: CroppedScan, epoch: int | None = None) -> np.ndarray:
        """Without an epoch, the draw depends on the seed and the scan's content alone."""
        areas = scan.kept_areas
        if self.slices is None:
            return np.arange(len(areas))
        entropy = [self.seed, zlib.crc32(areas.astype("<i8").tobytes())]
        if epoch is not None:
            entropy += [epoch + 1, zlib.crc32(ascii(scan.id).encode())]
        # Slices of air that --shape added belong only in a whole volume.
        is_padded = self.params.shape and self.sampler != "even"
        real = scan.grid.filled[0] if is_padded else slice(0, len(areas))
        rng = np.random.default_rng(entropy)
        return real.start + SAMPLERS[self.sampler](areas[real], self.slices, rng)

    def read(self, scan: CroppedScan, indices: np.ndarray | None = None) -> torch.Tensor:
        indices = self.indices(scan) if indices is None else indices
        pixels = torch.empty((len(indices), self.size, self.size), dtype=self.dtype)
        self.read_into(pixels.numpy(), scan, indices)
        return pixels

    def read_into(self, out: np.ndarray, scan: CroppedScan, indices: np.ndarray) -> None:
        """Fill `out`, (slices, size, size), with the slices at `indices`."""
        for row, image in zip(out, scan.iter_slices(indices), strict=True):
            if image.shape[0] != image.shape[1]:
                row[...] = self.air
                row = row[placement(image.shape, self.size)]
            if image.shape == row.shape:
                row[...] = image
            else:
                # Bilinear skips pixels once it shrinks by more than half.
                method = cv2.INTER_AREA if max(image.shape) > 2 * self.size else cv2.INTER_LINEAR
                cv2.resize(image, row.shape[::-1], row, interpolation=method)


class ScanDataset(Dataset):
    """One item a scan: its drawn slices as (slices, size, size), and its class.

    Slices are uint8, or int16 from an --hu store, and are padded with air to a square. `scans` is
    a store, its path, or some of its scans. A class is an index into `classes`, or −1 for an
    unlabelled scan; `labels` gives a value or a row for each scan instead. With `training`, call
    `set_epoch` to draw anew.
    """

    def __init__(
        self,
        scans: str | os.PathLike[str] | Iterable[ctprep.Scan],
        *,
        slices: int | None = 16,
        sampler: str = "kds",
        size: int | None = None,
        classes: Sequence[str] | None = None,
        labels: ArrayLike | None = None,
        seed: int = 0,
        training: bool = True,
    ) -> None:
        self.scans = list(ctprep.open(scans) if isinstance(scans, str | os.PathLike) else scans)
        if sampler not in SAMPLERS:
            raise ctprep.CtprepError(f"sampler must be one of {', '.join(SAMPLERS)}: {sampler!r}")
        self.slices, self.sampler, self.training = slices, sampler, training
        self.size = size or max((scan.size for scan in self.scans), default=0)
        params = [scan.params for scan in self.scans] or [ctprep.Params()]
        if len({each.hu for each in params}) > 1:
            raise ctprep.CtprepError("some of these scans hold Hounsfield units, and others grey")
        self.input = ModelInput(sampler, slices, seed, self.size, params[0])
        self.classes = list(classes or class_order(scan.label for scan in self.scans))
        self.labels = np.asarray(self._own_labels() if labels is None else labels)
        if self.labels.dtype == object:
            raise ctprep.CtprepError(
                "labels must not hold None; give a number for a blank, such as -1"
            )
        if len(self.labels) != len(self.scans):
            raise ctprep.CtprepError(f"{len(self.labels)} labels for {len(self.scans)} scans")
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_()  # persistent workers see it
        self._draws: dict[int, tuple[int | None, np.ndarray]] = {}

    def _own_labels(self) -> list[int]:
        if unknown := {scan.label for scan in self.scans if scan.label} - set(self.classes):
            raise ctprep.CtprepError(f"the label {min(unknown)!r} is not among {self.classes}")
        index = {name: i for i, name in enumerate(self.classes)}
        return [index.get(scan.label or "", UNLABELLED) for scan in self.scans]

    def set_epoch(self, epoch: int) -> None:
        self._epoch[0] = epoch

    def drawn(self, position: int, epoch: int | None = None) -> np.ndarray:
        """The kept slices that the scan at `position` gives in `epoch`, or in the present one."""
        if not self.training:
            epoch = None
        elif epoch is None:
            epoch = int(self._epoch.numpy()[0])
        known = self._draws.get(position)
        if known is None or known[0] != epoch:
            indices = self.input.indices(self.scans[position], epoch)
            known = self._draws[position] = (epoch, indices)
        return known[1]

    def locate(self, item: int, epoch: int | None = None) -> tuple[int, np.ndarray]:
        """An item's scan, by position, and its slices."""
        return item, self.drawn(item, epoch)

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, Any]:
        position, indices = self.locate(range(len(self))[item])
        label = self.labels[position]
        return self.input.read(self.scans[position], indices), label if label.ndim else label.item()


class SliceDataset(ScanDataset):
    """One item a drawn slice, as (1, size, size), with its scan's class."""

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.slices or len(scan) for scan in self.scans)]

    def locate(self, item: int, epoch: int | None = None) -> tuple[int, np.ndarray]:
        position = bisect_right(self._starts, item) - 1
        return position, self.drawn(position, epoch)[item - self._starts[position], None]

    def __len__(self) -> int:
        return self._starts[-1]

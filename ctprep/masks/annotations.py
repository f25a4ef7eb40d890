"""What a scan brings beside its pixels."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ctprep.identity import uid_digest
from ctprep.volume import Volume


class SourceMask(NamedTuple):
    """A mask on all of a volume's slices, held as the block around what it marks."""

    block: np.ndarray  # integers (slices, rows, columns); of size 0 where it marks nothing
    corner: tuple[int, int, int]  # where the block starts in the volume
    outside: float = 0.0  # the share of the mask that lies beyond the volume


class MaskReader(Protocol):
    """All that a worker needs to read one mask. It is small, and can be pickled."""

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """It changes when the mask's files do."""

    def read(self, volume: Volume) -> SourceMask:
        """Raises ScanError where the mask is ambiguous, or does not lie on this volume."""


class Point(NamedTuple):
    position: tuple[float, float, float]  # x, y, z in LPS millimetres
    columns: dict[str, str]


@dataclass(frozen=True)
class Annotations:
    masks: tuple[MaskReader, ...] = ()
    points: tuple[Point, ...] = ()
    problem: str | None = None  # why the scan must fail, where that is known before reading

    @property
    def fingerprint(self) -> str:
        """Empty where there is nothing. A scan is cropped again when it changes."""
        masks = sorted((mask.name, mask.fingerprint) for mask in self.masks)
        points = [(point.position, sorted(point.columns.items())) for point in self.points]
        return uid_digest(ascii((masks, points))) if masks or points else ""

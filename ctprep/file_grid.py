"""How a source's own files hold its voxels. With it, results can be put back without the files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

STANDARD = "IPL"  # slices run to the feet, rows to the back, and columns to the patient's left
OPPOSITE = str.maketrans("IPLSAR", "SARIPL")
AXIS_OF = {letter: number % 3 for number, letter in enumerate("IPLSAR")}


@dataclass(frozen=True)
class FileGrid:
    axes: str = STANDARD  # the directions in which the files' slowest to fastest axes grow
    is_one_file: bool = False  # NIfTI, MetaImage or NRRD
    affine: list[list[float]] | None = None  # that file's: 3 × 4, from these axes to LPS mm
    skipped: list[int] = field(default_factory=list)  # slices not read, along the slowest axis

    @classmethod
    def of(
        cls,
        axes: Sequence[int],
        flips: Sequence[bool],
        is_one_file: bool = False,
        affine: list[list[float]] | None = None,
    ) -> "FileGrid":
        """From the file's axis behind each axis of the standard view, and whether it is flipped."""
        letters = [s.translate(OPPOSITE) if f else s for s, f in zip(STANDARD, flips, strict=True)]
        return cls("".join(letters[axes.index(axis)] for axis in range(3)), is_one_file, affine)

    def turned(self, code: str) -> "FileGrid":
        """Where the axes that were taken to be standard really grow as `code` says."""
        return replace(
            self, axes=self.axes.translate(str.maketrans("IPLSAR", code + code.translate(OPPOSITE)))
        )

    def skipping(self, read: Iterable[int], slices: int) -> "FileGrid":
        """Where only the slices `read` of a volume with this many could be read."""
        skipped = set(range(slices)).difference(read)
        numbers = (slices - 1 - index if self.axes[0] == "S" else index for index in skipped)
        return replace(self, skipped=sorted(numbers)) if skipped else self

    def from_standard(self, volume: np.ndarray) -> np.ndarray:
        """A view of (slices, rows, columns) with the files' axes."""
        flipped = [axis for axis, letter in enumerate(self.axes) if letter not in STANDARD]
        return np.flip(volume.transpose([AXIS_OF[each] for each in self.axes]), tuple(flipped))

"""What the header of a volume file says, in the same terms for every format."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from ctprep.errors import ScanError
from ctprep.volume import HuScale

MAX_TEXT_BYTES = 2**24  # real headers stay below a megabyte, even with all their DICOM tags
AT_THE_END = -1


@dataclass(frozen=True)
class VolumeHeader:
    shape: tuple[int, ...]  # the three axes in space, the fastest in the file first
    dtype: np.dtype
    affine: np.ndarray | None  # 3 × 4, from an index to LPS millimetres; None if it is missing
    identity: str | None  # if the affine is the format's identity: the code that this amounts to
    volumes: int = 1  # time points or channels
    scale: HuScale = field(default_factory=HuScale)
    data_file: str | None = None  # None where the voxels follow the header
    start: int = 0  # where the stream starts in its file, or AT_THE_END
    compression: str | None = None  # "gzip", "zlib" or "bzip2"
    skip: int = 0  # the bytes before the voxels in the decompressed stream
    flags: dict[str, str] = field(default_factory=dict)


def is_identity(affine: np.ndarray) -> bool:
    """Programs write this when they are given a bare array, so it says nothing of the patient."""
    return np.allclose(affine, np.eye(3, 4))


def text_lines(file: IO[bytes]) -> Iterator[str]:
    """The lines of a text header. The file is never read past the last line that is asked for."""
    left = MAX_TEXT_BYTES
    while line := file.readline(left):
        left -= len(line)
        yield os.fsdecode(line)
    if not left:
        raise ScanError(f"its header is past the limit of {MAX_TEXT_BYTES:,} bytes; leave it out")


def unsupported(what: str) -> ScanError:
    return ScanError(f"{what}, which is not supported; save it again with 3D Slicer or SimpleITK")

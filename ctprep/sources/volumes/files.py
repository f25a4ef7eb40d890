"""The one or two files of a volume: its header, and the stream of its voxels."""

import math
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from ctprep.errors import ScanError
from ctprep.params import check_voxels
from ctprep.sources.folder import File, Folder
from ctprep.sources.volumes import metaimage, nifti, nrrd
from ctprep.sources.volumes.header import AT_THE_END, VolumeHeader
from ctprep.sources.volumes.streams import CUT_SHORT, Decompressed, Plain, pass_over

FORMATS = {
    "nifti": ((".nii", ".nii.gz"), nifti.describe),
    "metaimage": ((".mha", ".mhd"), metaimage.describe),
    "nrrd": ((".nrrd", ".nhdr"), nrrd.describe),
}
SUFFIXES = tuple(suffix for suffixes, _ in FORMATS.values() for suffix in suffixes)
DETACHED_SUFFIXES = (".mhd", ".nhdr")
# A header and the file of its voxels share the stem before this.
VOLUME_PART = re.compile(r"(?i)\.(nii|mh[ad]|nrrd|nhdr|z?raw)(\.gz)?$")
SLAB_VOXELS = 2**18

Located = tuple[Folder, File]


class VolumeFiles(NamedTuple):
    folder: Folder
    file: File
    data: Located | None = None  # the data file that a detached header names, if it was found

    @property
    def path(self) -> str:
        return self.folder.below(self.file.name)

    @property
    def format(self) -> str:
        name = self.file.name.lower()
        return next(key for key, (suffixes, _) in FORMATS.items() if name.endswith(suffixes))

    @property
    def files(self) -> list[File]:
        return [self.file, self.data[1]] if self.data else [self.file]

    def with_data_file(self, find: Callable[[str], Located | None]) -> "VolumeFiles":
        """`find` gives a file of the SOURCE by its path. A header can lead to no other folder."""
        name = None
        with suppress(ScanError):  # reported when the header is read again
            name = self.header().data_file
        if name is None:
            return self
        name = posixpath.normpath(name.replace("\\", "/"))
        data = find(posixpath.normpath(posixpath.join(self.folder.path, name)))
        if data is None and self.folder.inside is None and name == os.path.basename(name):
            # Where the SOURCE is the header itself, the files beside it are not listed.
            path = os.path.join(self.folder.location, name)
            if os.path.isfile(path):
                status = os.stat(path)
                data = self.folder, File(name, status.st_size, status.st_mtime_ns)
        return self._replace(data=data)

    def header(self) -> VolumeHeader:
        with self.folder.open(self.file.name) as file, naming(self.path):
            try:
                header = FORMATS[self.format][1](file)
            except ScanError:
                raise
            except (ValueError, LookupError, OverflowError, TypeError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else error
                raise ScanError(f"its header is damaged ({cause!s:.80}); fetch it again") from None
            if header.dtype.kind not in "iuf":
                raise ScanError("its voxels are colours or complex numbers, not CT; leave it out")
            if min(*header.shape, header.volumes) < 1:
                raise ScanError(f"its header gives the size {header.shape}; fetch it again")
        check_voxels(self.path, math.prod(header.shape))
        return header

    def slabs(self, header: VolumeHeader) -> Iterator[np.ndarray]:
        """All the voxels in the order of the file, as flat pieces."""
        folder, file = self._voxel_file(header)
        voxels, width = math.prod(header.shape) * header.volumes, header.dtype.itemsize
        check_voxels(self.path, voxels)
        start = file.size - voxels * width if header.start == AT_THE_END else header.start
        with folder.open(file.name) as raw, naming(folder.below(file.name)):
            if start < 0:
                raise ScanError(CUT_SHORT)
            pass_over(Plain(raw), start)
            stream = Decompressed(raw, header.compression) if header.compression else Plain(raw)
            pass_over(stream, header.skip)
            for first in range(0, voxels, SLAB_VOXELS):
                length = min(SLAB_VOXELS, voxels - first)
                yield np.frombuffer(stream.read(length * width), header.dtype)
            stream.verify()

    def _voxel_file(self, header: VolumeHeader) -> Located:
        if header.data_file is None:
            return self.folder, self.file
        if self.data is not None:
            return self.data
        problem = "is missing or lies outside the SOURCE; put it beside the header, and name it "
        problem += "there without a folder"
        if not self.file.name.lower().endswith(DETACHED_SUFFIXES):
            problem = f"is only read for a header named {' or '.join(DETACHED_SUFFIXES)}; rename it"
        raise ScanError(f"{self.path}: its data file {header.data_file} {problem}")


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Start the message of any ScanError with `path`."""
    try:
        yield
    except ScanError as error:
        raise ScanError(f"{path}: {error}") from None

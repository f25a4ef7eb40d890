"""Image stacks: a folder of JPEG, PNG, TIFF or BMP files, one a slice."""

import io
import warnings
from array import array
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.params import (
    MAX_SCAN_VOXELS,
    MAX_SLICE_PIXELS,
    STANDARD_WINDOW,
    ReadOptions,
    check_size,
    check_voxels,
)
from ctprep.sources.folder import File, Folder
from ctprep.sources.slice_names import gaps_in_numbering
from ctprep.support.text import counted
from ctprep.volume import HuScale, SliceVolume, Window

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
MAX_FILE_BYTES = 16 * MAX_SLICE_PIXELS


@dataclass(frozen=True, slots=True)
class Pictures:
    """The picture files of one folder, held compactly. Put in order, they are a stack's reader."""

    folder: Folder
    names: tuple[str, ...]
    sizes: array
    stamps: array
    # By name, the files that lie in another part of the same download.
    elsewhere: Mapping[str, Folder] = field(default_factory=dict)
    # Files that were left out as copies, each with the name of its original.
    copies: tuple[tuple[File, str], ...] = ()
    is_part: bool = False  # whether its numbering seems to go on in another zip

    @classmethod
    def of(cls, folder: Folder, files: list[File]) -> "Pictures":
        names, sizes, stamps = zip(*files, strict=True)
        return cls(folder, names, array("q", sizes), array("q", stamps))

    def files(self) -> list[File]:
        return list(map(File, self.names, self.sizes, self.stamps))

    def path(self, name: str) -> str:
        return self.elsewhere.get(name, self.folder).below(name)

    def read(self, name: str, size: int) -> bytes:
        if size > MAX_FILE_BYTES:
            raise ScanError(
                f"{self.path(name)} is past the limit of {MAX_FILE_BYTES:,} bytes for an image; "
                "leave it out"
            )
        data = self.elsewhere.get(name, self.folder).read(name, size)
        if not data:
            raise BadSliceError(f"{self.path(name)} is empty")
        return data

    def open(self, window: Window, options: ReadOptions) -> "Stack":
        sizes = dict(zip(self.names, self.sizes, strict=True))
        false_copies = {
            original: copy.name
            for copy, original in self.copies
            if self.read(copy.name, copy.size) != self.read(original, sizes[original])
        }
        stack = Stack(self, window)
        for original, copy in false_copies.items():
            if len(false_copies) > 1 or len(self.names) == 1:
                raise ScanError(
                    f"{self.path(copy)} is named as a copy of {original}, but differs from it. "
                    "The folder may hold two scans; give each a folder of its own"
                )
            stack.flags["repeated-slices"] = (
                f"a file is named as a copy of slice {self.names.index(original)}, but differs "
                "from it; the original was used"
            )
        return stack


class Stack(SliceVolume):
    def __init__(self, pictures: Pictures, window: Window) -> None:
        self._pictures, self._window = pictures, window
        first_shape = next(self._shapes(), (1, 1))
        super().__init__([*map(pictures.path, pictures.names)], first_shape, None, window)
        if gaps := gaps_in_numbering(pictures.names):
            self.flags["missing-slices"] = (
                f"the numbering has {counted(len(gaps), 'gap')}, the first after slice {gaps[0]}"
            )
        if pictures.is_part:
            self.flags["missing-slices"] = (
                "its numbering goes on in a folder of the same name in another zip; if they are "
                "one scan, unpack the zips into one folder"
            )

    def _shapes(self) -> Iterator[tuple[int, int]]:
        """From the headers alone. A bad file is passed over here, and reported when loaded."""
        for index, name in enumerate(self._pictures.names):
            with suppress(BadSliceError):
                yield _shape(self._read(index), self._pictures.path(name))

    @cached_property
    def _voxels(self) -> int:
        return sum(rows * columns for rows, columns in self._shapes())

    def _room(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        # The limit was checked with the first slice's size, which may be far smaller than this.
        if shape[0] * shape[1] * len(self.files) > MAX_SCAN_VOXELS:
            check_voxels(self.files[index], self._voxels)
        return super()._room(index, shape)

    def _read(self, index: int) -> bytes:
        return self._pictures.read(self._pictures.names[index], self._pictures.sizes[index])

    def load(self, index: int) -> np.ndarray:
        data, name = self._read(index), self.files[index]
        if _is_plain_jpeg(data):
            self._refuse_other_window(name)
            return _decode_jpeg(data, name, self._room(index, _shape(data, name)))
        values = _decode_other(data, name)
        if values.dtype == np.uint8:
            self._refuse_other_window(name)
            held = self._room(index, values.shape)
            held[...] = values
            return held
        return self._hold_hu(index, values, self._window, HuScale())

    def _refuse_other_window(self, name: str) -> None:
        if self._window != STANDARD_WINDOW:
            raise ScanError(
                f"{name} is an 8-bit image, which holds no HU; crop it into a store "
                "without --hu or --hu-window"
            )


def _is_plain_jpeg(data: bytes) -> bool:
    """EXIF may turn the picture, which only Pillow follows."""
    return data.startswith(b"\xff\xd8") and b"Exif\0" not in data[:64]


def _unreadable(name: str, error: Exception) -> BadSliceError:
    cause = "unknown format" if "cannot identify" in str(error) else error
    return BadSliceError(f"{name} is truncated or is not an image ({cause})")


def _shape(data: bytes, name: str) -> tuple[int, int]:
    if not _is_plain_jpeg(data):
        width, height = open_picture(data, name).size
        return height, width
    import simplejpeg

    try:
        return simplejpeg.decode_jpeg_header(data)[:2]
    except (ValueError, KeyError) as error:
        raise _unreadable(name, error) from None


def _decode_jpeg(data: bytes, name: str, out: np.ndarray) -> np.ndarray:
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "GRAY", buffer=out, strict=True)
    except ValueError as error:
        raise _unreadable(name, error) from None
    return out


def open_picture(data: bytes, name: str) -> "ImageFile":
    """Parse the header alone, and hold it to the limits."""
    from PIL import Image

    # Our own limit, checked below, is the stricter one.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
        pages = getattr(image, "n_frames", 1)
    except Image.DecompressionBombError:
        raise ScanError(
            f"{name} is past the limit of {MAX_SLICE_PIXELS:,} pixels a slice; leave it out"
        ) from None
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise _unreadable(name, error) from None
    check_size(name, image.height, image.width)
    if pages > 1:
        raise ScanError(f"{name} holds {pages} pages; save each slice as a file of its own")
    return image


def _decode_other(data: bytes, name: str) -> np.ndarray:
    """Grey values, at the depth that the file has."""
    from PIL import ImageOps

    image = open_picture(data, name)
    try:
        if image.mode in ("RGB", "RGBA", "LA") and ";16" in str(image.tile[:1]):
            return _decode_deep_colour(data)
        ImageOps.exif_transpose(image, in_place=True)
        deep = image.mode == "F" or image.mode.startswith("I")
        return np.asarray(image if deep or image.mode == "L" else image.convert("L"))
    except (OSError, ValueError, SyntaxError) as error:
        raise _unreadable(name, error) from None


def _decode_deep_colour(data: bytes) -> np.ndarray:
    """Pillow would cut 16-bit colour to its high byte."""
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    if values is None:
        raise ValueError("its pixels cannot be decoded")
    return values

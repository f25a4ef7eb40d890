"""Image stacks: a folder of JPEG, PNG, TIFF or BMP files, one a slice."""

import io
import sys
import warnings
from array import array
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.params import MAX_SLICE_PIXELS, STANDARD_WINDOW, ReadOptions, check_size
from ctprep.sources.folder import File, Folder
from ctprep.support.text import DIGITS, natural_key
from ctprep.volume import HuScale, SliceVolume, Window

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
MAX_FILE_BYTES = 16 * MAX_SLICE_PIXELS


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def slices_among(images: list[File]) -> list[File]:
    """Leave out the pictures that are not named like the rest: `preview.png`, `7 - Copy.jpg`."""
    patterns = [DIGITS.sub("/", _stem(file.name)).casefold() for file in images]
    usual, count = Counter(patterns).most_common(1)[0]
    numbered = [file for file, pattern in zip(images, patterns, strict=True) if "/" in pattern]
    if "/" in usual and 3 * count > 2 * len(images):
        return [file for file, pattern in zip(images, patterns, strict=True) if pattern == usual]
    return numbered if 2 * len(numbered) >= len(images) else images


@dataclass(frozen=True)
class Pictures:
    """Picture files of one folder, held compactly. It is also the reader of their stack."""

    folder: Folder
    names: tuple[str, ...]
    sizes: array
    stamps: array

    @classmethod
    def of(cls, folder: Folder, files: list[File]) -> "Pictures":
        names, sizes, stamps = zip(*files, strict=True)
        # A dataset repeats a few hundred names millions of times.
        return cls(folder, tuple(map(sys.intern, names)), array("q", sizes), array("q", stamps))

    def files(self) -> list[File]:
        return list(map(File, self.names, self.sizes, self.stamps))

    def open(self, window: Window, options: ReadOptions) -> "Stack":
        files = sorted(
            zip(self.names, self.sizes, strict=True), key=lambda f: natural_key(_stem(f[0]))
        )
        return Stack(self.folder, dict(files), window, options)


class Stack(SliceVolume):
    def __init__(
        self, folder: Folder, sizes: dict[str, int], window: Window, options: ReadOptions
    ) -> None:
        self._folder, self._names, self._sizes = folder, list(sizes), list(sizes.values())
        self._window, self._options = window, options
        super().__init__([folder.below(name) for name in sizes], self._first_shape())
        self._check_numbering()

    def _first_shape(self) -> tuple[int, int]:
        for index, name in enumerate(self._names):
            try:
                return _shape(self._read(index), self._folder.below(name))
            except BadSliceError:
                continue  # reported when it is loaded
        return 1, 1

    def _check_numbering(self) -> None:
        seen: dict[tuple[int, ...], str] = {}
        for name in self._names:
            numbers = tuple(map(int, DIGITS.findall(_stem(name))))
            if numbers and seen.setdefault(numbers, name) != name:
                raise ScanError(
                    f"{self._folder.below(name)} has the same number as {seen[numbers]}, so the "
                    "order is unclear; keep one series of slices in a folder"
                )
        starts = {DIGITS.split(name.casefold())[0]: name for name in seen.values()}
        if len(starts) > 1:
            first, second, *_ = starts.values()
            raise ScanError(
                f"{self._folder.below(first)} and {second} are not named alike, so the order is "
                "unclear; keep one series in a folder, numbered from the head"
            )
        if len(seen) == len(self._names) and len({numbers[:-1] for numbers in seen}) == 1:
            steps = [b[-1] - a[-1] for a, b in pairwise(seen)]
            usual = Counter(steps).most_common(1)[0][0] if steps else 1
            if gaps := [i for i, step in enumerate(steps) if step > usual]:
                self.flags["missing-slices"] = (
                    f"the numbering has {len(gaps)} gaps, the first after slice {gaps[0]}"
                )

    def _read(self, index: int) -> bytes:
        name = self._names[index]
        if self._sizes[index] > MAX_FILE_BYTES:
            raise ScanError(
                f"{self._folder.below(name)} is past the limit of {MAX_FILE_BYTES:,} bytes for "
                "an image; leave it out"
            )
        data = self._folder.read(name, self._sizes[index])
        if not data:
            raise BadSliceError(f"{self._folder.below(name)} is empty")
        return data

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
        if self._options.hu_offset is None:
            raise ScanError(
                f"{name} has {8 * values.dtype.itemsize}-bit values ({values.min()} to "
                f"{values.max()}), and images do not say how those relate to HU; pass "
                "--hu-offset N, where HU = value - N (often 1024 or 32768; 0 for true HU)"
            )
        self.hu_offset = self._options.hu_offset
        return self._hold_hu(index, values, self._window, HuScale(intercept=-abs(self.hu_offset)))

    def _refuse_other_window(self, name: str) -> None:
        if self._window != STANDARD_WINDOW:
            raise ScanError(
                f"{name} is an 8-bit image, which holds no HU to window; crop it into a store "
                "without --hu-window"
            )


def _is_plain_jpeg(data: bytes) -> bool:
    """EXIF may turn the picture, which only Pillow follows."""
    return data.startswith(b"\xff\xd8") and b"Exif\0" not in data[:64]


def _unreadable(name: str, error: Exception) -> BadSliceError:
    cause = "unknown format" if "cannot identify" in str(error) else error
    return BadSliceError(f"{name} is truncated or is not an image ({cause})")


def _shape(data: bytes, name: str) -> tuple[int, int]:
    if not _is_plain_jpeg(data):
        width, height = _open_other(data, name).size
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


def _open_other(data: bytes, name: str) -> "ImageFile":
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

    image = _open_other(data, name)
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

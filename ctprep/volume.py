"""What every reader hands to the cropping steps: 8-bit axial slices, head first."""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ctprep.params import STANDARD_WINDOW, check_size, check_voxels
from ctprep.support.memory import spare_block

Window = tuple[float, float]

# The HU check sees this many values from each of up to this many slices.
SAMPLED_VALUES, SAMPLED_SLICES = 1024, 16


@dataclass(frozen=True)
class Geometry:
    """Where the source slices lie, in DICOM's patient coordinates (LPS, millimetres)."""

    positions: np.ndarray  # (slices, 3): the centre of each slice's top left pixel
    down: np.ndarray  # (3,): from one row to the next
    right: np.ndarray  # (3,): from one column to the next

    @property
    def gaps(self) -> np.ndarray:
        """The distances between neighbouring slices, along their normal."""
        normal = np.cross(self.down, self.right)
        return np.abs(np.diff(self.positions @ normal)) / np.linalg.norm(normal)

    @property
    def spacing(self) -> tuple[float | None, float, float]:
        """Between slices (None for a single one), rows and columns."""
        between = None
        if len(gaps := self.gaps):
            # The mean of the usual gaps undoes rounding in the positions.
            usual = np.sort(gaps)[(len(gaps) - 1) // 2]
            between = float(gaps[np.abs(gaps - usual) <= usual / 3].mean())
        return between, float(np.linalg.norm(self.down)), float(np.linalg.norm(self.right))


class Volume(ABC):
    """One scan's slices, with the front at the top and the patient's right on the left."""

    def __init__(
        self, files: list[str], shape: tuple[int, int], geometry: Geometry | None = None
    ) -> None:
        self.files = files  # the source file of each slice
        self.shape = shape  # rows and columns of the first slice
        self.geometry = geometry
        self.flags: dict[str, str] = {}  # what the reader found odd: kind to detail
        self.unreadable: list[str] = []  # why some files that may be slices are not among them
        self.values = ValueSample()
        self.is_single_image = False  # whether the user said that each picture is a scan
        self.hu_offset: int | None = None  # set where the pixels depend on that option
        # The --orientation that the files were taken to have; None where valid headers say it.
        self.orientation: str | None = None if geometry else "IPL"

    @abstractmethod
    def load(self, index: int) -> np.ndarray:
        """A slice in the standard window, for measuring. Called once each, from any thread."""

    @abstractmethod
    def stored(self, index: int) -> np.ndarray:
        """A loaded slice in the window that the store keeps."""

    def release(self) -> None:  # noqa: B027 (most have nothing to give)
        """Let the next scan use this one's memory. No slice may be used afterwards."""


class ArrayVolume(Volume):
    """Slices that are in memory already."""

    def __init__(
        self,
        standard: np.ndarray,
        stored: np.ndarray,
        name: str = "",
        geometry: Geometry | None = None,
    ) -> None:
        super().__init__([name] * len(standard), (standard.shape[1], standard.shape[2]), geometry)
        self._standard, self._stored = standard, stored

    def load(self, index: int) -> np.ndarray:
        return np.ascontiguousarray(self._standard[index])

    def stored(self, index: int) -> np.ndarray:
        return self._stored[index]


class SliceVolume(Volume):
    """Slices that are decoded one by one, and held until the window is known."""

    def __init__(
        self, files: list[str], shape: tuple[int, int], geometry: Geometry | None = None
    ) -> None:
        super().__init__(files, shape, geometry)
        check_size(files[0], *shape, len(files))
        self._memory = spare_block.take(len(files) * shape[0] * shape[1])
        self._usual = self._memory[: len(files) * shape[0] * shape[1]].reshape(-1, *shape)
        self._odd_sized: dict[int, np.ndarray] = {}
        self._odd_voxels = 0

    def _room(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        """Where slice `index` is held."""
        if shape == self.shape:
            return self._usual[index]
        check_size(self.files[index], shape[0], shape[1])
        self._odd_voxels += shape[0] * shape[1]
        usual_voxels = (len(self.files) - len(self._odd_sized) - 1) * self._usual[0].size
        check_voxels(self.files[index], self._odd_voxels + usual_voxels)
        return self._odd_sized.setdefault(index, np.empty(shape, np.uint8))

    def _hold_hu(
        self, index: int, values: np.ndarray, window: Window, scale: "HuScale"
    ) -> np.ndarray:
        """Hold `values` in `window`, and return them in the standard one."""
        scale = self.values.note(index, values, scale)
        held = scale.to_grey(values, window, out=self._room(index, values.shape))
        return held if window == STANDARD_WINDOW else scale.to_grey(values, STANDARD_WINDOW)

    def stored(self, index: int) -> np.ndarray:
        return self._odd_sized.get(index, self._usual[index])

    def release(self) -> None:
        spare_block.give(self._memory)
        del self._memory, self._usual


@dataclass(frozen=True)
class HuScale:
    """How a file's values become Hounsfield units."""

    slope: float = 1.0
    intercept: float = 0.0
    bits: int | None = None  # the bits in use, where the rest may hold anything
    padding: tuple[int, int] | None = None  # values that mean "outside the field of view"

    def to_grey(
        self, values: np.ndarray, window: Window, out: np.ndarray | None = None
    ) -> np.ndarray:
        """`values` as uint8, with `window` spread over 0..255."""
        if out is None:
            out = np.empty(values.shape, np.uint8)
        if values.dtype.kind in "iu" and values.dtype.itemsize <= 2:
            patterns = values.view(f"u{values.dtype.itemsize}")
            return _grey_table(self, values.dtype, window).take(patterns, out=out, mode="wrap")
        out[...] = self._compute_grey(values, window)
        return out

    def to_hu(self, values: np.ndarray) -> np.ndarray:
        """`values` as floats, with NaN for padding."""
        return self._rescaled(values, self.intercept)

    def then(self, other: "HuScale") -> "HuScale":
        """This scale, followed by the slope and intercept of `other`."""
        intercept = self.intercept * other.slope + other.intercept
        return replace(self, slope=self.slope * other.slope, intercept=intercept)

    def _rescaled(self, values: np.ndarray, intercept: float) -> np.ndarray:
        unused = 8 * values.dtype.itemsize - self.bits if self.bits else 0
        result = ((values << unused) >> unused if unused else values).astype(np.float64)
        result *= self.slope
        result += intercept
        if self.padding is not None:
            result[(values >= self.padding[0]) & (values <= self.padding[1])] = np.nan
        return result

    def _compute_grey(self, values: np.ndarray, window: Window) -> np.ndarray:
        low, high = window
        grey = self._rescaled(values, self.intercept - low)
        grey *= 255
        grey /= high - low
        grey[np.isnan(grey)] = 0
        return np.rint(grey.clip(0, 255, out=grey), out=grey).astype(np.uint8)


@lru_cache(maxsize=16)
def _grey_table(scale: HuScale, dtype: np.dtype, window: Window) -> np.ndarray:
    """The grey level of every bit pattern of `dtype`."""
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return scale._compute_grey(patterns.view(dtype), window)


class ValueSample:
    """A sparse sample of a scan's values before windowing, and the correction that they get."""

    def __init__(self) -> None:
        # Called once, as soon as the first slice is in the sample.
        self.choose_correction: Callable[[ValueSample], HuScale] = lambda _: HuScale()
        self.correction: HuScale | None = None
        self._slices: dict[int, tuple[np.ndarray, HuScale]] = {}
        self._one_at_a_time = threading.Lock()

    def note(self, index: int, values: np.ndarray, scale: HuScale) -> HuScale:
        """Sample slice `index`, and return its `scale` with the correction."""
        picked = values[_sampled_positions(values.shape)]
        with self._one_at_a_time:
            self._slices[index] = picked, scale
            if self.correction is None:
                self.correction = self.choose_correction(self)
        return scale.then(self.correction)

    def hu(self) -> np.ndarray:
        """What the headers say are HU. The order in which slices were decoded does not matter."""
        indices = sorted(self._slices)
        step = -(-len(indices) // SAMPLED_SLICES)
        chosen = (self._slices[index] for index in indices[step // 2 :: step])
        return np.concatenate([scale.to_hu(values) for values, scale in chosen])

    def hu_by_scale(self) -> dict[tuple[float, float], np.ndarray]:
        """The HU of the first slice with each slope and intercept."""
        firsts = {
            (s.slope, s.intercept): (v, s) for _, (v, s) in sorted(self._slices.items())[::-1]
        }
        return {key: scale.to_hu(values) for key, (values, scale) in firsts.items()}

    def is_8_bit(self) -> bool:
        """Whether the files hold plain bytes, with no scale to HU."""
        return all(
            values.dtype == np.uint8 and (scale.slope, scale.intercept) == (1, 0)
            for values, scale in self._slices.values()
        )


@lru_cache(maxsize=16)
def _sampled_positions(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Always the same, but scattered: a regular step could fall on one column."""
    size = int(np.prod(shape))
    flat = sorted(random.Random(0).sample(range(size), min(size, SAMPLED_VALUES)))
    return np.unravel_index(flat, shape)

"""What every reader hands to the cropping steps: axial slices, head first."""

import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ctprep.file_grid import FileGrid
from ctprep.geometry import Geometry
from ctprep.params import AIR_HU, STANDARD_WINDOW, STORED_HU, check_size, check_voxels
from ctprep.support.memory import spare_block

Window = tuple[float, float]

# The HU check sees this many values from each of up to this many slices.
SAMPLED_VALUES, SAMPLED_SLICES = 1024, 16


class Volume(ABC):
    """One scan's slices, with the front at the top and the patient's right on the left."""

    def __init__(
        self, files: list[str], shape: tuple[int, int], geometry: Geometry | None = None
    ) -> None:
        self.files = files  # the source file of each slice
        self.shape = shape  # rows and columns of the first slice
        self.geometry = geometry
        self.file_grid = FileGrid()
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
        """A loaded slice as the store keeps it: uint8 in its window, or int16 HU."""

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
        self, files: list[str], shape: tuple[int, int], geometry: Geometry | None, window: Window
    ) -> None:
        super().__init__(files, shape, geometry)
        check_size(files[0], *shape, len(files))
        dtype = stored_type(window)
        size = len(files) * shape[0] * shape[1] * dtype.itemsize
        self._memory = spare_block.take(size)
        self._usual = self._memory[:size].view(dtype).reshape(-1, *shape)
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
        return self._odd_sized.setdefault(index, np.empty(shape, self._usual.dtype))

    def _hold_hu(
        self, index: int, values: np.ndarray, window: Window, scale: "HuScale"
    ) -> np.ndarray:
        """Hold `values` in `window`, and return them in the standard one."""
        scale = self.values.note(index, values, scale)
        held = scale.to_stored(values, window, self._room(index, values.shape))
        return held if window == STANDARD_WINDOW else scale.to_grey(values, STANDARD_WINDOW)

    def stored(self, index: int) -> np.ndarray:
        return self._odd_sized.get(index, self._usual[index])

    def release(self) -> None:
        spare_block.give(self._memory)
        del self._memory, self._usual


def stored_type(window: Window) -> np.dtype:
    return np.dtype(np.int16 if window == STORED_HU else np.uint8)


@dataclass(frozen=True)
class HuScale:
    """How a file's values become Hounsfield units."""

    slope: float = 1.0
    intercept: float = 0.0
    bits: int | None = None  # the bits in use, where the rest may hold anything
    padding: tuple[int, int] | None = None  # values that mean "outside the field of view"
    floor: int = AIR_HU  # what padding, and all below it, becomes as int16

    def to_grey(
        self, values: np.ndarray, window: Window, out: np.ndarray | None = None
    ) -> np.ndarray:
        """`values` as uint8, with `window` spread over 0..255."""
        return self.to_stored(
            values, window, np.empty(values.shape, np.uint8) if out is None else out
        )

    def to_stored(self, values: np.ndarray, window: Window, out: np.ndarray) -> np.ndarray:
        """`values` as uint8 in `window`, or as int16 HU where that is STORED_HU."""
        if values.dtype.kind not in "iu" or values.dtype.itemsize > 2:
            out[...] = self._compute(values, window)
            return out
        if window == STORED_HU and self._is_only_shifted(values):
            # Far faster than the table. NumPy also clips faster with two bounds than with one.
            bounds = np.array([self.floor - self.intercept, np.iinfo(np.int16).max], np.int16)
            np.clip(values.view(np.int16), bounds[0], bounds[1], out=out)
            return np.add(out, np.int16(self.intercept), out=out) if self.intercept else out
        # OpenCV takes planes, and fills only whole ones.
        row, is_whole = values.reshape(1, -1), out.flags.c_contiguous
        found = self._converter(row, window)(row, out.reshape(1, -1) if is_whole else None)
        if not is_whole:
            out[...] = found.reshape(out.shape)
        return out

    def _converter(self, values: np.ndarray, window: Window) -> "Converter":
        # Past the last whole vector, the processor may round otherwise.
        if window != STORED_HU and values.dtype.isnative and values.size % 256 == 0:
            is_plain = not self.bits or (
                values.dtype.kind == "u" and values.max() >> self.bits == 0
            )
            if is_plain and (multiply := _multiplier(self, values.dtype, window)):
                return multiply
        return _look_up(self, values.dtype, window)

    def _is_only_shifted(self, values: np.ndarray) -> bool:
        if (
            self.slope != 1
            or self.padding
            or self.intercept % 1
            or not -8192 <= self.intercept <= 0
        ):
            return False
        if values.dtype == np.int16 and not self.bits:
            return True
        # Unsigned values that use no spare bit read the same as signed ones.
        return values.dtype == np.uint16 and int(values.max()) < 2 ** min(self.bits or 15, 15)

    def to_hu(self, values: np.ndarray) -> np.ndarray:
        """`values` as floats, with NaN for padding."""
        return self._rescaled(values, self.intercept)

    def then(self, other: "HuScale") -> "HuScale":
        """This scale, followed by the slope and intercept of `other`."""
        if (other.slope, other.intercept) == (1, 0):
            return self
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

    def _compute(self, values: np.ndarray, window: Window) -> np.ndarray:
        if window == STORED_HU:
            hu = np.fmax(self.to_hu(values), self.floor)  # which also replaces NaN
            return np.rint(np.minimum(hu, np.iinfo(np.int16).max, out=hu), out=hu).astype(np.int16)
        low, high = window
        grey = self._rescaled(values, self.intercept - low)
        grey *= 255
        grey /= high - low
        grey[np.isnan(grey)] = 0
        return np.rint(grey.clip(0, 255, out=grey), out=grey).astype(np.uint8)


Converter = Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # from a row, into a row


def _every_value(dtype: np.dtype) -> np.ndarray:
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)[None]


@lru_cache(maxsize=16)
def _look_up(scale: HuScale, dtype: np.dtype, window: Window) -> Converter:
    """By a table of every bit pattern. OpenCV looks up twice as fast as NumPy."""
    import cv2

    table = scale._compute(_every_value(dtype), window)
    return lambda values, out: cv2.LUT(values.view(f"u{dtype.itemsize}"), table, out)


@lru_cache(maxsize=16)
def _multiplier(scale: HuScale, dtype: np.dtype, window: Window) -> Converter | None:
    """A third faster again, for values that use no spare bit. It works in float32, so it is None
    unless it gives what the table does for every value."""
    import cv2

    values, gain = _every_value(dtype), 255 / (window[1] - window[0])
    table = _look_up(replace(scale, bits=None), dtype, window)(values, None)
    black = values[table == 0].max(initial=values.min())
    bounds, may_be_below = np.array([black, values.max()], dtype), black > values.min()

    def multiply(values: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        offset = (scale.intercept - window[0]) * gain
        in_window = values.clip(*bounds) if may_be_below else values
        return cv2.convertScaleAbs(in_window, out, scale.slope * gain, offset)

    return multiply if np.array_equal(multiply(values, None), table) else None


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
        picked = values.take(_sampled_positions(values.size))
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
def _sampled_positions(size: int) -> np.ndarray:
    """Always the same, but scattered: a regular step could fall on one column."""
    return np.array(sorted(random.Random(0).sample(range(size), min(size, SAMPLED_VALUES))))

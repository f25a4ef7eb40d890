"""The settings that decide a store's contents, and the limits on input."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from ctprep.errors import CtprepError, ScanError

METHODS = ("ssfl", "ssfl-mean", "lungs")
NATIVE = "native"  # as a spacing: cut, and never interpolate
DEFAULT_SIZE = 384

# COV19-CT-DB's window. The threshold t is a grey level in it.
STANDARD_WINDOW = (-1150.0, 350.0)
STORED_HU = (-math.inf, math.inf)  # in place of a window: keep the HU themselves, as int16
AIR_HU = -1024  # what padding, and all below it, becomes there

THUMBNAIL = 32  # the side of the small copy that a store keeps of every source slice

# The largest CT matrices are 2048 px, and a thin-slice whole-body scan is 1024² × 4,000.
MAX_SLICE_PIXELS = 4096 * 4096
MAX_SCAN_VOXELS = 2**32
MAX_K = 512
MAX_SIZE = 4096
LEAST_SPACING_MM, MOST_SPACING_MM = 0.05, 100


@dataclass(frozen=True)
class Params:
    """How scans are cropped. All the scans of one store share these.

    What is left as None follows from the rest. Slices are stretched to a square of `size`, unless
    a `spacing`, a `shape`, or `hu` without a size asks for a true volume.
    """

    k: int = 5
    t: int = 100
    alpha: float = None  # type: ignore[assignment]  # 0.5, and 1 for the method lungs
    size: int | None = None  # 384, and None for a true volume
    method: str = None  # type: ignore[assignment]  # ssfl, and lungs for a true volume
    spatial: bool = True
    hu_window: tuple[float, float] = STANDARD_WINDOW
    hu: bool = False
    spacing: Any = None  # None, NATIVE or (z, y, x) in millimetres
    shape: Any = None  # None or (z, y, x)
    crop_to: str | None = None  # the mask whose box takes the place of the method's

    def __post_init__(self) -> None:
        for name, value in (self._grid() | {"hu_window": self._window()}).items():
            object.__setattr__(self, name, value)
        if self.method is None:
            object.__setattr__(self, "method", "lungs" if self.spacing else "ssfl")
        if self.alpha is None:
            object.__setattr__(self, "alpha", 1.0 if self.method == "lungs" else 0.5)
        if not isinstance(self.alpha, Real) or not 0 < self.alpha <= 1:
            raise CtprepError(f"alpha must be above 0 and at most 1: {self.alpha!r}")
        if self.method not in METHODS:
            raise CtprepError(f"method must be one of {', '.join(METHODS)}: {self.method!r}")
        object.__setattr__(self, "k", _whole("k", self.k, 1, MAX_K))
        object.__setattr__(self, "t", _whole("t", self.t, 0, 255))
        for name, kind in (("alpha", float), ("spatial", bool), ("hu", bool)):
            object.__setattr__(self, name, kind(getattr(self, name)))

    def _grid(self) -> dict[str, Any]:
        if self.spacing is None and self.shape is None and (self.size is not None or not self.hu):
            return {
                "size": _whole(
                    "size", DEFAULT_SIZE if self.size is None else self.size, 1, MAX_SIZE
                )
            }
        if self.size is not None:
            raise CtprepError(
                "--size stretches slices to a square, so it cannot go with --spacing or --shape; "
                "to get one size, pass --shape Z,Y,X"
            )
        is_native = self.spacing is None or str(self.spacing).lower() == NATIVE
        grid = {"spacing": NATIVE if is_native else checked_spacing(self.spacing, "--spacing")}
        if self.shape is None:
            return grid
        shape = _numbers(self.shape)
        if len(shape) != 3 or not all(length >= 1 and length % 1 == 0 for length in shape):
            raise CtprepError(f"--shape takes three whole numbers, Z,Y,X: {self.shape!r}")
        z, y, x = map(int, shape)
        if y * x > MAX_SLICE_PIXELS or z * y * x > MAX_SCAN_VOXELS:
            raise CtprepError(
                f"--shape {z},{y},{x} is past the limit of {MAX_SLICE_PIXELS:,} pixels a slice or "
                f"{MAX_SCAN_VOXELS:,} voxels a scan"
            )
        return grid | {"shape": (z, y, x)}

    def _window(self) -> tuple[float, ...]:
        window = _numbers(self.hu_window)
        if len(window) != 2 or not -math.inf < window[0] < window[1] < math.inf:
            raise CtprepError(
                f"the HU window must be LOW HIGH, with LOW below HIGH: {self.hu_window!r}"
            )
        if self.hu and window != STANDARD_WINDOW:
            raise CtprepError(
                "--hu keeps all HU, so leave out --hu-window and choose it on reading"
            )
        return window

    @property
    def stored_window(self) -> tuple[float, float]:
        return STORED_HU if self.hu else self.hu_window

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def _whole(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise CtprepError(f"{name} must be a whole number from {low} to {high}: {value!r}")
    return int(value)


def _numbers(value: Any) -> tuple[float, ...]:
    """From a number, several, or text with commas. Anything else gives none."""
    parts = value.split(",") if isinstance(value, str) else value
    try:
        return tuple(map(float, [parts] if isinstance(parts, Real) else parts))
    except (TypeError, ValueError):
        return ()


def checked_spacing(value: Any, name: str) -> tuple[float, float, float]:
    steps = _numbers(value)
    if len(steps) not in (1, 3) or not all(LEAST_SPACING_MM <= s <= MOST_SPACING_MM for s in steps):
        raise CtprepError(
            f"{name} takes millimetres from {LEAST_SPACING_MM} to {MOST_SPACING_MM}, as one number "
            f"or as Z,Y,X (write fractions with a point): {value!r}"
        )
    z, y, x = steps * (3 // len(steps))
    return z, y, x


@dataclass(frozen=True)
class ReadOptions:
    """What the user states about the files of a source. None leaves it to be inferred."""

    layout: str | None = None
    single_images: bool | None = None
    hu_offset: int | None = None
    orientation: str | None = None  # where slice, row and column grow; IPL is the standard view
    skip_bad_slices: bool = False

    def __post_init__(self) -> None:
        if self.hu_offset is not None and not isinstance(self.hu_offset, Integral):
            raise CtprepError(f"--hu-offset must be a whole number: {self.hu_offset!r}")
        if self.hu_offset is not None:
            object.__setattr__(self, "hu_offset", int(self.hu_offset))
        if self.orientation:
            code = str(self.orientation).upper()
            if sorted(code.translate(str.maketrans("SAR", "IPL"))) != ["I", "L", "P"]:
                raise CtprepError(
                    "--orientation takes three letters, for the directions in which slice, row and "
                    "column grow: one of I and S, one of P and A, and one of L and R, in any "
                    f"order, such as IPL. Found {self.orientation!r}"
                )
            object.__setattr__(self, "orientation", code)


def check_size(name: str, rows: int, columns: int, slices: int = 1) -> None:
    """Refuse a slice or scan past the limits. Call it before allocating."""
    if rows * columns > MAX_SLICE_PIXELS:
        raise ScanError(
            f"{name}: a slice of {columns} × {rows} is past the limit of "
            f"{MAX_SLICE_PIXELS:,} pixels; scale it down or leave it out"
        )
    check_voxels(name, rows * columns * slices)


def check_voxels(name: str, voxels: int) -> None:
    if voxels > MAX_SCAN_VOXELS:
        raise ScanError(
            f"{name}: the scan's {voxels:,} voxels are past the limit of "
            f"{MAX_SCAN_VOXELS:,}; split it or leave it out"
        )

"""The settings that decide a store's contents, and the limits on input."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from ctprep.errors import CtprepError, ScanError

METHODS = ("ssfl", "ssfl-mean", "lungs")

# COV19-CT-DB's window. The threshold t is a grey level in it.
STANDARD_WINDOW = (-1150.0, 350.0)

THUMBNAIL = 32  # the side of the small copy that a store keeps of every source slice

# The largest CT matrices are 2048 px, and a thin-slice whole-body scan is 1024² × 4,000.
MAX_SLICE_PIXELS = 4096 * 4096
MAX_SCAN_VOXELS = 2**32
MAX_K = 512
MAX_SIZE = 4096


@dataclass(frozen=True)
class Params:
    """How scans are cropped. All the scans of one store share these."""

    k: int = 5
    t: int = 100
    alpha: float = None  # type: ignore[assignment]  # 0.5, and 1 for the method lungs
    size: int = 384
    method: str = "ssfl"
    spatial: bool = True
    hu_window: tuple[float, float] = STANDARD_WINDOW

    def __post_init__(self) -> None:
        for name, low, high in (("k", 1, MAX_K), ("t", 0, 255), ("size", 1, MAX_SIZE)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise CtprepError(f"{name} must be a whole number from {low} to {high}: {value!r}")
            object.__setattr__(self, name, int(value))
        if self.alpha is None:
            object.__setattr__(self, "alpha", 1.0 if self.method == "lungs" else 0.5)
        if not isinstance(self.alpha, Real) or not 0 < self.alpha <= 1:
            raise CtprepError(f"alpha must be above 0 and at most 1: {self.alpha!r}")
        if self.method not in METHODS:
            raise CtprepError(f"method must be one of {', '.join(METHODS)}: {self.method!r}")
        window = tuple(map(float, self.hu_window))
        if len(window) != 2 or not -math.inf < window[0] < window[1] < math.inf:
            raise CtprepError(f"the HU window must be LOW HIGH, with LOW below HIGH: {window}")
        object.__setattr__(self, "alpha", float(self.alpha))
        object.__setattr__(self, "spatial", bool(self.spatial))
        object.__setattr__(self, "hu_window", window)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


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

"""Crop chest CT scans into a Zarr store. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctprep.errors import CtprepError, DamagedScanError, Failure, ScanError, StoreError

if TYPE_CHECKING:
    from ctprep.build.raw_scans import RawScan, RawScans
    from ctprep.build.run import crop
    from ctprep.build.summary import Summary
    from ctprep.methods.crop import Crop, crop_volume
    from ctprep.params import Params
    from ctprep.quality.findings import check
    from ctprep.quality.patients import patient_groups
    from ctprep.store.reader import Scan, Store, open

__version__ = "0.1.0"

__all__ = [
    "Crop",
    "CtprepError",
    "DamagedScanError",
    "Failure",
    "Params",
    "RawScan",
    "RawScans",
    "Scan",
    "ScanError",
    "Store",
    "StoreError",
    "Summary",
    "check",
    "crop",
    "crop_volume",
    "open",
    "patient_groups",
]

# Imported on first use, so that `ctprep --help` loads neither NumPy nor OpenCV.
_HOMES = {
    **dict.fromkeys(["Crop", "crop_volume"], "methods.crop"),
    **dict.fromkeys(["RawScan", "RawScans"], "build.raw_scans"),
    **dict.fromkeys(["Scan", "Store", "open"], "store.reader"),
    "crop": "build.run",
    "Summary": "build.summary",
    "Params": "params",
    "check": "quality.findings",
    "patient_groups": "quality.patients",
}
_MODULES = {"phantom", "sampling", "stats"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"ctprep.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"ctprep.{name}")
    raise AttributeError(f"module 'ctprep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})

"""Crop chest CT scans into a Zarr store. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctprep.errors import CtprepError, DamagedScanError, ScanError, StoreError

if TYPE_CHECKING:
    from ctprep.cropping import Crop, crop_volume
    from ctprep.in_memory import RawScans
    from ctprep.job import crop
    from ctprep.params import Params
    from ctprep.quality.findings import check
    from ctprep.quality.patients import patient_groups
    from ctprep.store.reader import Scan, Store, open
    from ctprep.summary import Summary

__version__ = "0.1.0"

__all__ = [
    "Crop",
    "CtprepError",
    "DamagedScanError",
    "Params",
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
    "Crop": "cropping",
    "crop_volume": "cropping",
    "crop": "job",
    "Params": "params",
    "check": "quality.findings",
    "patient_groups": "quality.patients",
    "RawScans": "in_memory",
    "Scan": "store.reader",
    "Store": "store.reader",
    "open": "store.reader",
    "Summary": "summary",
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
